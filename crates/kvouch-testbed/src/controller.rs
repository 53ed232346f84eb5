//! What holds a cluster's metadata: a KRaft controller on node 1, or ZooKeeper for Kafka 2.
//!
//! KRaft in Kafka 2.8 was a preview without producer ids or transactions, and real clusters of that age use ZooKeeper.

use std::fs::{self, File};

use anyhow::Result;

use crate::jvm::Jvm;
use crate::{Port, Process, Relay, Scratch};

pub(crate) const LISTENER: &str = "CONTROLLER";

#[derive(Debug)]
pub(crate) struct Controller {
    zookeeper: Option<Process>,
    port: Port,
    pub(crate) link: Option<Relay>,
}

impl Controller {
    pub(crate) fn start(has_zookeeper: bool, has_link: bool, jvm: &Jvm, scratch: &Scratch) -> Result<Self> {
        let port = Port::reserve()?;
        let zookeeper = has_zookeeper.then(|| start_zookeeper(&port, jvm, scratch)).transpose()?;
        let link = has_link.then(|| Relay::start(port.address())).transpose()?;
        Ok(Self { zookeeper, port, link })
    }

    pub(crate) fn is_kraft(&self) -> bool {
        self.zookeeper.is_none()
    }

    /// 22 characters of base64, unlike those of any other cluster that is running.
    pub(crate) fn cluster_id(&self) -> String {
        format!("kvouch-testbed-{:06}A", self.port.address().port())
    }

    /// The listener that this node binds for the controller, if it runs one.
    pub(crate) fn listener_on(&self, node: i32) -> Option<String> {
        (self.is_kraft() && node == 1).then(|| format!("{LISTENER}://{}", self.port.address()))
    }

    pub(crate) fn properties_of(&self, node: i32) -> Vec<(&'static str, String)> {
        let address = self.link.as_ref().filter(|_| node != 1).map_or(self.port.address(), Relay::address);
        if !self.is_kraft() {
            return vec![("broker.id", node.to_string()), ("zookeeper.connect", address.to_string())];
        }
        vec![
            ("node.id", node.to_string()),
            ("process.roles", if node == 1 { "broker,controller" } else { "broker" }.to_owned()),
            ("controller.listener.names", LISTENER.to_owned()),
            ("controller.quorum.voters", format!("1@{address}")),
        ]
    }
}

fn start_zookeeper(port: &Port, jvm: &Jvm, scratch: &Scratch) -> Result<Process> {
    let data = scratch.path().join("zookeeper");
    let config = data.with_extension("properties");
    let (host, port) = (port.address().ip(), port.address().port());
    fs::write(
        &config,
        format!("dataDir={}\nclientPortAddress={host}\nclientPort={port}\nadmin.enableServer=false\n", data.display()),
    )?;
    let log = File::create(data.with_extension("log"))?;
    let mut server = jvm.command("org.apache.zookeeper.server.ZooKeeperServerMain");
    scratch.spawn(server.arg(config).stdout(log.try_clone()?).stderr(log))
}
