//! A running `kvouch serve`, and a client for it.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::{Port, Process, Scratch, Signal, wait_for, wait_until};
use serde_json::Value;

use crate::harness::{STATE_HOME, kvouch};

pub struct Server {
    pub scratch: Scratch,
    pub port: Port,
    flags: Vec<String>,
    env: Vec<(&'static str, PathBuf)>,
    process: Option<Process>,
}

pub fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent()
}

pub fn get(url: &str, query: &[(&str, &str)]) -> Result<(u16, String)> {
    let mut response = agent().get(url).query_pairs(query.iter().copied()).call()?;
    Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
}

impl Server {
    /// `flags` are split at spaces. The store is in the server's own folder, unless they name one.
    pub fn start(config: &str, flags: &str) -> Result<Self> {
        let mut server = Self::prepare(config, flags, Vec::new())?;
        server.launch().map(|()| server)
    }

    /// One that is not launched yet.
    pub fn prepare(config: &str, flags: &str, env: Vec<(&'static str, PathBuf)>) -> Result<Self> {
        let mut flags: Vec<String> = flags.split_whitespace().map(String::from).collect();
        if !flags.iter().any(|flag| flag == "--poll-interval") {
            flags.extend(["--poll-interval", "1s"].map(String::from));
        }
        let server = Self { scratch: Scratch::new()?, port: Port::reserve()?, flags, env, process: None };
        // An earlier test's server on this port may have left notifications for the next.
        fs::remove_dir_all(server.token_file().with_extension("")).ok();
        server.write_config(config).map(|()| server)
    }

    pub fn write_config(&self, config: &str) -> Result<()> {
        Ok(fs::write(self.scratch.path().join("kvouch.yaml"), config)?)
    }

    /// Starts it, and waits until it is ready.
    pub fn launch(&mut self) -> Result<()> {
        self.spawn()?;
        wait_until("the server is ready", || {
            let ended = self.process.as_mut().context("it is not running")?.ended()?;
            ensure!(ended.is_none(), "the server ended: {}", self.log());
            Ok(get(&self.url("/readyz"), &[]).is_ok_and(|(status, _)| status == 200))
        })
    }

    pub fn spawn(&mut self) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.scratch.path().join("log"))?;
        let mut command = kvouch();
        command.args(["serve", "--config", "kvouch.yaml", "--log-format", "json", "--listen"]);
        command.arg(self.port.address().to_string()).args(&self.flags).current_dir(self.scratch.path()).stderr(log);
        self.process = Some(self.scratch.spawn(command.envs(self.env.clone()))?);
        Ok(())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.as_ref().context("it is not running")?.signal(signal)
    }

    pub fn end(&mut self, signal: Signal) -> Result<Option<i32>> {
        self.signal(signal)?;
        Ok(self.process.take().context("it is not running")?.wait()?.code())
    }

    pub fn reload(&self, config: &str) -> Result<()> {
        let reloads = || self.log().matches("the config was reloaded").count();
        let before = reloads();
        self.write_config(config).and_then(|()| self.signal(Signal::HUP))?;
        wait_until("the config is reloaded", || Ok(reloads() > before))
    }

    /// Waits until the store has notifications, and has noted each as delivered. `store` may be relative to the server.
    pub fn wait_until_settled(&self, store: &str) -> Result<()> {
        let location = if store.contains("://") { store.into() } else { self.scratch.path().join(store) };
        let runtime = tokio::runtime::Runtime::new()?;
        let store = runtime.block_on(kvouch_store::Store::open_existing(&location.to_string_lossy()))?;
        let alerts =
            kvouch_store::TrailQuery { kind: Some(kvouch_store::TrailKind::Alert), limit: 1, ..Default::default() };
        wait_until("every delivery is stored", || {
            runtime.block_on(async {
                Ok(!store.trail(alerts.clone()).await?.is_empty() && store.waiting(0, 1).await?.is_empty())
            })
        })
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.scratch.path().join("log")).unwrap_or_default()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.port.address())
    }

    pub fn token_file(&self) -> PathBuf {
        format!("{STATE_HOME}/kvouch/kvouch-{}.token", self.port.address().port()).into()
    }

    /// A write, with the token that the server has made for itself.
    pub fn post(&self, path: &str) -> Result<ureq::RequestBuilder<ureq::typestate::WithBody>> {
        let token = fs::read_to_string(self.token_file())?;
        Ok(agent().post(self.url(path)).header("Authorization", format!("Bearer {}", token.trim())))
    }

    pub fn metrics(&self) -> Result<String> {
        Ok(get(&self.url("/metrics"), &[])?.1)
    }

    pub fn api(&self, route: &str, query: &[(&str, &str)]) -> Result<Value> {
        let (status, body) = get(&self.url(&format!("/api/v1/{route}")), query)?;
        ensure!(status == 200, "{route} answered {status}: {body}");
        Ok(serde_json::from_str(&body)?)
    }

    /// The first item of a list, once `wanted` accepts it.
    pub fn until(&self, route: &str, query: &[(&str, &str)], wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(
            &format!("{route} {query:?}"),
            || Ok(Some(self.api(route, query)?["items"][0].clone()).filter(&wanted)),
        )
        .map_err(|error| error.context(format!("the server says {}", self.api(route, query).unwrap_or_default())))
    }

    /// Waits until this many more sweeps have been made and stored.
    pub fn sweeps(&self, count: usize) -> Result<()> {
        let mut last = Value::Null;
        for _ in 0..count + 2 {
            last = self.until("clusters", &[], |cluster| cluster["observed_at"] != last)?["observed_at"].take();
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        println!("{}", self.log());
        // The next server on this port would send what this one still owes.
        self.process = None;
        fs::remove_dir_all(self.token_file().with_extension("")).ok();
    }
}
