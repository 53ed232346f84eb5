//! The benchmark of the Java interceptors: what they cost Kafka's own load tools, and how large their receipts are.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use kvouch_testbed::{Cluster, Topic, jars};
use serde_json::Value;

use super::race::Target::{AtLeast, AtMost};
use super::race::{Scorecard, median};
use super::{Options, turns};
use crate::{java_client, workspace};

const RECEIPTS: &str = "_kvouch-receipts";
const PARTITIONS: usize = 8;
const RECORD_BYTES: u64 = 100;
const PRODUCED: f64 = 5e6;
const CONSUMED: f64 = 24e6;
const STEADY_RATE: u64 = 10_000;
const STEADY_SECONDS: f64 = 45.0;

/// One part in this many of each run is left to the JIT, and to the start of the receipts' producer.
const WARM_UP_SHARE: u64 = 2;
/// At the usual 15 s, the JIT would first see a receipt in the timed half.
const PAIRS_INTERVAL_MILLIS: u32 = 1000;

pub fn run(options: &Options) -> Result<()> {
    ensure!(!options.keep, "this benchmark has no filled cluster to keep");
    let scaled = |full: f64| (full * options.scale).ceil() as u64;
    let class_path = std::env::join_paths([java_client::package()?.into(), jars::kafka(jars::DEFAULT_KAFKA)?])?;
    let cluster = Cluster::builder().full_speed("2g").property("log.segment.delete.delay.ms", "0").start()?;
    cluster.driver().create_topic(Topic::new(RECEIPTS, 1))?;
    let mut tools = Tools { cluster, class_path, interval_millis: None };

    let share = tools.receipts_share(scaled(STEADY_SECONDS) * STEADY_RATE)?;
    tools.interval_millis = Some(PAIRS_INTERVAL_MILLIS);

    // Filling it also warms up the broker.
    tools.create("backlog")?;
    tools.printed_by(&mut tools.producer("backlog", scaled(CONSUMED), None, false)?)?;
    workspace::run(&mut Command::new("sync"))?;
    let producer = tools.pairs(options.runs, scaled(PRODUCED), produced, |name, audited| {
        tools.create(name)?;
        tools.producer(name, scaled(PRODUCED), None, audited)
    })?;
    let consumer = tools.pairs(options.runs, scaled(CONSUMED), consumed, |name, audited| {
        tools.consumer("backlog", name, scaled(CONSUMED), audited)
    })?;

    println!(
        "Records of {RECORD_BYTES} bytes a second, on {PARTITIONS} partitions; medians of {} pairs:\n",
        options.runs
    );
    println!("| | Without | With the interceptor | Kept, least to most |\n|---|--:|--:|--:|");
    let mut scorecard = Scorecard::default();
    for (tool, pairs) in [("ProducerPerformance", producer), ("ConsumerPerformance", consumer)] {
        let rate = |side: fn(&Pair) -> f64| median(pairs.iter().map(side)).context("no run was timed");
        let kept = || pairs.iter().map(|pair| 100.0 * pair.audited / pair.plain);
        let (least, most) = (kept().fold(f64::INFINITY, f64::min), kept().fold(0.0, f64::max));
        let (plain, audited) = (rate(|pair| pair.plain)?, rate(|pair| pair.audited)?);
        println!("| {tool} | {plain:.0} | {audited:.0} | {least:.1} to {most:.1}% |");
        scorecard.add(&format!("Throughput that {tool} keeps"), median(kept()), "%", AtLeast(95.0));
    }
    println!();
    let what = format!("Receipts against the bytes audited, at {STEADY_RATE} records a second");
    scorecard.add(&what, Some(100.0 * share), "%", AtMost(0.1));
    scorecard.print();
    Ok(())
}

/// Records a second in two runs that took turns.
struct Pair {
    plain: f64,
    audited: f64,
}

struct Tools {
    cluster: Cluster,
    class_path: OsString,
    /// Between two receipts, where it is not the default.
    interval_millis: Option<u32>,
}

impl Tools {
    /// `tool` is given a name that is new each time, and whether to audit. A topic of that name is deleted afterwards.
    fn pairs(
        &self,
        runs: u32,
        records: u64,
        progress: fn(&str) -> u64,
        tool: impl Fn(&str, bool) -> Result<Command>,
    ) -> Result<Vec<Pair>> {
        let pair = |round: u32| {
            let (before, audited) = (self.receipts()?, round as usize % 2);
            let names = [0, 1].map(|side| format!("run-{round}-{side}"));
            let commands = [tool(&names[0], audited == 0)?, tool(&names[1], audited == 1)?];
            let rates = turns::rates(self.cluster.scratch(), commands, records / WARM_UP_SHARE, progress)?;
            ensure!(self.receipts()? >= before + 2, "the audited run sent no hello and goodbye");
            names.iter().for_each(|name| drop(self.cluster.driver().delete_topic(name)));
            eprintln!("Pair {round} of {runs}: {:.1}%", 100.0 * rates[audited] / rates[1 - audited]);
            Ok(Pair { audited: rates[audited], plain: rates[1 - audited] })
        };
        (1..=runs).map(pair).collect()
    }

    /// The receipts' log, with its batch headers, against the bare values. It must still be empty.
    fn receipts_share(&self, records: u64) -> Result<f64> {
        eprintln!("Auditing {records} records at {STEADY_RATE} a second");
        self.create("steady")?;
        std::thread::scope(|scope| {
            let consumer = scope.spawn(|| self.printed_by(&mut self.consumer("steady", "steady", records, true)?));
            self.printed_by(&mut self.producer("steady", records, Some(STEADY_RATE), true)?)?;
            consumer.join().map_err(|_| anyhow!("the consumer's thread panicked"))?
        })?;
        ensure!(self.receipts()? >= 4, "a client sent no hello and goodbye");
        let args = ["--bootstrap-server", &self.cluster.bootstrap(), "--describe", "--topic-list", RECEIPTS];
        let printed = self.cluster.tool("org.apache.kafka.tools.LogDirsCommand", &args)?;
        let size = printed.lines().find_map(|line| {
            serde_json::from_str::<Value>(line).ok()?["brokers"][0]["logDirs"][0]["partitions"][0]["size"].as_f64()
        });
        Ok(size.with_context(|| format!("there is no size in:\n{printed}"))? / (records * RECORD_BYTES) as f64)
    }

    fn receipts(&self) -> Result<i64> {
        Ok(self.cluster.driver().offsets(RECEIPTS)?.iter().map(|partition| partition.high_watermark).sum())
    }

    fn create(&self, topic: &str) -> Result<()> {
        self.cluster.driver().create_topic(Topic::new(topic, PARTITIONS))
    }

    fn producer(&self, topic: &str, records: u64, a_second: Option<u64>, audited: bool) -> Result<Command> {
        let mut tool = self.command("Producer", audited)?;
        tool.args(["--topic", topic, "--num-records", &records.to_string()]);

        tool.args(["--record-size", &RECORD_BYTES.to_string()]);
        tool.args(["--throughput", &a_second.map_or("-1".to_owned(), |rate| rate.to_string())]);
        Ok(tool)
    }

    fn consumer(&self, topic: &str, group: &str, records: u64, audited: bool) -> Result<Command> {
        let mut tool = self.command("Consumer", audited)?;
        tool.args(["--topic", topic, "--group", group, "--num-records", &records.to_string()]);
        tool.args(["--show-detailed-stats", "--timeout", "60000"]);
        Ok(tool)
    }

    /// `role` is `Producer` or `Consumer`.
    fn command(&self, role: &str, audited: bool) -> Result<Command> {
        let dir = self.cluster.scratch().path();
        let settings = dir.join(format!("{role}-{audited}.properties"));
        let interceptor = if audited { format!("kvouch.audit.Audit{role}Interceptor") } else { String::new() };
        let interval = self.interval_millis.map(|millis| format!("kvouch.interval.ms={millis}\n")).unwrap_or_default();
        fs::write(&settings, format!("interceptor.classes={interceptor}\n{interval}"))?;
        let mut java = Command::new("java");
        java.args(["-Xms512M", "-Xmx512M", "-XX:+UseParallelGC"]).arg(format!("-Djava.io.tmpdir={}", dir.display()));
        java.arg("-cp").arg(&self.class_path).arg(format!("org.apache.kafka.tools.{role}Performance"));
        java.args(["--bootstrap-server", &self.cluster.bootstrap(), "--command-config"]).arg(settings);
        java.args(["--reporting-interval", "20"]);
        Ok(java)
    }

    fn printed_by(&self, tool: &mut Command) -> Result<String> {
        let output = self.cluster.scratch().output(tool)?;
        let printed = String::from_utf8(output.stdout)?;
        ensure!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
        ensure!(!printed.contains("WARNING"), "the consumer did not get every record:\n{printed}");
        Ok(printed)
    }
}

/// Each line has the records of its interval. The last has them all, with percentiles.
fn produced(printed: &str) -> u64 {
    let intervals = printed.lines().filter(|line| line.ends_with("max latency."));
    intervals.filter_map(|line| line.split_once(" records sent")?.0.parse::<u64>().ok()).sum()
}

/// Each row has the records so far.
fn consumed(printed: &str) -> u64 {
    printed
        .lines()
        .rev()
        .find_map(|line| line.split(", ").nth(9).and(line.split(", ").nth(4))?.parse().ok())
        .unwrap_or(0)
}
