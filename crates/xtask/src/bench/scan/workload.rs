//! What is scanned: a topic and its copy, each with half of the records.

use std::fmt;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use kvouch_testbed::{Cluster, Events, Topic};

use super::side_by_side;
use super::wire::{Connection, Cursor};
use crate::workspace;

pub const PARTITIONS: usize = 8;
const HOUR_MS: i64 = 3_600_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// 20 million records of 100 bytes
    Plain,
    /// The same, in lz4
    Lz4,
    /// The same, in zstd
    Zstd,
    /// Like plain, with three headers on each record
    Headers,
    /// 2 million records of 1 KiB
    Large,
    /// 200 million records of 100 bytes in zstd, for kvouch alone
    Tenfold,
    /// Like lz4, but the copy has LogAppendTime and 5 partitions; for kvouch alone
    Reshaped,
}

struct Shape {
    /// Of both topics together.
    records_an_hour: f64,
    hours: i64,
    value_bytes: usize,
    has_headers: bool,
    compression: &'static str,
    copy_partitions: usize,
    copy_timestamps: &'static str,
}

impl Workload {
    pub fn has_peers(self) -> bool {
        !matches!(self, Self::Tenfold | Self::Reshaped)
    }

    fn shape(self) -> Shape {
        let plain = Shape {
            records_an_hour: 20e6,
            hours: 1,
            value_bytes: 100,
            has_headers: false,
            compression: "none",
            copy_partitions: PARTITIONS,
            copy_timestamps: "CreateTime",
        };
        match self {
            Self::Plain => plain,
            Self::Lz4 => Shape { compression: "lz4", ..plain },
            Self::Zstd => Shape { compression: "zstd", ..plain },
            Self::Headers => Shape { has_headers: true, ..plain },
            Self::Large => Shape { records_an_hour: 2e6, value_bytes: 1024, ..plain },
            Self::Tenfold => Shape { hours: 10, compression: "zstd", ..plain },
            Self::Reshaped => {
                Shape { compression: "lz4", copy_partitions: 5, copy_timestamps: "LogAppendTime", ..plain }
            }
        }
    }

    pub fn fill(self, cluster: &Cluster, scale: f64) -> Result<Pair> {
        let shape = self.shape();
        let count = (shape.records_an_hour * scale / 2.0).round() as u64;
        ensure!(count > 0, "at --scale {scale} there would be no record");
        let topics = ["source", "copy"].map(|side| format!("{self}-{side}"));
        let pair = Pair { workload: self, topics, records: 2 * count * shape.hours as u64 };
        eprintln!("Filling {pair}");

        let [source, copy] = &pair.topics;
        let specs = [
            Topic::new(source, PARTITIONS),
            Topic::new(copy, shape.copy_partitions).config("message.timestamp.type", shape.copy_timestamps),
        ];
        cluster.driver().create_topics(&specs.map(|topic| topic.config("retention.ms", "-1")))?;
        // The last record is an hour old, so that none is too fresh to be judged.
        let first_timestamp_ms = jiff::Timestamp::now().as_millisecond() - (shape.hours + 1) * HOUR_MS;
        side_by_side(&pair.topics, |topic| {
            cluster.driver().write_events(Events {
                topic,
                count,
                value_bytes: shape.value_bytes,
                has_headers: shape.has_headers,
                compression: shape.compression,
                lanes: PARTITIONS,
                first_timestamp_ms,
                span_ms: HOUR_MS,
            })?;
            repeat_hourly(cluster, topic, shape.hours)
        })?;
        // Otherwise the kernel would write the logs out during the first runs.
        workspace::run(&mut Command::new("sync"))?;
        Ok(pair)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Appends the first hour's batches again for each later hour, which is far quicker than the producer.
fn repeat_hourly(cluster: &Cluster, topic: &str, hours: i64) -> Result<()> {
    let (mut reader, mut writer) = (Connection::open(&cluster.bootstrap())?, Connection::open(&cluster.bootstrap())?);
    for (partition, offsets) in (0..).zip(cluster.driver().offsets(topic)?) {
        let (start, end) = (Cursor { topic, partition, offset: 0 }, offsets.high_watermark);
        for hour in 1..hours {
            let mut cursor = start;
            while cursor.offset < end {
                reader.send_fetch(&cursor)?;
                reader.receive_fetch(&mut cursor, |batch| {
                    if batch.next_offset() <= end {
                        writer.produce(&start, batch.delayed(hour * HOUR_MS))?;
                    }
                    Ok(())
                })?;
            }
        }
    }
    Ok(())
}

/// A workload's topics, filled.
pub struct Pair {
    pub workload: Workload,
    /// The source, then the copy.
    pub topics: [String; 2],
    /// Of both together.
    pub records: u64,
}

impl Pair {
    /// A quick answer counts only if it is the whole answer.
    pub fn check_complete(&self, counted: u64) -> Result<()> {
        ensure!(counted == self.records, "there are {} records, but it counted {counted}", self.records);
        Ok(())
    }

    pub fn delete(self, cluster: &Cluster) -> Result<()> {
        self.topics.iter().try_for_each(|topic| cluster.driver().delete_topic(topic))
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shape { value_bytes, compression, .. } = self.workload.shape();
        write!(f, "`{}`: {} records of {value_bytes} bytes, compression {compression}", self.workload, self.records)
    }
}
