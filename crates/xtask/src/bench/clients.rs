//! The benchmark of the librdkafka plug-in and the Python wrappers: what they cost a client that does nothing else.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kvouch_testbed::{Cluster, Topic, plugin};

use super::load::{Load, LoadTool, RECEIPTS, progress};
use super::race::Target::AtLeast;
use super::race::{Scorecard, median};
use super::{Options, auditor, turns};
use crate::workspace;

const BACKLOG: &str = "backlog";
const PARTITIONS: usize = 8;

/// One part in this many of each run is left to its start.
const WARM_UP_SHARE: u64 = 8;

/// The records of a plain run and an audited one, so that each takes a few seconds.
const PLUGIN_RECORDS: [f64; 2] = [8e6; 2];
const PYTHON_CASES: [(&str, Role, [f64; 2]); 4] = [
    ("confluent-kafka", Role::Producer, [4e6, 8e5]),
    ("confluent-kafka", Role::Consumer, [8e6, 1.2e6]),
    ("kafka-python", Role::Producer, [5e4; 2]),
    ("kafka-python", Role::Consumer, [1.5e5; 2]),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Plugin,
    Python,
    Auditor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Producer,
    Consumer,
}

pub fn run(options: &Options, only: Option<Part>) -> Result<()> {
    ensure!(!options.keep, "this benchmark has no filled cluster to keep");
    let scaled = |records: [f64; 2]| records.map(|full| (full * options.scale).ceil() as u64);
    plugin::released()?;
    let cluster = Cluster::builder().full_speed("2g").property("log.segment.delete.delay.ms", "0").start()?;
    cluster.driver().create_topics(&[Topic::new(RECEIPTS, 1), Topic::new(BACKLOG, PARTITIONS)])?;
    let tool = LoadTool::build(&cluster)?;

    // Filling it also warms up the broker.
    let backlog = Load { topic: BACKLOG, group: None, records: scaled(PLUGIN_RECORDS)[0], audited: false };
    let filled = cluster.scratch().output(&mut tool.command(backlog)?)?;
    ensure!(filled.status.success(), "{}", String::from_utf8_lossy(&filled.stderr));
    workspace::run(&mut Command::new("sync"))?;

    let (mut rows, mut scorecard) = (Vec::new(), Scorecard::default());
    let runs = |part: Part| only.is_none_or(|only| only == part);
    if runs(Part::Plugin) {
        let library = format!("librdkafka {}", tool.librdkafka_version()?);
        for role in [Role::Consumer, Role::Producer] {
            let case = Case { cluster: &cluster, library: &library, role, records: scaled(PLUGIN_RECORDS) };
            let (row, kept) = case.measure(options.runs, |load| tool.command(load))?;
            scorecard.add(
                &format!("Throughput that the {role:?} keeps with the plug-in"),
                Some(kept),
                "%",
                AtLeast(90.0),
            );
            rows.push(row);
        }
    }
    if runs(Part::Python) {
        for (library, role, records) in PYTHON_CASES {
            let case = Case { cluster: &cluster, library, role, records: scaled(records) };
            // Their cost is far above the noise.
            rows.push(case.measure(options.runs.min(3), |load| load.in_python(&cluster, library))?.0);
        }
    }

    if !rows.is_empty() {
        println!("Records of 100 bytes a second, on {PARTITIONS} partitions; medians of the pairs:\n");
        println!("| | Without | Audited | Kept | Least to most | Added to a record |\n|---|--:|--:|--:|--:|--:|");
        println!("{}\n", rows.join("\n"));
    }
    if runs(Part::Auditor) {
        let records = (auditor::RECORDS * options.scale).ceil() as u64;
        auditor::run(&cluster, &tool, records, options.runs.min(3), &mut scorecard)?;
    }
    if only != Some(Part::Python) {
        scorecard.print();
    }
    Ok(())
}

struct Case<'a> {
    cluster: &'a Cluster,
    library: &'a str,
    role: Role,
    records: [u64; 2],
}

impl Case<'_> {
    /// Its row of the table, and the percentage that is kept.
    fn measure(&self, runs: u32, start: impl Fn(Load<'_>) -> Result<Command>) -> Result<(String, f64)> {
        let pairs = (1..=runs).map(|round| self.pair(round, &start)).collect::<Result<Vec<_>>>()?;
        let middle = |of: fn(&[f64; 2]) -> f64| median(pairs.iter().map(of)).context("no run was timed");
        let share: fn(&[f64; 2]) -> f64 = |[plain, audited]| 100.0 * audited / plain;
        let (plain, audited, kept) = (middle(|pair| pair[0])?, middle(|pair| pair[1])?, middle(share)?);
        let micros = middle(|[plain, audited]| 1e6 / audited - 1e6 / plain)?;
        let shares = || pairs.iter().map(share);
        let spread = format!("{:.1} to {:.1}%", shares().fold(f64::INFINITY, f64::min), shares().fold(0.0, f64::max));
        let name = format!("{} {:?}", self.library, self.role);
        Ok((format!("| {name} | {plain:.0} | {audited:.0} | {kept:.1}% | {spread} | {micros:.2} µs |"), kept))
    }

    /// The records a second of a plain run and an audited one that take turns. Which goes first alternates.
    fn pair(&self, round: u32, start: impl Fn(Load<'_>) -> Result<Command>) -> Result<[f64; 2]> {
        let (kafka, is_producer) = (self.cluster.driver(), self.role == Role::Producer);
        let receipts = || anyhow::Ok(kafka.offsets(RECEIPTS)?[0].high_watermark);
        // The number of receipts differs for each pair.
        let before = receipts()?;
        let names = [0, 1].map(|side| format!("run-{before}-{side}"));
        let command = |side: usize| {
            let (topic, group) = if is_producer { (&*names[side], None) } else { (BACKLOG, Some(&*names[side])) };
            if is_producer {
                kafka.create_topic(Topic::new(topic, PARTITIONS))?;
            }
            start(Load { topic, group, records: self.records[side], audited: side == 1 })
        };
        let first = round as usize % 2;
        let commands = [command(first)?, command(1 - first)?];
        let rates = turns::rates(self.cluster.scratch(), commands, self.records[1] / WARM_UP_SHARE, progress)?;
        ensure!(receipts()? >= before + 2, "the audited run sent no hello and goodbye");
        names.iter().filter(|_| is_producer).try_for_each(|name| kafka.delete_topic(name))?;
        let [plain, audited] = [rates[first], rates[1 - first]];
        eprintln!("{} {:?}, pair {round}: {audited:.0} of {plain:.0}", self.library, self.role);
        Ok([plain, audited])
    }
}
