//! A user's Java application, in a JVM of its own that has kvouch's interceptors on its class path.
//!
//! Its clients take one step on each call, and tell what they really sent and received.

mod shop;

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::shop::{Repairs, ShopClient};
use crate::jvm::{Jvm, LIGHT};
use crate::link::Link;
use crate::{Produce, Scratch, jars};

const SERIALIZER: &str = "org.apache.kafka.common.serialization.StringSerializer";
const DESERIALIZER: &str = "org.apache.kafka.common.serialization.StringDeserializer";

/// The properties of a Java client.
#[derive(Debug, Clone, Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn without(mut self, key: &str) -> Self {
        self.0.remove(key);
        self
    }

    /// Adds the settings of an inner client, as Streams and Connect take them: `producer.acks`.
    pub fn nested(self, prefix: &str, inner: &Self) -> Self {
        inner.0.iter().fold(self, |outer, (key, value)| outer.with(&format!("{prefix}.{key}"), value))
    }

    pub(crate) fn over(&self, defaults: &[(&str, &str)]) -> BTreeMap<String, String> {
        defaults.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).chain(self.0.clone()).collect()
    }
}

/// A record that was acknowledged to a producer, or handed to a consumer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Seen {
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: i64,
}

#[derive(Debug)]
pub struct Application(Link);

impl Application {
    /// Runs on this version of kafka-clients. Only [`jars::DEFAULT_KAFKA`] comes with Streams.
    pub fn start(version: &str) -> Result<Self> {
        let scratch = Scratch::new()?;
        let jvm = Jvm::new(&scratch, jars::application(version)?, &LIGHT)?;
        Link::start(&scratch, &mut jvm.command("kvouch.testbed.Application"), "application").map(Self)
    }

    /// The version that kafka-clients itself reports.
    pub fn version(&self) -> Result<String> {
        self.0.call("version", ())
    }

    /// Its warnings so far.
    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.0.log())?)
    }

    /// A crash: no client is closed.
    pub fn kill(&self) -> Result<()> {
        self.0.kill()
    }

    /// A producer of strings. With a `transactional.id`, it is ready to begin a transaction.
    pub fn producer(&self, settings: &Settings) -> Result<Sender<'_>> {
        let configs = settings.over(&[
            ("key.serializer", SERIALIZER),
            ("value.serializer", SERIALIZER),
            // With more, a new partition that refuses a first batch and takes the second is stuck for good.
            ("max.in.flight.requests.per.connection", "1"),
        ]);
        self.open("open_producer", json!({ "configs": configs })).map(Sender)
    }

    /// A consumer of strings that starts at the earliest offset, gets one record a poll, and commits when told to.
    pub fn consumer(&self, topic: &str, settings: &Settings) -> Result<Receiver<'_>> {
        let configs = settings.over(&[
            ("key.deserializer", DESERIALIZER),
            ("value.deserializer", DESERIALIZER),
            ("auto.offset.reset", "earliest"),
            ("enable.auto.commit", "false"),
            ("max.poll.records", "1"),
            ("fetch.max.wait.ms", "50"),
        ]);
        let client = self.open("open_consumer", json!({ "topic": topic, "configs": configs }))?;
        Ok(Receiver { client, topic: topic.to_owned() })
    }

    /// Kafka Streams, copying topics, named with commas between, to another.
    pub fn streams(&self, from: &str, to: &str, settings: &Settings) -> Result<Streams<'_>> {
        let configs = settings.over(&[("commit.interval.ms", "100")]);
        self.open("open_streams", json!({ "from": from, "to": to, "configs": configs })).map(Streams)
    }

    fn open(&self, op: &str, args: Value) -> Result<Client<'_>> {
        Ok(Client { link: &self.0, handle: self.0.call(op, args)? })
    }
}

/// It stays open until it is closed or the application ends, as closing is a step that tests observe.
#[derive(Debug)]
struct Client<'a> {
    link: &'a Link,
    handle: u64,
}

impl Client<'_> {
    fn call<T: DeserializeOwned>(&self, op: &str, mut args: Value) -> Result<T> {
        args["handle"] = self.handle.into();
        self.link.call(op, args)
    }

    fn step<T: DeserializeOwned>(&self, op: &str) -> Result<T> {
        self.call(op, json!({}))
    }
}

#[derive(Debug)]
pub struct Sender<'a>(Client<'a>);

impl Sender<'_> {
    /// Returns once every record is acknowledged. The producer exists already, so it ignores the settings in `what`.
    pub fn send(&self, what: Produce) -> Result<Vec<Seen>> {
        self.0.call("send", json!({ "what": what }))
    }

    /// Sends in a transaction, and commits it. The markers may reach the logs later.
    pub fn commit(&self, what: Produce) -> Result<Vec<Seen>> {
        self.transact(what, "commit_transaction")
    }

    /// Sends in a transaction, and aborts it.
    pub fn abort(&self, what: Produce) -> Result<Vec<Seen>> {
        self.transact(what, "abort_transaction")
    }

    pub fn close(self) -> Result<()> {
        self.0.step("close")
    }

    fn transact(&self, what: Produce, end: &str) -> Result<Vec<Seen>> {
        self.0.step::<()>("begin")?;
        let sent = self.send(what)?;
        self.0.step::<()>(end)?;
        Ok(sent)
    }
}

#[derive(Debug)]
pub struct Receiver<'a> {
    client: Client<'a>,
    topic: String,
}

impl Receiver<'_> {
    /// Polls once, briefly.
    pub fn poll(&self) -> Result<Vec<Seen>> {
        self.client.step("poll")
    }

    /// Polls until it has this many records, or more if `max.poll.records` was raised.
    pub fn take(&self, count: usize) -> Result<Vec<Seen>> {
        self.client.call("take", json!({ "count": count }))
    }

    /// Where it stands in each partition that it holds.
    pub fn positions(&self) -> Result<BTreeMap<i32, i64>> {
        self.client.step("positions")
    }

    pub fn seek(&self, partition: i32, offset: i64) -> Result<()> {
        self.client.call("seek", json!({ "topic": self.topic, "partition": partition, "offset": offset }))
    }

    /// Commits its positions.
    pub fn commit(&self) -> Result<()> {
        self.client.step("commit")
    }

    /// Leaves the group without a commit.
    pub fn close(self) -> Result<()> {
        self.client.step("close")
    }
}

#[derive(Debug)]
pub struct Streams<'a>(Client<'a>);

impl Streams<'_> {
    pub fn close(self) -> Result<()> {
        self.0.step("close")
    }
}
