//! A `kvouch serve` that a benchmark watches.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use kvouch_testbed::{Port, Process, Scratch, wait_until};
use serde_json::Value;

use super::measure::cpu_seconds_of;

pub struct Server {
    pub process: Process,
    port: Port,
}

impl Server {
    /// Its store is in a folder of its own.
    pub fn start(kvouch: &Path, flags: &[&str]) -> Result<Self> {
        let (scratch, port, mut command) = (Scratch::new()?, Port::reserve()?, Command::new(kvouch));
        command.args(["serve", "--listen", &port.address().to_string()]).args(flags);
        let process =
            scratch.spawn(command.current_dir(scratch.path()).stderr(File::create(scratch.path().join("log"))?))?;
        let server = Self { process, port };
        wait_until("kvouch is ready", || Ok(server.get("/readyz").is_ok()))?;
        Ok(server)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.port.address())
    }

    pub fn get(&self, path: &str) -> Result<Vec<u8>> {
        let client = ureq::Agent::config_builder().proxy(None).build().new_agent();
        Ok(client.get(self.url(path)).call()?.body_mut().with_config().limit(u64::MAX).read_to_vec()?)
    }

    pub fn cpu(&self) -> Result<f64> {
        cpu_seconds_of(self.process.id()).context("no CPU time was measured")
    }

    /// Returns just after this many more sweeps have ended.
    pub fn sweeps(&self, count: u32) -> Result<()> {
        let latest = || {
            Ok::<_, anyhow::Error>(
                serde_json::from_slice::<Value>(&self.get("/api/v1/clusters")?)?["items"][0]["observed_at"].take(),
            )
        };
        for _ in 0..count {
            let before = latest()?;
            wait_until("a sweep has ended", || Ok(latest()? != before))?;
        }
        Ok(())
    }
}
