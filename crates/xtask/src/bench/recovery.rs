//! The benchmark of a recovery run: ingest against bare inserts, a verdict against a join inside PostgreSQL, and memory.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use kvouch_testbed::{Cluster, Events, Topic};
use serde_json::{Value, json};

use super::Options;
use super::measure::{Cost, measure};
use super::race::Target::{AtLeast, AtMost};
use super::race::{self, Contender, Scorecard};
use super::recovery_tables::Tables;
use crate::workspace;

const RUN: &str = "bench";
const TOPIC: &str = "movements";
const GROUP: &str = "projector";
const CHECK: &str = "stock_matches";
const PARTITIONS: u64 = 8;
const FEWEST_RECORDS: u64 = 100;
/// The testbed's events are numbered from this.
const FIRST_EVENT_ID: u64 = 1_000_000_000;
/// `ingest` commits after this much of a file, and the bare inserts after as many rows.
const BATCH_BYTES: u64 = 4 << 20;

#[derive(Debug, Args)]
pub struct Setup {
    /// In the cohort, and keys on each side of the check
    #[arg(long, default_value_t = 1_000_000)]
    records: u64,
    /// Build nothing: take `kvouch` and `examples/bare_inserts` from this folder, such as target/debug
    #[arg(long, value_name = "FOLDER")]
    built: Option<PathBuf>,
}

pub fn run(options: &Options, setup: &Setup) -> Result<()> {
    ensure!(!options.keep, "this benchmark has no filled cluster to keep");
    let records = (setup.records as f64 * options.scale).ceil() as u64;
    ensure!(records >= FEWEST_RECORDS, "it needs at least {FEWEST_RECORDS} records");
    let (kvouch, bare_inserts) = match &setup.built {
        Some(folder) => (folder.join("kvouch"), folder.join("examples/bare_inserts")),
        None => (workspace::build_kvouch("release")?, workspace::build_example("xtask", "bare_inserts")?),
    };
    eprintln!("Starting Kafka and PostgreSQL, and filling them with {records} records");
    let (cluster, tables) = (Cluster::builder().full_speed("1g").start()?, Tables::fill(records)?);
    let incident = Incident { kvouch, bare_inserts, cluster, tables, records };
    incident.prepare()?;

    // Each round is one whole run, in a new store. No target is timed on the broker, so none is spent warming it up.
    let contenders = vec![
        Contender::new("kvouch recovery plan", || incident.plan()),
        Contender::new("kvouch recovery start", || incident.start()),
        Contender::new("kvouch recovery ingest", || incident.ingest()),
        Contender::new("Bare inserts into SQLite", || incident.insert_bare()),
        Contender::new("kvouch recovery verdict", || incident.verdict()),
        Contender::new("The join inside PostgreSQL", || incident.tables.join_inside()),
    ];
    let standings = race::run_after(0, contenders, options.runs)?;
    let [plan, start, ingest, bare, verdict, join] = &standings[..] else { bail!("a contender has no standing") };

    println!("{records} records on {PARTITIONS} partitions, and as many keys; medians of {} runs:\n", options.runs);
    race::print(&standings);
    let [ingested, inserted] = [ingest, bare].map(|standing| records as f64 / standing.cost.seconds);
    println!("\nDecisions a second: {ingested:.0} ingested, {inserted:.0} inserted bare.\n");
    let mut scorecard = Scorecard::default();
    scorecard.add("Rate of ingest against bare inserts", Some(100.0 * ingested / inserted), "%", AtLeast(50.0));
    let slower = verdict.cost.seconds / join.cost.seconds;
    scorecard.add("Time of the verdict against the join inside PostgreSQL", Some(slower), "x", AtMost(3.0));
    for standing in [plan, start, ingest, verdict] {
        scorecard.add(&format!("Peak memory of {}", standing.name), standing.cost.peak_mib, " MiB", AtMost(256.0));
    }
    scorecard.print();
    Ok(())
}

struct Incident {
    kvouch: PathBuf,
    bare_inserts: PathBuf,
    cluster: Cluster,
    tables: Tables,
    records: u64,
}

impl Incident {
    fn path(&self, name: &str) -> String {
        self.cluster.scratch().path().join(name).display().to_string()
    }

    fn prepare(&self) -> Result<()> {
        self.cluster.driver().create_topic(Topic::new(TOPIC, PARTITIONS as usize))?;
        self.cluster.driver().write_events(Events {
            topic: TOPIC,
            count: self.records,
            value_bytes: 100,
            has_headers: false,
            compression: "lz4",
            lanes: PARTITIONS as usize,
            first_timestamp_ms: jiff::Timestamp::now().as_millisecond(),
            span_ms: 0,
        })?;
        fs::write(self.path("kvouch.yaml"), self.config().to_string())?;
        fs::write(self.path("contract.yaml"), self.contract().to_string())?;
        self.write_decisions()
    }

    fn config(&self) -> Value {
        json!({
            "clusters": { "main": { "bootstrap_servers": [self.cluster.bootstrap()] } },
            "topics": { TOPIC: { "event_id": "value:/id", "event_type": "value:/status", "business_key": "value:/user" } },
            "databases": { "stock": self.tables.url() },
            "checks": { CHECK: self.tables.check("stock") },
        })
    }

    fn contract(&self) -> Value {
        let range =
            |partition| json!({ "partition": partition, "from": 0, "to": (self.records - 1 - partition) / PARTITIONS });
        json!({ "recovery_run": {
            "id": RUN, "reason": "benchmark", "owner": "on-call", "run_type": "repair", "consumer_group": GROUP,
            "source": { "topic": TOPIC, "offsets": (0..PARTITIONS).map(range).collect::<Vec<_>>() },
            "expectations": { "expected_record_count": self.records },
            "reconciliation": { "source_of_truth": "ledger", "checks": [CHECK] },
        } })
    }

    fn write_decisions(&self) -> Result<()> {
        let mut file = BufWriter::new(File::create(self.path("decisions.jsonl"))?);
        // One file serves every round, and a decision from before its run would not count.
        let at = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 86_400)?.to_string();
        for index in 0..self.records {
            let (id, partition, offset) = (FIRST_EVENT_ID + index, index % PARTITIONS, index / PARTITIONS);
            writeln!(
                file,
                "{{\"recoveryRunId\":\"{RUN}\",\"eventId\":\"{id}\",\"businessKeyHash\":\"{index:08x}\",\
                 \"topic\":\"{TOPIC}\",\"partition\":{partition},\"offset\":{offset},\"eventType\":\"ok\",\
                 \"outcome\":\"APPLIED\",\"reason\":\"level_rebuilt\",\"schemaVersion\":\"v2\",\
                 \"consumerGroup\":\"{GROUP}\",\"runType\":\"repair\",\"decidedAt\":\"{at}\"}}"
            )?;
        }
        Ok(file.flush()?)
    }

    /// Otherwise the kernel would write one step's files out during the next.
    fn measure(&self, command: &Command) -> Result<(Cost, String)> {
        workspace::run(&mut Command::new("sync"))?;
        measure(self.cluster.scratch(), command)
    }

    /// Fails unless the command succeeds, and its answer has every record at the JSON pointer `count`.
    fn ask(&self, subcommand: &str, subject: &str, count: &str) -> Result<(Cost, Value)> {
        let mut command = Command::new(&self.kvouch);
        command.args(["recovery", subcommand, subject, "-o", "json", "--config", &self.path("kvouch.yaml")]);
        let (cost, printed) = self.measure(command.args(["--store", &self.path("round/kvouch.db")]))?;
        let answer: Value = serde_json::from_str(printed.lines().last().context("it printed nothing")?)?;
        ensure!(answer.pointer(count) == Some(&json!(self.records)), "{count} is not {}: {answer}", self.records);
        Ok((cost, answer))
    }

    fn plan(&self) -> Result<Cost> {
        let round = self.path("round");
        if fs::exists(&round)? {
            fs::remove_dir_all(&round)?;
        }
        fs::create_dir(round)?;
        Ok(self.ask("plan", &self.path("contract.yaml"), "/selected")?.0)
    }

    fn start(&self) -> Result<Cost> {
        Ok(self.ask("start", &self.path("contract.yaml"), "/unaccounted")?.0)
    }

    fn ingest(&self) -> Result<Cost> {
        Ok(self.ask("ingest", &self.path("decisions.jsonl"), "/accepted")?.0)
    }

    fn insert_bare(&self) -> Result<Cost> {
        let batch_rows = BATCH_BYTES * self.records / fs::metadata(self.path("decisions.jsonl"))?.len();
        let mut command = Command::new(&self.bare_inserts);
        command.args([self.path("round/kvouch.db"), self.path("round/bare.db"), batch_rows.to_string()]);
        let (_, printed) = self.measure(&command)?;
        let (inserted, seconds) = printed.trim().split_once(' ').context("it printed no result")?;
        ensure!(inserted.parse() == Ok(self.records), "it inserted {inserted} rows, not {}", self.records);
        Ok(Cost { seconds: seconds.parse()?, cpu_seconds: None, peak_mib: None })
    }

    fn verdict(&self) -> Result<Cost> {
        let (cost, verdict) = self.ask("verdict", RUN, "/outcomes/applied")?;
        self.tables.confirm(&verdict["checks"][0]).map(|()| cost)
    }
}
