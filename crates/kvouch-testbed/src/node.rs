//! One Kafka process: its addresses, its files, and the ways in which it can fail.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};

use crate::jvm::{Jvm, log_tail};
use crate::{Port, Process, Proxy, Scratch, Signal, wait_until};

pub(crate) const PLAINTEXT: &str = "PLAINTEXT";

#[derive(Debug)]
pub struct Node {
    // First, so that the process is dead before its ports are given up.
    pub(crate) process: Mutex<Option<Process>>,
    pub(crate) id: i32,
    pub(crate) listeners: BTreeMap<String, Port>,
    pub(crate) proxy: Option<Proxy>,
    pub(crate) jvm: Jvm,
    pub(crate) scratch: Scratch,
}

impl Node {
    pub fn id(&self) -> i32 {
        self.id
    }

    pub fn process_id(&self) -> Result<u32> {
        Ok(self.process().as_ref().context("the node is not running")?.id())
    }

    /// The plain listener, which the brokers and the driver use.
    pub fn address(&self) -> SocketAddr {
        self.listeners[PLAINTEXT].address()
    }

    /// A listener added with [`ClusterBuilder::listener`](crate::ClusterBuilder::listener).
    pub fn listener(&self, name: &str) -> Result<SocketAddr> {
        Ok(self.listeners.get(name).with_context(|| format!("no listener is named {name}"))?.address())
    }

    /// The proxy added with [`ClusterBuilder::proxied`](crate::ClusterBuilder::proxied).
    pub fn proxy(&self) -> Result<&Proxy> {
        self.proxy.as_ref().context("the cluster was not built with `proxied`")
    }

    /// Holds a folder of segments for each partition, named `TOPIC-PARTITION`.
    pub fn data_dir(&self) -> PathBuf {
        self.file("data")
    }

    /// Freezes the process. The kernel still accepts connections for it, and nothing answers them.
    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// A crash: the controller learns of it only when the node's session lapses.
    pub fn kill(&self) {
        self.process().take();
    }

    /// A controlled shutdown: the node gives up its partitions first.
    pub fn stop(&self) -> Result<()> {
        self.signal(Signal::TERM)?;
        self.process().take().context("the node is not running")?.wait()?;
        Ok(())
    }

    /// Kills the node if it runs, starts it on the same data and ports, and waits until it listens.
    ///
    /// A controller may refuse the node until its old session has lapsed, which `broker.session.timeout.ms` or
    /// `zookeeper.session.timeout.ms` governs. A node gives up on KRaft after a minute, and on ZooKeeper at once.
    pub fn restart(&self) -> Result<()> {
        self.kill();
        self.launch()?;
        wait_until("the node listens", || self.check_alive().map(|()| TcpStream::connect(self.address()).is_ok()))
    }

    pub(crate) fn file(&self, extension: &str) -> PathBuf {
        self.scratch.path().join(format!("node-{}.{extension}", self.id))
    }

    pub(crate) fn launch(&self) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.file("log"))?;
        let mut kafka = self.jvm.command("kafka.Kafka");
        kafka.arg(self.file("properties")).stdout(log.try_clone()?).stderr(log);
        *self.process() = Some(self.scratch.spawn(&mut kafka)?);
        Ok(())
    }

    pub(crate) fn check_alive(&self) -> Result<()> {
        if let Some(status) = self.process().as_mut().context("the node is not running")?.ended()? {
            bail!("Kafka node {} ended ({status}):\n{}", self.id, log_tail(&self.file("log")));
        }
        Ok(())
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        self.process().as_ref().context("the node is not running")?.signal(signal)
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
