//! A standalone Kafka Connect worker, with Kafka's file connectors and kvouch's interceptors on its class path.

use std::env::join_paths;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::jvm::{Jvm, LIGHT, log_tail};
use crate::{Port, Process, Scratch, Settings, Signal, jars};

const CONVERTER: &str = "org.apache.kafka.connect.storage.StringConverter";

#[derive(Debug)]
pub struct Connect {
    process: Process,
    log: PathBuf,
    rest: Port,
}

impl Connect {
    /// Keys and values are strings. It returns before the connectors run.
    pub fn start(worker: &Settings, connectors: &[Settings]) -> Result<Self> {
        Self::start_with(jars::connect()?, worker, connectors)
    }

    /// With Kafka's and these jars on its class path.
    pub fn with_plugin(plugin: OsString, worker: &Settings, connectors: &[Settings]) -> Result<Self> {
        Self::start_with(join_paths([jars::kafka(jars::DEFAULT_KAFKA)?, plugin])?, worker, connectors)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.rest.address())
    }

    fn start_with(class_path: OsString, worker: &Settings, connectors: &[Settings]) -> Result<Self> {
        let (scratch, rest) = (Scratch::new()?, Port::reserve()?);
        let worker = worker.over(&[
            ("key.converter", CONVERTER),
            ("value.converter", CONVERTER),
            ("listeners", &format!("http://{}", rest.address())),
            ("offset.storage.file.filename", &scratch.path().join("offsets").display().to_string()),
            ("offset.flush.interval.ms", "200"),
            // A worker that is short of CPU must still close its clients.
            ("task.shutdown.graceful.timeout.ms", "120000"),
            // Scanning every jar for plug-ins takes long.
            ("plugin.discovery", "service_load"),
        ]);
        let jvm = Jvm::new(&scratch, class_path, &LIGHT)?;
        let mut java = jvm.command("org.apache.kafka.connect.cli.ConnectStandalone");
        for (index, properties) in [worker].into_iter().chain(connectors.iter().map(|one| one.over(&[]))).enumerate() {
            let file = scratch.path().join(format!("{index}.properties"));
            fs::write(&file, properties.iter().map(|(key, value)| format!("{key}={value}\n")).collect::<String>())?;
            java.arg(file);
        }
        let log = scratch.path().join("connect.log");
        let process = scratch.spawn(java.stderr(File::create(&log)?))?;
        Ok(Self { process, log, rest })
    }

    pub fn check_alive(&mut self) -> Result<()> {
        if let Some(status) = self.process.ended()? {
            bail!("Kafka Connect ended ({status}):\n{}", log_tail(&self.log));
        }
        Ok(())
    }

    pub fn log(&self) -> String {
        log_tail(&self.log)
    }

    /// A controlled shutdown, which closes every client.
    pub fn stop(mut self) -> Result<()> {
        self.process.signal(Signal::TERM)?;
        self.process.wait().map(drop)
    }
}
