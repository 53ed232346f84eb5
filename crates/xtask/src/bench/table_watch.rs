//! The benchmark of a check that `serve` runs: its CPU under steady writes, and how soon it finds a wrong row.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kvouch_testbed::prerequisites::KCAT;
use kvouch_testbed::{Cluster, Postgres, Topic};
use serde_json::{Value, json};

use super::Options;
use super::measure::{cpu_seconds_of, peak_mib_of};
use super::race::Target::AtMost;
use super::race::{Scorecard, median};
use super::reconcile::LINES;
use super::server::Server;
use crate::workspace::build_kvouch;

const RECORDS_A_SECOND: f64 = 5000.0;
const PARTITIONS: usize = 8;
/// The server's default.
const POLL_SECONDS: u32 = 15;
/// The CPU is measured over so many poll intervals.
const POLLS: u32 = 4;

/// Writes a second's records, their rows and the group's commit at once, as a producer and its consumer would.
struct Writer<'a> {
    cluster: &'a Cluster,
    postgres: &'a Postgres,
    /// Of the topic and of the table.
    name: String,
    each_second: u64,
    written: u64,
    began: Instant,
}

impl Writer<'_> {
    fn write_second(&mut self, loses_a_row: bool) -> Result<()> {
        let (name, first, last) = (&self.name, self.written + 1, self.written + self.each_second);
        let rows = format!(
            "SELECT n AS id, 'customer-' || n % 99991 AS customer, (n % 1000000 / 100.0)::numeric(12, 2) AS amount, 'EUR' AS currency, \
             'open' AS status, timestamptz '2026-01-01Z' + n * interval '1.001 s' AS issued_at FROM generate_series({first}, {last}) AS n"
        );
        let kcat = format!("kcat -P -b {} -z lz4 -K @ -t {name}", self.cluster.bootstrap());
        self.postgres.sql(&format!(
            r"\copy (SELECT id || '@' || to_json(own) FROM ({rows}) AS own) TO PROGRAM '{kcat}' {LINES}"
        ))?;
        self.postgres.sql(&format!("INSERT INTO {name} {rows} OFFSET {}", u8::from(loses_a_row)))?;
        let ends = self.cluster.driver().offsets(name)?.into_iter().map(|log| log.high_watermark);
        self.cluster.driver().commit("billing", name, &Vec::from_iter((0..).zip(ends)))?;
        self.written = last;
        std::thread::sleep(Duration::from_secs(last / self.each_second).saturating_sub(self.began.elapsed()));
        Ok(())
    }
}

pub fn run(options: &Options, built: Option<PathBuf>) -> Result<()> {
    KCAT.ensure()?;
    let kvouch = built.map_or_else(|| build_kvouch("release"), |folder| Ok(folder.canonicalize()?.join("kvouch")))?;
    let (cluster, postgres) = (Cluster::builder().start()?, Postgres::start()?);
    println!(
        "| Records a second | Server's CPU, of a core | Against the broker's | Peak memory | A lost row is found after |"
    );
    println!("|--:|--:|--:|--:|--:|");
    let once = |run: u32| {
        let (name, each_second) = (format!("invoices_{run}"), ((RECORDS_A_SECOND * options.scale) as u64).max(2));
        let writer =
            Writer { cluster: &cluster, postgres: &postgres, name, each_second, written: 0, began: Instant::now() };
        // Each run loses its row at another moment of the interval.
        watch(&kvouch, writer, POLL_SECONDS * run / options.runs)
    };
    let results = (0..options.runs).map(once).collect::<Result<Vec<_>>>()?;
    println!();
    let mut scorecard = Scorecard::default();
    scorecard.add("CPU of the server, of a core", median(results.iter().map(|(share, _)| *share)), "%", AtMost(25.0));
    let slowest = results.iter().map(|(_, seconds)| seconds / f64::from(POLL_SECONDS)).reduce(f64::max);
    scorecard.add("The longest time to find a lost row", slowest, " intervals", AtMost(2.0));
    scorecard.print();
    Ok(())
}

/// Returns the server's share of a core, and the seconds from the commit of a lost row to the verdict.
fn watch(kvouch: &Path, mut writer: Writer<'_>, delay_seconds: u32) -> Result<(f64, f64)> {
    let (cluster, postgres, name) = (writer.cluster, writer.postgres, writer.name.clone());
    cluster.driver().create_topic(Topic::new(&name, PARTITIONS))?;
    postgres.sql(&format!(
        "CREATE TABLE {name} (id bigint PRIMARY KEY, customer text, amount numeric(12, 2), currency text, status text, issued_at timestamptz)"
    ))?;
    writer.write_second(false)?;
    let (config, check) = (
        cluster.scratch().path().join("tables.yaml"),
        json!({ "topic": name, "group": "billing", "database": "shop", "table": name }),
    );
    fs::write(&config, json!({ "databases": { "shop": postgres.url() }, "checks": { "own": check } }).to_string())?;
    let server = Server::start(kvouch, &["-b", &cluster.bootstrap(), "--config", &config.to_string_lossy()])?;
    let table = || anyhow::Ok(serde_json::from_slice::<Value>(&server.get("/api/v1/tables")?)?["items"][0].take());
    let cpu = || {
        anyhow::Ok([server.cpu()?, cpu_seconds_of(cluster.node(1).process_id()?).context("no CPU time was measured")?])
    };

    (0..delay_seconds + 2).try_for_each(|_| writer.write_second(false))?;
    let (before, began, written_before) = (cpu()?, Instant::now(), writer.written);
    (0..POLLS * POLL_SECONDS).try_for_each(|_| writer.write_second(false))?;
    let (after, seconds, right) = (cpu()?, began.elapsed().as_secs_f64(), table()?);
    let rate = (writer.written - written_before) as f64 / seconds;
    ensure!(right["verdict"] == "equal", "{right}");

    let lost_at = Instant::now();
    writer.write_second(true)?;
    while table()?["verdict"] != "different" {
        ensure!(lost_at.elapsed().as_secs() < u64::from(POLLS * POLL_SECONDS), "the lost row was not found");
        writer.write_second(false)?;
    }
    let (found_after, [own, broker]) =
        (lost_at.elapsed().as_secs_f64(), [0, 1].map(|index| after[index] - before[index]));
    ensure!(table()?["wrong"] == json!({ "missing": 1 }), "{}", table()?);
    let (share, peak) = (100.0 * own / seconds, peak_mib_of(server.process.id()).context("no memory was measured")?);
    println!("| {rate:.0} | {share:.1}% | {:.2}x | {peak:.0} MiB | {found_after:.0} s |", own / broker);
    Ok((share, found_after))
}
