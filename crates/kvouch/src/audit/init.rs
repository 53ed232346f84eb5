//! `kvouch audit init`.

use std::io::Write;
use std::time::Duration;

use clap::Args;
use kvouch_core::span::parse_positive_duration;
use kvouch_core::{Text, words};
use kvouch_kafka::{Cluster, ErrorKind, NewTopic};
use schemars::JsonSchema;
use serde::Serialize;

use crate::console::{Console, Format};
use crate::display::printable;
use crate::exit::{Exit, Failure};
use crate::flags::connect::Target;

const USUAL_REPLICAS: usize = 3;

#[derive(Debug, Args)]
pub struct InitArgs {
    /// Create the topic. Without this, only the plan is shown
    #[arg(long)]
    execute: bool,
    /// Each client writes to one of them
    #[arg(long, value_name = "COUNT", default_value_t = 6, value_parser = clap::value_parser!(i32).range(1..=10_000))]
    partitions: i32,
    /// [default: 3, or the number of brokers if that is less]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// How long receipts are kept. Keep them for longer than the topics that you audit
    #[arg(long, value_name = "DURATION", default_value = "14d", value_parser = parse_positive_duration)]
    retention: Duration,
}

/// The topic that clients send their receipts to.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ReceiptsTopic")]
pub struct InitJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    topic: &'a str,
    /// planned, created or exists.
    status: &'static str,
    /// How many it has.
    partitions: usize,
    /// How many replicas each has.
    replication_factor: usize,
    /// Null for a topic that was there before.
    retention_seconds: Option<u64>,
}

impl InitArgs {
    pub async fn run(self, target: Target, name: Text, console: &mut Console) -> Result<Exit, Failure> {
        let cluster = Cluster::new(target.settings);
        let topology = cluster.topology(Some(std::slice::from_ref(&name))).await?;
        let replication_factor = self.replication_factor.unwrap_or(topology.brokers.len().min(USUAL_REPLICAS) as i16);
        let mut shown = InitJson {
            r#type: "receipts_topic",
            cluster: &target.name,
            topic: &name,
            status: "planned",
            partitions: self.partitions as usize,
            replication_factor: replication_factor as usize,
            retention_seconds: Some(self.retention.as_secs()),
        };
        match topology.whole_topic(&name) {
            Ok(topic) => {
                let (partitions, replication_factor) = (topic.partitions.len(), topology.partitions[0].replicas.len());
                show(
                    console,
                    &InitJson { status: "exists", partitions, replication_factor, retention_seconds: None, ..shown },
                )?;
                if cluster.storage(&name).await.is_ok_and(|storage| storage.retention.compacted) {
                    return Err(Failure::bad_input(format!(
                        "{name} is compacted, which would remove all but each client's last receipt"
                    ))
                    .hint("set its cleanup.policy to delete"));
                }
                return Ok(Exit::Holds);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
        show(console, &shown)?;
        if !self.execute {
            console.warn("nothing was created: add --execute");
            return Ok(Exit::Holds);
        }
        // With the broker's timestamps, a client whose clock is wrong can't have its receipts refused or deleted early.
        let configs = vec![
            ("cleanup.policy", "delete".into()),
            ("message.timestamp.type", "LogAppendTime".into()),
            ("retention.ms", self.retention.as_millis().to_string()),
        ];
        let topic = NewTopic { name: name.clone(), partitions: self.partitions, replication_factor, configs };
        shown.status = if cluster.create_topic(&topic).await? { "created" } else { "exists" };
        show(console, &shown).map(|()| Exit::Holds)
    }
}

fn show(console: &mut Console, topic: &InitJson<'_>) -> Result<(), Failure> {
    let (name, cluster) = (topic.topic, printable(topic.cluster));
    let shape = format!(
        "{} and {} of each",
        words::counted(topic.partitions as u64, "partition"),
        words::counted(topic.replication_factor as u64, "replica")
    );
    let line = match (topic.status, topic.retention_seconds) {
        _ if console.format == Format::Json => return console.json_lines([topic]),
        ("planned", Some(seconds)) => format!(
            "Plan: create {name} on cluster {cluster}, with {shape}, kept for {}.",
            words::duration(seconds as f64)
        ),
        ("created", _) => format!("Created {name}."),
        _ => format!("{name} exists already, and is left as it is."),
    };
    console.write(|out| writeln!(out, "{line}"))
}
