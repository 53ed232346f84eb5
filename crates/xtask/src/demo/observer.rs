//! kvouch as the person on call has it: a folder with a config, a server, and a shell.

use std::env;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::{Port, Process, Scratch, wait_for, wait_until};
use serde_json::Value;

use super::narrator::prompt;

/// The name that the config gives the cluster.
const CLUSTER: &str = "shop";
const CONFIG: &str = "kvouch.yaml";
const USUAL_PORT: u16 = 9380;

pub const HOLDS: i32 = 0;
pub const VIOLATION: i32 = 1;

pub struct Observer {
    server: Option<Process>,
    scratch: Scratch,
    binaries: PathBuf,
    bootstrap: String,
    address: SocketAddr,
    spare: Port,
    client: ureq::Agent,
}

impl Observer {
    pub fn new(binary: &Path, bootstrap: &str) -> Result<Self> {
        Ok(Self {
            server: None,
            scratch: Scratch::new()?,
            binaries: binary.parent().context("the binary is in no folder")?.to_owned(),
            bootstrap: bootstrap.to_owned(),
            address: (Ipv4Addr::LOCALHOST, USUAL_PORT).into(),
            spare: Port::reserve()?,
            client: ureq::Agent::config_builder().proxy(None).build().new_agent(),
        })
    }

    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub fn serve(&mut self) -> Result<()> {
        if TcpListener::bind(self.address).is_err() {
            self.address = self.spare.address();
        }
        let config = include_str!("kvouch.yaml").replace("BOOTSTRAP", &self.bootstrap);
        fs::write(self.folder().join(CONFIG), config.replace("LISTEN", &self.address.to_string()))?;
        self.show(&format!("cat {CONFIG}"), HOLDS)?;
        prompt(&format!("export KVOUCH_CONFIG={CONFIG}\n$ kvouch serve 2> serve.log &"));
        let log = self.folder().join("serve.log");
        let mut server = self.scratch.spawn(self.shell("exec kvouch serve")?.stderr(File::create(&log)?))?;
        wait_until("kvouch is ready", || {
            ensure!(server.ended()?.is_none(), "kvouch serve has ended:\n{}", fs::read_to_string(&log)?);
            Ok(self.client.get(format!("http://{}/readyz", self.address)).call().is_ok())
        })?;
        self.server = Some(server);
        Ok(())
    }

    /// Prints a command line and all that it prints. It must end with `code`.
    pub fn show(&self, line: &str, code: i32) -> Result<()> {
        prompt(line);
        let output = self.scratch.output(&mut self.shell(&format!("exec 2>&1; {line}"))?)?;
        print!("{}", String::from_utf8_lossy(&output.stdout));
        ensure!(output.status.code() == Some(code), "`{line}` should have exited {code}, but gave {}", output.status);
        Ok(())
    }

    /// The last object that a command prints as JSON, unseen by the reader.
    pub fn ask(&self, line: &str) -> Result<Value> {
        let output = self.scratch.output(&mut self.shell(&format!("{line} -o json"))?)?;
        let last = serde_json::Deserializer::from_slice(&output.stdout).into_iter().last();
        Ok(last.with_context(|| format!("`{line}` failed: {}", String::from_utf8_lossy(&output.stderr)))??)
    }

    /// Waits until the API gives such an object at `route`, alone or in a list.
    pub fn until(&self, what: &str, route: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut last = Value::Null;
        wait_for(what, || {
            last = self.get(route)?;
            let objects = last["items"].as_array().map_or(std::slice::from_ref(&last), Vec::as_slice);
            Ok(objects.iter().find(|object| wanted(object)).cloned())
        })
        .with_context(|| format!("kvouch's last answer for {route} was {last}"))
    }

    /// Waits until the server says this of a group on a topic.
    pub fn lag(&self, what: &str, group: &str, topic: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        self.until(what, &format!("lag?group={group}&topic={topic}"), wanted)
    }

    pub fn link_overview(&self) {
        self.link("?range=5m");
    }

    pub fn link_group(&self, group: &str, topic: &str) {
        self.link(&format!("group?cluster={CLUSTER}&group={group}&topic={topic}&range=5m"));
    }

    pub fn link_delivery(&self, topic: &str) {
        self.link(&format!("delivery?cluster={CLUSTER}&topic={topic}&range=5m"));
    }

    pub fn link_table(&self, topic: &str) {
        self.link(&format!("table?cluster={CLUSTER}&topic={topic}&range=5m"));
    }

    pub fn link_recovery(&self, run: &str) {
        self.link(&format!("recovery?run={run}"));
    }

    pub fn link_partition(&self, topic: &str, partition: &Value) {
        self.link(&format!("partition?cluster={CLUSTER}&topic={topic}&partition={partition}"));
    }

    /// What gives another terminal the demo's shell.
    pub fn shell_setup(&self) -> String {
        let (folder, binaries) = (self.folder().display(), self.binaries.display());
        format!("cd '{folder}'\nexport KVOUCH_CONFIG={CONFIG} PATH='{binaries}':\"$PATH\"")
    }

    fn link(&self, view: &str) {
        println!("\nOn the page: http://{}/#/{view}", self.address);
    }

    pub fn get(&self, route: &str) -> Result<Value> {
        let mut answer = self.client.get(format!("http://{}/api/v1/{route}", self.address)).call()?;
        Ok(serde_json::from_slice(&answer.body_mut().read_to_vec()?)?)
    }

    fn shell(&self, line: &str) -> Result<Command> {
        let mut sh = Command::new("sh");
        // The reader's own settings could point these commands at a real cluster or store.
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("KVOUCH_")) {
            sh.env_remove(name);
        }
        let path = env::var_os("PATH").unwrap_or_default();
        sh.env("PATH", env::join_paths([self.binaries.clone()].into_iter().chain(env::split_paths(&path)))?);
        sh.env("KVOUCH_CONFIG", CONFIG).env("USER", "on-call");
        sh.args(["-c", line]).current_dir(self.folder()).stdin(std::process::Stdio::null());
        Ok(sh)
    }
}
