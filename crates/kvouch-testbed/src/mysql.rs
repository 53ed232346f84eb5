//! A real MySQL or MariaDB server on loopback, in a folder of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cache::{self, run};
use crate::prerequisites::{MARIADB, MICROMAMBA, mariadbd};
use crate::{Port, Process, Scratch, wait_until};

/// Debian has no MySQL, so it comes from conda-forge.
const MYSQL_PACKAGES: [&str; 2] = ["mysql-server=9.6.0", "mysql-client=9.6.0"];
/// A server refuses to run as root unless it is told to.
const SETTINGS: [&str; 3] = ["--no-defaults", "--user=root", "--innodb-flush-log-at-trx-commit=0"];

#[derive(Debug)]
pub struct Mysql {
    _process: Process,
    client: PathBuf,
    port: Port,
    scratch: Scratch,
}

/// The folder of MySQL's programs, installed once.
pub fn mysql_programs() -> Result<PathBuf> {
    let folder = cache::folder("mysql", &MYSQL_PACKAGES.join(" "), &MICROMAMBA, |dir| {
        eprintln!("Installing MySQL into {} (once)", dir.display());
        run(Command::new("micromamba")
            .args(["create", "-y", "-c", "conda-forge", "-p"])
            .arg(dir.join("env"))
            .args(MYSQL_PACKAGES))
    })?;
    Ok(folder.join("env/bin"))
}

impl Mysql {
    pub fn start() -> Result<Self> {
        let programs = mysql_programs()?;
        let (server, client) = (programs.join("mysqld"), programs.join("mysql"));
        Self::launch((server.clone(), "--initialize-insecure"), (server, "--mysqlx=OFF"), client)
    }

    pub fn start_mariadb() -> Result<Self> {
        MARIADB.ensure()?;
        let install = ("mariadb-install-db".into(), "--auth-root-authentication-method=normal");
        Self::launch(
            install,
            (mariadbd().unwrap_or_default().into(), "--character-set-server=utf8mb4"),
            "mariadb".into(),
        )
    }

    /// `install` and `server` are each a program, with the flag that only this kind of server has.
    fn launch(install: (PathBuf, &str), server: (PathBuf, &str), client: PathBuf) -> Result<Self> {
        let (scratch, port) = (Scratch::new()?, Port::reserve()?);
        let (folder, log) = (scratch.path().display(), scratch.path().join("server.log"));
        let command = |(program, flag): (PathBuf, &str)| {
            let mut command = Command::new(program);
            let settings =
                SETTINGS.iter().filter(|flag| !flag.starts_with("--user") || rustix::process::geteuid().is_root());
            command.args(settings).arg(flag).args([format!("--datadir={folder}/data"), format!("--tmpdir={folder}")]);
            command
        };
        run(&mut command(install))?;
        let address = [format!("--port={}", port.address().port()), format!("--socket={folder}/socket")];
        let mut process =
            scratch.spawn(command(server).arg("--bind-address=127.0.0.1").args(address).stderr(File::create(&log)?))?;
        wait_until("the database answers", || {
            ensure!(process.ended()?.is_none(), "the database ended:\n{}", fs::read_to_string(&log)?);
            Ok(query(&scratch, &client, &port, "CREATE DATABASE shop").is_ok())
        })?;
        Ok(Self { _process: process, client, port, scratch })
    }

    pub fn url(&self) -> String {
        format!("mysql://root@{}/shop", self.port.address())
    }

    pub fn port(&self) -> u16 {
        self.port.address().port()
    }

    /// Runs SQL through the server's own client, and returns what it prints.
    pub fn sql(&self, sql: &str) -> Result<String> {
        query(&self.scratch, &self.client, &self.port, &format!("USE shop; {sql}"))
    }
}

fn query(scratch: &Scratch, client: &Path, port: &Port, sql: &str) -> Result<String> {
    let mut command = Command::new(client);
    command.args(["--no-defaults", "--default-character-set=utf8mb4", "-BN", "-uroot", "-h127.0.0.1", "-e", sql]);
    let output = scratch.output(command.arg(format!("-P{}", port.address().port())))?;
    ensure!(output.status.success(), "the client failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
