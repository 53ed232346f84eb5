//! A real PostgreSQL server on loopback, in a folder of its own.

use std::fs::{self, File, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{Port, Process, Scratch, Signal, prerequisites, wait_until};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

#[derive(Debug)]
pub struct Postgres {
    process: Option<Process>,
    port: Port,
    scratch: Scratch,
    env: Vec<(&'static str, PathBuf)>,
}

/// The folder of its programs, which Debian keeps off the PATH.
pub(crate) fn programs() -> Option<PathBuf> {
    let on_path = which::which("postgres").ok().and_then(|path| Some(path.canonicalize().ok()?.parent()?.to_owned()));
    let installed =
        fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|version| version.path().join("bin"));
    on_path.into_iter().chain(installed).find(|folder| folder.join("initdb").exists())
}

impl Postgres {
    pub fn start() -> Result<Self> {
        Self::start_with(Vec::new())
    }

    /// With these variables for the server.
    pub fn start_with(env: Vec<(&'static str, PathBuf)>) -> Result<Self> {
        prerequisites::POSTGRES.ensure()?;
        let mut postgres = Self { process: None, port: Port::reserve()?, scratch: Scratch::new()?, env };
        let data = postgres.scratch.path().join("data");
        fs::create_dir(&data)?;
        if rustix::process::geteuid().is_root() {
            fs::set_permissions(postgres.scratch.path(), Permissions::from_mode(0o755))?;
            chown(&data, Some(NOBODY), Some(NOBODY))?;
        }
        postgres.run(
            "initdb",
            &["--pgdata=data", "--username=tester", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8"],
        )?;
        postgres.resume()?;
        Ok(postgres)
    }

    pub fn url(&self) -> String {
        Self::url_at(self.address())
    }

    /// For a relay in front of it.
    pub fn url_at(address: SocketAddr) -> String {
        format!("postgres://tester@{address}/postgres")
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Runs SQL through `psql`, and returns what it prints.
    pub fn sql(&self, sql: &str) -> Result<String> {
        self.run("psql", &["--no-psqlrc", "--tuples-only", "--no-align", &self.url(), "--command", sql])
    }

    /// Puts a file in its data folder, where the settings' relative paths start.
    pub fn write_file(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.scratch.path().join("data").join(name);
        fs::write(&path, contents)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        if rustix::process::geteuid().is_root() {
            chown(&path, Some(NOBODY), Some(NOBODY))?;
        }
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        let mut process = self.process.take().context("it is not running")?;
        process.signal(Signal::INT)?;
        process.wait().map(drop)
    }

    pub fn resume(&mut self) -> Result<()> {
        let log = self.scratch.path().join("postgres.log");
        let mut server = self.command("postgres")?;
        server.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-F", "-p", &self.port.address().port().to_string()]);
        server.args(["-c", "wal_level=logical"]);
        let mut process = self.scratch.spawn(server.envs(self.env.clone()).stderr(File::create(&log)?))?;
        wait_until("PostgreSQL answers", || {
            ensure!(process.ended()?.is_none(), "PostgreSQL ended:\n{}", fs::read_to_string(&log)?);
            Ok(self.sql("SELECT 1").is_ok())
        })?;
        self.process = Some(process);
        Ok(())
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(programs().context("PostgreSQL is not installed")?.join(program));
        command.current_dir(self.scratch.path());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Ok(command)
    }

    fn run(&self, program: &str, args: &[&str]) -> Result<String> {
        let output = self.scratch.output(self.command(program)?.args(args))?;
        ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// A kill would leave its shared memory behind.
impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop().ok();
    }
}
