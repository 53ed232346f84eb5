//! Configuring and starting a cluster, and running Kafka's tools against it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use crate::controller::{self, Controller};
use crate::jars::{self, DEFAULT_KAFKA};
use crate::jvm::{Jvm, LIGHT};
use crate::node::PLAINTEXT;
use crate::{Driver, Node, Port, Proxy, Relay, Scratch, wait_until};

const PROXIED: &str = "PROXIED";

#[derive(Debug, Clone)]
pub struct ClusterBuilder {
    version: String,
    nodes: i32,
    port: Option<u16>,
    properties: Vec<(String, String)>,
    /// Security protocols by listener name.
    listeners: BTreeMap<String, String>,
    format_args: Vec<String>,
    jvm_flags: Vec<String>,
    has_zookeeper: bool,
    has_controller_link: bool,
}

impl ClusterBuilder {
    /// Overrides both the default and `KVOUCH_TEST_KAFKA`.
    pub fn version(mut self, version: &str) -> Self {
        self.version = version.to_owned();
        self
    }

    /// Ids count from 1. Node 1 is the controller, so the failure of any other leaves the cluster in order.
    pub fn nodes(mut self, count: i32) -> Self {
        self.nodes = count;
        self
    }

    /// The port of node 1's plain listener. Without this, any free one.
    pub fn port(self, port: u16) -> Self {
        Self { port: Some(port), ..self }
    }

    /// A broker property for every node. It overrides the testbed's own.
    pub fn property(mut self, key: &str, value: &str) -> Self {
        self.properties.push((key.to_owned(), value.to_owned()));
        self
    }

    /// One more listener on every node, with a security protocol such as `SASL_SSL`.
    pub fn listener(mut self, name: &str, protocol: &str) -> Self {
        self.listeners.insert(name.to_owned(), protocol.to_owned());
        self
    }

    /// Gives every node a listener that advertises a [`Proxy`], so a client that starts at one stays behind them.
    pub fn proxied(self) -> Self {
        self.listener(PROXIED, PLAINTEXT)
    }

    /// ZooKeeper in place of KRaft, on Kafka 3. Kafka 2 always has it.
    pub fn zookeeper(self) -> Self {
        Self { has_zookeeper: true, ..self }
    }

    /// Has the other nodes reach node 1's controller through [`Cluster::controller_link`].
    pub fn with_controller_link(self) -> Self {
        Self { has_controller_link: true, ..self }
    }

    /// More arguments for `StorageTool format`, such as `--add-scram`.
    pub fn format_args(mut self, args: &[&str]) -> Self {
        self.format_args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    /// One more flag for the brokers' JVMs. The last `-Xmx` wins.
    pub fn jvm_flag(mut self, flag: &str) -> Self {
        self.jvm_flags.push(flag.to_owned());
        self
    }

    /// Gives the brokers the optimising compiler and a heap such as `3g`, as a benchmark needs.
    pub fn full_speed(self, heap: &str) -> Self {
        self.jvm_flag("-XX:TieredStopAtLevel=4").jvm_flag(&format!("-Xms{heap}")).jvm_flag(&format!("-Xmx{heap}"))
    }

    /// Returns once every node serves clients.
    pub fn start(self) -> Result<Cluster> {
        ensure!(self.nodes >= 1, "a cluster needs a node");
        let scratch = Scratch::new()?;
        let class_path = jars::kafka(&self.version)?;
        let own_tools = Jvm::new(&scratch, class_path.clone(), &LIGHT)?.unverified();
        let broker = Jvm::new(&scratch, class_path, &self.jvm_flags)?.unverified();
        let tools = Jvm::new(&scratch, jars::kafka(DEFAULT_KAFKA)?, &LIGHT)?.unverified();
        let driver_jvm = Jvm::new(&scratch, jars::driver()?, &LIGHT)?.unverified();

        let nodes = (1..=self.nodes).map(|id| self.node(id, &broker, &scratch)).collect::<Result<Vec<_>>>()?;
        let has_zookeeper = self.has_zookeeper || jars::major_version(&self.version)? < 3;
        let controller = Controller::start(has_zookeeper, self.has_controller_link, &own_tools, &scratch)?;
        let driver = Driver::start(&scratch, &driver_jvm, nodes[0].address())?;
        let wait_for = |nodes: &[Node]| {
            wait_until("the nodes have joined the cluster", || {
                nodes.iter().try_for_each(Node::check_alive)?;
                Ok(driver.live_nodes()?.len() == nodes.len())
            })
        };
        for node in &nodes {
            let properties = node.file("properties");
            fs::write(&properties, self.properties_of(node, &controller))?;
            if controller.is_kraft() {
                let mut format = own_tools.command("kafka.tools.StorageTool");
                format.args(["format", "-t", &controller.cluster_id(), "-c"]).arg(properties).args(&self.format_args);
                stdout_of(&scratch, &mut format)?;
            } else if node.id == 2 {
                // Under ZooKeeper, the first node to come up becomes the controller.
                wait_for(&nodes[..1])?;
            }
            node.launch()?;
        }
        wait_for(&nodes)?;
        Ok(Cluster { driver, nodes, controller, tools, scratch, version: self.version })
    }

    fn node(&self, id: i32, jvm: &Jvm, scratch: &Scratch) -> Result<Node> {
        let listeners = self
            .listeners
            .keys()
            .map(|name| {
                let fixed = self.port.filter(|_| id == 1 && name == PLAINTEXT);
                Ok((name.clone(), fixed.map_or_else(Port::reserve, Port::exactly)?))
            })
            .collect::<Result<BTreeMap<_, _>>>()?;
        let proxy = listeners.get(PROXIED).map(|port| Proxy::start(port.address())).transpose()?;
        Ok(Node { process: Mutex::new(None), id, listeners, proxy, jvm: jvm.clone(), scratch: scratch.clone() })
    }

    fn properties_of(&self, node: &Node, controller: &Controller) -> String {
        let mut bound = Vec::from_iter(controller.listener_on(node.id));
        // Brokers follow the address that the controller advertises.
        let link = controller.link.as_ref().filter(|_| node.id == 1);
        let mut advertised = Vec::from_iter(link.map(|link| format!("{}://{}", controller::LISTENER, link.address())));
        let mut protocols = vec![format!("{}:{PLAINTEXT}", controller::LISTENER)];
        for (name, port) in &node.listeners {
            let proxy = node.proxy.as_ref().filter(|_| name == PROXIED);
            bound.push(format!("{name}://{}", port.address()));
            advertised.push(format!("{name}://{}", proxy.map_or(port.address(), Proxy::address)));
            protocols.push(format!("{name}:{}", self.listeners[name]));
        }
        let mut own = controller.properties_of(node.id);
        own.extend([
            ("listeners", bound.join(",")),
            ("advertised.listeners", advertised.join(",")),
            ("listener.security.protocol.map", protocols.join(",")),
            ("log.dirs", node.data_dir().display().to_string()),
        ]);
        // Of two lines with one key, Java keeps the last.
        let lines = own.iter().map(|(key, value)| format!("{key}={value}\n"));
        let overrides = self.properties.iter().map(|(key, value)| format!("{key}={value}\n"));
        include_str!("broker.properties").to_owned() + &lines.chain(overrides).collect::<String>()
    }
}

/// A running cluster. Its processes and files go when it is dropped, or when this process ends in any way.
#[derive(Debug)]
pub struct Cluster {
    driver: Driver,
    nodes: Vec<Node>,
    controller: Controller,
    tools: Jvm,
    scratch: Scratch,
    version: String,
}

impl Cluster {
    /// One node, of the version that [`jars::kafka_under_test`] gives.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder {
            version: jars::kafka_under_test(),
            nodes: 1,
            port: None,
            properties: Vec::new(),
            listeners: [(PLAINTEXT.to_owned(), PLAINTEXT.to_owned())].into(),
            format_args: Vec::new(),
            has_zookeeper: false,
            has_controller_link: false,
            jvm_flags: LIGHT.map(str::to_owned).into(),
        }
    }

    /// Node 1's plain listener.
    pub fn bootstrap(&self) -> String {
        self.nodes[0].address().to_string()
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn driver(&self) -> &Driver {
        &self.driver
    }

    pub fn controller_link(&self) -> Result<&Relay> {
        self.controller.link.as_ref().context("the cluster was built without a link to its controller")
    }

    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    /// # Panics
    /// If the cluster has no such node.
    pub fn node(&self, id: i32) -> &Node {
        self.nodes.iter().find(|node| node.id == id).unwrap_or_else(|| panic!("the cluster has no node {id}"))
    }

    /// Runs a class from the jars of [`DEFAULT_KAFKA`] to its end, and returns what it printed.
    pub fn tool(&self, class: &str, args: &[impl AsRef<OsStr>]) -> Result<String> {
        stdout_of(&self.scratch, self.tool_command(class).args(args)).with_context(|| format!("{class} failed"))
    }

    /// The command for a tool that runs on, such as MirrorMaker. Start it with [`Scratch::spawn`].
    pub fn tool_command(&self, class: &str) -> Command {
        self.tools.command(class)
    }
}

fn stdout_of(scratch: &Scratch, command: &mut Command) -> Result<String> {
    let output = scratch.output(command)?;
    let stdout = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "{}:\n{stdout}{}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(stdout)
}
