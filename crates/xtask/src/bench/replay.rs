//! The benchmark of a replay: the whole command, with its preflight, against kcat piped into kcat.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::Args;
use kvouch_testbed::prerequisites::KCAT;
use kvouch_testbed::{Cluster, Produce, Topic};
use serde_json::{Value, json};

use super::Options;
use super::measure::{Cost, measure};
use super::race::Target::AtLeast;
use super::race::{self, Contender, Scorecard};
use crate::workspace;

const RUN: &str = "bench";
const RECORDS: f64 = 1_000_000.0;
const VALUE_BYTES: usize = 100;
const PARTITIONS: [u64; 2] = [1, 12];
/// By default librdkafka stops fetching for a second whenever its queue is full, and finds the end half a second late.
const KCAT_READS: &str =
    "-X queued.min.messages=10000000 -X queued.max.messages.kbytes=2097151 -X fetch.wait.max.ms=10";
/// The promises that a replay makes, batches as large as its own, and a queue that never holds the pipe up.
const KCAT_WRITES: &str = "-X acks=all -X enable.idempotence=true \
                           -X linger.ms=20 -X batch.size=1000000 -X queue.buffering.max.messages=1000000";

#[derive(Debug, Args)]
pub struct Setup {
    /// Build nothing: take `kvouch` from this folder, such as target/release
    #[arg(long, value_name = "FOLDER")]
    built: Option<PathBuf>,
}

pub fn run(options: &Options, setup: &Setup) -> Result<()> {
    let records = (RECORDS * options.scale).ceil() as u64;
    ensure!(PARTITIONS.iter().all(|partitions| records >= *partitions), "it needs a record for each partition");
    let kvouch = match &setup.built {
        Some(folder) => folder.join("kvouch"),
        None => workspace::build_kvouch("release")?,
    };
    eprintln!("Starting Kafka, and filling each of its sources with {records} records");
    // A round's target would otherwise stay on the disk for a minute.
    let cluster = Cluster::builder().full_speed("1g").property("log.segment.delete.delay.ms", "0").start()?;
    let sources = PARTITIONS.map(|partitions| Source { cluster: &cluster, partitions, records });
    sources.iter().try_for_each(Source::fill)?;
    if options.keep {
        println!("{}", cluster.bootstrap());
        crate::hold_until_interrupted();
    }
    let has_kcat = (KCAT.present)();
    if !has_kcat {
        println!("**kcat is left out:** it is not on the PATH.\n");
    }

    let mut scorecard = Scorecard::default();
    for source in &sources {
        let mut contenders = vec![Contender::new("kvouch recovery replay --execute", || source.replay(&kvouch))];
        contenders.extend(has_kcat.then(|| Contender::new("kcat piped into kcat", || source.pipe())));
        let standings = race::run(contenders, options.runs)?;
        let shape = format!("{} partition{}", source.partitions, if source.partitions == 1 { "" } else { "s" });
        println!("{records} keyed records of {VALUE_BYTES} B on {shape}; medians of {} runs:\n", options.runs);
        race::print(&standings);
        println!();
        let speed = standings.get(1).map(|kcat| kcat.cost.seconds / standings[0].cost.seconds);
        scorecard.add(&format!("Speed against kcat, on {shape}"), speed, "x", AtLeast(1.0));
    }
    println!(
        "`plan` and `start` are not timed. kcat's CPU is that of both processes, and its memory that of the larger.\n"
    );
    scorecard.print();
    Ok(())
}

struct Source<'a> {
    cluster: &'a Cluster,
    partitions: u64,
    records: u64,
}

impl Source<'_> {
    fn topic(&self) -> String {
        format!("source-{}", self.partitions)
    }

    fn target(&self) -> String {
        format!("target-{}", self.partitions)
    }

    fn fill(&self) -> Result<()> {
        let driver = self.cluster.driver();
        driver.create_topic(Topic::new(&self.topic(), self.partitions as usize))?;
        driver.produce(Produce::to(&self.topic()).count(self.records).size(VALUE_BYTES).keys(self.records))
    }

    fn contract(&self) -> Value {
        let last = |partition| (self.records - 1 - partition) / self.partitions;
        let range = |partition| json!({ "partition": partition, "from": 0, "to": last(partition) });
        json!({ "recovery_run": {
            "id": RUN, "reason": "benchmark", "owner": "on-call", "run_type": "repair",
            "source": { "topic": self.topic(), "offsets": (0..self.partitions).map(range).collect::<Vec<_>>() },
            "expectations": { "expected_record_count": self.records },
            "reconciliation": { "source_of_truth": "the source" },
            "replay": { "to": { "topic": self.target() } },
        } })
    }

    /// Of a run that has just been started, in a new store.
    fn replay(&self, kvouch: &Path) -> Result<Cost> {
        let scratch = self.cluster.scratch();
        let round = scratch.path().join("round");
        let recovery = || {
            let mut command = Command::new(kvouch);
            command.args(["-b", &self.cluster.bootstrap(), "recovery", "--store"]).arg(round.join("kvouch.db"));
            command
        };
        fs::create_dir(&round)?;
        fs::write(round.join("contract.yaml"), self.contract().to_string())?;
        let cost = self.on_new_target(|| {
            for step in ["plan", "start"] {
                measure(scratch, recovery().arg(step).arg(round.join("contract.yaml")))?;
            }
            self.time(recovery().args(["replay", RUN, "--execute"]))
        })?;
        fs::remove_dir_all(&round)?;
        Ok(cost)
    }

    /// No key has a colon, and no value a line's end.
    fn pipe(&self) -> Result<Cost> {
        let (kcat, from, to) = (format!("kcat -q -b {} -K :", self.cluster.bootstrap()), self.topic(), self.target());
        let pipeline = format!("{kcat} -C -t {from} -o beginning -e {KCAT_READS} | {kcat} -P -t {to} {KCAT_WRITES}");
        self.on_new_target(|| self.time(Command::new("sh").args(["-c", &pipeline])))
    }

    /// Fails unless `copy` leaves as many records in the target as the source has.
    fn on_new_target(&self, copy: impl FnOnce() -> Result<Cost>) -> Result<Cost> {
        let (driver, target) = (self.cluster.driver(), self.target());
        // Without transactions, each offset is a record.
        let count = || anyhow::Ok(driver.offsets(&target)?.iter().map(|log| log.high_watermark).sum::<i64>());
        driver.create_topic(Topic::new(&target, self.partitions as usize))?;
        ensure!(count()? == 0, "{target} is not empty");
        let (cost, copied) = (copy()?, count()?);
        ensure!(u64::try_from(copied) == Ok(self.records), "{target} has {copied} records, not {}", self.records);
        driver.delete_topic(&target).map(|()| cost)
    }

    /// Without `sync`, the kernel would write one contender's files out during the other's turn.
    fn time(&self, command: &Command) -> Result<Cost> {
        workspace::run(&mut Command::new("sync"))?;
        Ok(measure(self.cluster.scratch(), command)?.0)
    }
}
