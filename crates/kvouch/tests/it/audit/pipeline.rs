//! A topic, a group and a receipts topic for one test, and clients with the interceptors on them.

use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use kvouch_testbed::jars::DEFAULT_KAFKA;
use kvouch_testbed::{Application, Cluster, Driver, Produce, Receiver, Seen, Settings, Topic, wait_until};

use super::report::Audit;
use crate::harness::{kvouch, shared};

pub const INTERCEPTORS: &str = "interceptor.classes";

/// The JVM for every test that neither kills it nor needs other jars.
pub fn application() -> &'static Application {
    static APPLICATION: LazyLock<Result<Application>> = LazyLock::new(|| Application::start(DEFAULT_KAFKA));
    APPLICATION.as_ref().unwrap_or_else(|error| panic!("the application did not start: {error:#}"))
}

pub struct Pipeline<'a> {
    /// The name of both the topic and the group.
    pub name: &'static str,
    pub receipts: String,
    pub kafka: &'a Driver,
    pub bootstrap: String,
}

impl<'a> Pipeline<'a> {
    /// One partition on the shared broker.
    pub fn new(name: &'static str) -> Result<Self> {
        Self::on(shared(), name, Topic::new(name, 1))
    }

    pub fn on(cluster: &'a Cluster, name: &'static str, topic: Topic) -> Result<Self> {
        let (kafka, receipts) = (cluster.driver(), format!("{name}-receipts"));
        kafka.create_topics(&[topic, Topic::assigned(&receipts, &[&[1]])])?;
        Ok(Self { name, receipts, kafka, bootstrap: cluster.bootstrap() })
    }

    pub fn records(&self, count: u64) -> Produce {
        Produce::to(self.name).count(count)
    }

    pub fn cluster_settings(&self) -> Settings {
        Settings::default().with("bootstrap.servers", &self.bootstrap)
    }

    /// A producer whose client id is `writer`.
    pub fn producer(&self) -> Settings {
        self.client("writer", "kvouch.audit.AuditProducerInterceptor")
    }

    pub fn consumer(&self, client_id: &str) -> Settings {
        self.client(client_id, "kvouch.audit.AuditConsumerInterceptor").with("group.id", self.name)
    }

    fn client(&self, id: &str, interceptor: &str) -> Settings {
        let settings = self.cluster_settings().with("client.id", id);
        settings.with(INTERCEPTORS, interceptor).with("kvouch.receipts.topic", &self.receipts)
    }

    /// The whole life of a producer.
    pub fn write(&self, what: Produce) -> Result<Vec<Seen>> {
        write(application(), &self.producer(), what)
    }

    /// The whole life of a consumer.
    pub fn read(&self, client_id: &str, count: usize) -> Result<Vec<Seen>> {
        finish(self.join(&self.consumer(client_id))?, count)
    }

    pub fn join(&self, settings: &Settings) -> Result<Receiver<'static>> {
        application().consumer(self.name, settings)
    }

    pub fn receipts_written(&self) -> Result<i64> {
        Ok(self.kafka.offsets(&self.receipts)?[0].high_watermark)
    }

    pub fn wait_for_markers(&self) -> Result<()> {
        wait_until("no transaction is open", || {
            Ok(self.kafka.offsets(self.name)?.iter().all(|one| one.last_stable == one.high_watermark))
        })
    }

    /// `flags` are split at spaces.
    pub fn command(&self, topic: &str, flags: &str) -> Command {
        let mut command = kvouch();
        command.args(["audit", "-b", &self.bootstrap, "--topic", topic, "--receipts-topic", &self.receipts]);
        command.args(flags.split_whitespace());
        command
    }

    pub fn audit(&self, flags: &str) -> Result<Audit> {
        Audit::of(&mut self.command(self.name, flags))
    }
}

/// Opens a producer, sends, and closes it.
pub fn write(application: &Application, settings: &Settings, what: Produce) -> Result<Vec<Seen>> {
    let producer = application.producer(settings)?;
    let sent = producer.send(what)?;
    producer.close()?;
    Ok(sent)
}

/// Takes records, commits, and closes.
pub fn finish(consumer: Receiver<'_>, count: usize) -> Result<Vec<Seen>> {
    let received = consumer.take(count)?;
    consumer.commit()?;
    consumer.close()?;
    Ok(received)
}

/// The settings of a producer or a consumer, with its strings passing through the wrappers.
pub fn wrapped(settings: Settings) -> Settings {
    settings
        .with("value.serializer", "kvouch.audit.AuditSerializer")
        .with("value.deserializer", "kvouch.audit.AuditDeserializer")
        .with("kvouch.value.serializer", "org.apache.kafka.common.serialization.StringSerializer")
        .with("kvouch.value.deserializer", "org.apache.kafka.common.serialization.StringDeserializer")
}
