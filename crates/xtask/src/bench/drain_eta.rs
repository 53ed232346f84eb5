//! How near the drain ETA comes to the moment at which a steady consumer really finishes.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kvouch_testbed::{Cluster, Consume, Produce, Topic, wait_until};
use serde_json::Value;

use super::race::{Scorecard, Target};

const PARTITIONS: usize = 4;
const RECORDS: u32 = 60_000;
const PER_SECOND: f64 = 1_000.0;
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(kvouch: &Path, scorecard: &mut Scorecard) -> Result<()> {
    eprintln!("Draining {RECORDS} records at {PER_SECOND} a second");
    let cluster = Cluster::builder().start()?;
    let kafka = cluster.driver();
    kafka.create_topic(Topic::new("backlog", PARTITIONS))?;
    kafka.produce(Produce::to("backlog").count(RECORDS.into()))?;
    let _consumer =
        kafka.consume(Consume::new("steady", "backlog").rate(PER_SECOND).commit_interval(COMMIT_INTERVAL))?;
    wait_until("the consumer is at work", || Ok(kafka.committed("steady")? > 0))?;

    let args = ["lag", "-b", &cluster.bootstrap(), "--sla", "1h", "--sample", "20s", "-o", "json"];
    let output = cluster.scratch().output(Command::new(kvouch).args(args))?;
    wait_until("the backlog is done", || Ok(kafka.committed("steady")? == i64::from(RECORDS)))?;
    let finished = Timestamp::now();

    let lag = (serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>())
        .find_map(|object| object.ok().filter(|object| object["type"] == "lag"))
        .with_context(|| format!("kvouch printed no lag: {}", String::from_utf8_lossy(&output.stderr)))?;
    let forecast = lag["drain_eta_seconds"].as_f64().with_context(|| format!("kvouch gave no ETA: {lag}"))?;
    let observed: Timestamp = lag["observed_at"].as_str().context("no observed_at")?.parse()?;
    let real = finished.duration_since(observed).as_secs_f64();

    println!(
        "One consumer drains {RECORDS} records from {PARTITIONS} partitions at {PER_SECOND} a second, and commits every \
         {COMMIT_INTERVAL:?}. After `--sample 20s` the drain ETA was {forecast:.1} s; it finished in {real:.1} s.\n"
    );
    scorecard.add("Error of the drain ETA", Some((forecast - real).abs() / real * 100.0), "%", Target::AtMost(15.0));
    Ok(())
}
