//! The benchmark of the continuous audit: its CPU against that of the fastest producer, whose every record it reads.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::{Cluster, Topic, wait_until};
use serde_json::{Value, json};

use super::load::{Load, LoadTool};
use super::measure::{disk_reads_mib_of, measure, peak_mib_of};
use super::race::Target::AtMost;
use super::race::{Scorecard, median};
use super::server::Server;
use crate::workspace::build_kvouch;

pub const RECORDS: f64 = 60e6;
const PARTITIONS: usize = 8;

pub fn run(cluster: &Cluster, tool: &LoadTool, records: u64, runs: u32, scorecard: &mut Scorecard) -> Result<()> {
    let kvouch = build_kvouch("release")?;
    println!("{records} records of 100 bytes on {PARTITIONS} partitions, audited as they are written:\n");
    println!(
        "| Records a second | Producer's CPU | Server's CPU | Audited this long after the last | Peak memory | The broker's reads from disk |"
    );
    println!("|--:|--:|--:|--:|--:|--:|");
    let shares = (0..runs).map(|run| share_of_cpu(&kvouch, cluster, tool, &format!("audited-{run}"), records));
    let share = median(shares.collect::<Result<Vec<_>>>()?.into_iter());
    println!();
    scorecard.add("CPU of the auditing server, against the producer's", share, "%", AtMost(25.0));
    Ok(())
}

/// The server's CPU counts from its start until it has vouched for every record.
fn share_of_cpu(kvouch: &Path, cluster: &Cluster, tool: &LoadTool, topic: &str, records: u64) -> Result<f64> {
    cluster.driver().create_topic(Topic::new(topic, PARTITIONS))?;
    let config = cluster.scratch().path().join("auditor.yaml");
    fs::write(&config, json!({ "audits": [{ "topic": topic }] }).to_string())?;
    let flags = ["-b", &cluster.bootstrap(), "--config", &config.to_string_lossy(), "--poll-interval", "5s"];
    let server = Server::start(kvouch, &flags)?;
    let disk_reads = || disk_reads_mib_of(cluster.node(1).process_id()?).context("no reads were measured");
    let read_before = disk_reads()?;

    let (producer, _) =
        measure(cluster.scratch(), &tool.command(Load { topic, group: None, records, audited: true })?)?;
    let (ended, mut audit) = (Instant::now(), Value::Null);
    wait_until("every record is audited", || {
        audit = serde_json::from_slice::<Value>(&server.get("/api/v1/audits")?)?["items"][0].take();
        Ok(audit["logged"] == records && audit["produced"] == records)
    })?;
    let (behind, cpu) = (ended.elapsed().as_secs_f64(), server.cpu()?);
    ensure!(audit["verdict"] == "delivered", "{audit}");

    let producer_cpu = producer.cpu_seconds.context("no CPU time was measured")?;
    let peak = peak_mib_of(server.process.id()).context("no memory was measured")?;
    let (rate, read) = (records as f64 / producer.seconds, disk_reads()? - read_before);
    println!("| {rate:.0} | {producer_cpu:.1} s | {cpu:.1} s | {behind:.0} s | {peak:.0} MiB | {read:.0} MiB |");
    drop(server);
    cluster.driver().delete_topic(topic)?;
    Ok(100.0 * cpu / producer_cpu)
}
