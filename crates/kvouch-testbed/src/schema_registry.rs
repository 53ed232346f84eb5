//! A real schema registry on loopback: Apicurio, which has Confluent's API and keeps its schemas in memory.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cache::{self, run};
use crate::prerequisites::{JDK, MAVEN};
use crate::{Port, Process, Scratch, wait_until};

const VERSION: &str = "2.3.1.Final";
const COPY: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy";

#[derive(Debug)]
pub struct SchemaRegistry {
    _process: Process,
    port: Port,
    _scratch: Scratch,
}

impl SchemaRegistry {
    /// Its jar, fetched once.
    pub fn program() -> Result<PathBuf> {
        let folder = cache::folder("apicurio", VERSION, &JDK, |dir| {
            MAVEN.ensure()?;
            eprintln!("Fetching Apicurio Registry into {} (once)", dir.display());
            let artifact = format!("-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all");
            run(Command::new("mvn").args(["-B", "-q", COPY, &artifact, "-DoutputDirectory=."]).current_dir(dir))?;
            run(Command::new("tar")
                .args(["xzf", &format!("apicurio-registry-app-{VERSION}-all.tar.gz")])
                .current_dir(dir))
        })?;
        Ok(folder.join(format!("apicurio-registry-app-{VERSION}-runner.jar")))
    }

    pub fn start() -> Result<Self> {
        let (program, port, scratch) = (Self::program()?, Port::reserve()?, Scratch::new()?);
        let log = scratch.path().join("registry.log");
        let mut java = Command::new("java");
        java.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1"]);
        java.arg(format!("-Dquarkus.http.port={}", port.address().port())).arg("-jar").arg(program);
        let mut process = scratch.spawn(java.current_dir(scratch.path()).stdout(File::create(&log)?))?;
        wait_until("the registry has started", || {
            let said = fs::read_to_string(&log)?;
            ensure!(process.ended()?.is_none(), "the registry ended:\n{said}");
            Ok(said.contains("Installed features") && TcpStream::connect(port.address()).is_ok())
        })?;
        Ok(Self { _process: process, port, _scratch: scratch })
    }

    pub fn url(&self) -> String {
        format!("http://{}/apis/ccompat/v6", self.port.address())
    }
}
