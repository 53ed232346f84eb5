//! A real Alertmanager that sends nothing on.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result};
use kvouch_testbed::{Port, Process, Scratch, prerequisites, wait_until};
use serde_json::Value;

use super::server::get;

pub struct Alertmanager {
    _process: Process,
    _scratch: Scratch,
    port: Port,
}

impl Alertmanager {
    pub fn start() -> Result<Self> {
        prerequisites::PROMETHEUS.ensure()?;
        let (scratch, port) = (Scratch::new()?, Port::reserve()?);
        fs::write(scratch.path().join("am.yml"), "route: {receiver: none}\nreceivers: [{name: none}]")?;
        let mut command = Command::new(prerequisites::alertmanager().context("no Alertmanager")?);
        command.args(["--config.file=am.yml", "--storage.path=.", "--cluster.listen-address="]);
        command.arg(format!("--web.listen-address={}", port.address())).current_dir(scratch.path());
        let process = scratch.spawn(command.stderr(File::create(scratch.path().join("log"))?))?;
        let started = Self { _process: process, _scratch: scratch, port };
        wait_until("Alertmanager answers", || Ok(started.active().is_ok())).map(|()| started)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    pub fn active(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_str(&get(&format!("{}/api/v2/alerts", self.url()), &[])?.1)?)
    }
}
