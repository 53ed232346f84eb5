//! One `kvouch serve`, with a clock and a line to the store of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::{Port, Postgres, Process, Relay, Scratch, Signal, Surroundings, wait_until};
use serde_json::Value;

pub struct Instance {
    pub line: Relay,
    pub surroundings: Surroundings,
    process: Option<Process>,
    binary: PathBuf,
    port: Port,
    scratch: Scratch,
}

pub fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(5))).build().new_agent()
}

impl Instance {
    pub fn start(binary: &Path, config: &Value, store: &Postgres) -> Result<Self> {
        let (line, surroundings) = (Relay::start(store.address())?, Surroundings::new()?);
        let (port, scratch) = (Port::reserve()?, Scratch::new()?);
        fs::write(scratch.path().join("kvouch.yaml"), config.to_string())?;
        let mut instance = Self { line, surroundings, process: None, binary: binary.into(), port, scratch };
        instance.launch().map(|()| instance)
    }

    pub fn launch(&mut self) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.scratch.path().join("log"))?;
        let (address, store) = (self.port.address().to_string(), Postgres::url_at(self.line.address()));
        let mut serve = self.command();
        serve.args(["serve", "--config", "kvouch.yaml", "--listen", &address, "--store", &store]);
        self.process = Some(self.scratch.spawn(serve.envs(self.surroundings.env()).stderr(log))?);
        wait_until("the instance is ready", || self.check_alive().map(|()| self.get("/readyz").is_ok()))
    }

    /// The header with the token that it has made for writes.
    pub fn authorization(&self) -> Result<String> {
        let file = self.scratch.path().join(format!("kvouch/kvouch-{}.token", self.port.address().port()));
        Ok(format!("Bearer {}", fs::read_to_string(file)?.trim()))
    }

    /// Runs `kvouch recovery start` through it.
    pub fn start_run(&self, contract: &Value) -> Result<()> {
        fs::write(self.scratch.path().join("contract.yaml"), contract.to_string())?;
        let done = self.scratch.output(self.command().args([
            "recovery",
            "--server",
            &self.url(""),
            "start",
            "contract.yaml",
        ]))?;
        ensure!(done.status.success(), "the run did not start: {}", String::from_utf8_lossy(&done.stderr));
        Ok(())
    }

    pub fn kill(&mut self) -> Result<()> {
        self.check_alive().map(|()| self.process = None)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.as_ref().context("it is not running")?.signal(signal)
    }

    pub fn check_alive(&mut self) -> Result<()> {
        let ended = self.process.as_mut().context("it is not running")?.ended()?;
        ensure!(ended.is_none(), "an instance has ended by itself: {ended:?}");
        Ok(())
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.port.address())
    }

    pub fn get(&self, path: &str) -> Result<String> {
        Ok(agent().get(self.url(path)).call()?.body_mut().read_to_string()?)
    }

    /// All of a list. `route` ends with its query, or with `?`.
    pub fn items(&self, route: &str) -> Result<Vec<Value>> {
        let mut page: Value = serde_json::from_str(&self.get(&format!("/api/v1/{route}&limit=1000"))?)?;
        ensure!(page["next"].is_null(), "{route} has more items than were ever planted");
        Ok(serde_json::from_value(page["items"].take())?)
    }

    pub fn has_duty(&self, duty: &str) -> bool {
        self.get("/metrics").is_ok_and(|metrics| metrics.contains(&format!("kvouch_duty{{duty=\"{duty}\"")))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.scratch.path().join("log")).unwrap_or_default()
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().env("XDG_STATE_HOME", self.scratch.path()).current_dir(self.scratch.path());
        command
    }
}
