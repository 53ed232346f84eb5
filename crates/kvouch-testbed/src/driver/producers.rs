//! Writing records with Kafka's Java producer: at once, in transactions, or at a steady rate.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::Driver;

/// A name and a value. A record may repeat a name.
pub type Header = (String, String);

/// A record spelled out in full.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Record {
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<Header>,
    pub timestamp_ms: Option<i64>,
}

/// What to write. One call's records for a partition share a batch, as far as they fit in 64 KiB.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Produce {
    topics: Vec<String>,
    partition: Option<i32>,
    count: u64,
    size: usize,
    keys: Option<u64>,
    headers: Vec<Header>,
    first_timestamp_ms: Option<u128>,
    timestamp_step_ms: u128,
    records: Vec<Record>,
    configs: BTreeMap<String, String>,
}

impl Produce {
    /// One record of 100 bytes without a key, stamped now.
    pub fn to(topic: &str) -> Self {
        Self::to_each(&[topic.to_owned()])
    }

    pub fn to_each(topics: &[String]) -> Self {
        Self { topics: topics.to_vec(), count: 1, size: 100, ..Self::default() }
    }

    /// Without this, records go to each partition in turn.
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Lets Java's producer choose each record's partition.
    pub fn by_key(self) -> Self {
        self.partition(-1)
    }

    /// How many records each topic gets.
    pub fn count(mut self, count: u64) -> Self {
        self.count = count;
        self
    }

    pub fn size(mut self, value_bytes: usize) -> Self {
        self.size = value_bytes;
        self
    }

    /// Cycles through this many keys.
    pub fn keys(mut self, distinct: u64) -> Self {
        self.keys = Some(distinct);
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Stamps the first record `first`, and each one after it `step` later.
    pub fn timestamps(mut self, first: SystemTime, step: Duration) -> Self {
        self.first_timestamp_ms = Some(first.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis());
        self.timestamp_step_ms = step.as_millis();
        self
    }

    /// Stamps every record this long ago.
    pub fn aged(self, age: Duration) -> Self {
        self.timestamps(SystemTime::now() - age, Duration::ZERO)
    }

    /// Writes these in place of generated records.
    pub fn records(mut self, records: Vec<Record>) -> Self {
        self.count = records.len() as u64;
        self.records = records;
        self
    }

    /// `none`, `gzip`, `snappy`, `lz4` or `zstd`.
    pub fn codec(self, codec: &str) -> Self {
        self.config("compression.type", codec)
    }

    /// `0`, `1` or `all`.
    pub fn acks(self, acks: &str) -> Self {
        self.config("acks", acks).config("enable.idempotence", if acks == "all" { "true" } else { "false" })
    }

    /// Any setting of the producer. A transaction, whose producer exists already, ignores these.
    pub fn config(mut self, key: &str, value: &str) -> Self {
        self.configs.insert(key.to_owned(), value.to_owned());
        self
    }
}

impl Driver {
    /// Returns once every record is acknowledged.
    pub fn produce(&self, what: Produce) -> Result<()> {
        self.call("produce", what)
    }

    /// Writes in the background, without regard to `count`, until the result is dropped.
    pub fn produce_steadily(&self, what: Produce, per_second: f64) -> Result<SteadyProducer<'_>> {
        let handle = self.call("start_steady", json!({ "what": what, "rate": per_second }))?;
        Ok(SteadyProducer { driver: self, handle })
    }

    pub fn begin_transaction(&self, transactional_id: &str) -> Result<Transaction<'_>> {
        self.call::<()>("begin", transactional_id)?;
        Ok(Transaction { driver: self, id: transactional_id.to_owned() })
    }
}

#[derive(Debug)]
#[must_use = "the producer stops when this is dropped"]
pub struct SteadyProducer<'a> {
    driver: &'a Driver,
    handle: u64,
}

impl Drop for SteadyProducer<'_> {
    fn drop(&mut self) {
        let _ = self.driver.call::<()>("stop_steady", self.handle);
    }
}

/// Dropping this leaves the transaction open, until the broker aborts it after 15 minutes.
#[derive(Debug)]
pub struct Transaction<'a> {
    driver: &'a Driver,
    id: String,
}

impl Transaction<'_> {
    pub fn produce(&self, what: Produce) -> Result<()> {
        self.driver.call("produce_in", json!({ "id": self.id, "what": what }))
    }

    /// Returns once the markers are in the logs, which is later than Kafka acknowledges a commit.
    pub fn commit(self) -> Result<()> {
        self.driver.call("end", json!({ "id": self.id, "commit": true }))
    }

    /// Returns once the markers are in the logs.
    pub fn abort(self) -> Result<()> {
        self.driver.call("end", json!({ "id": self.id, "commit": false }))
    }
}
