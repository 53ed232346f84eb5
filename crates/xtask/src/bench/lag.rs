//! The benchmark of `kvouch lag`: a sweep against its peers, and with ten times the commits.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kvouch_testbed::jars;
use serde_json::Value;

use super::fixture::Fixture;
use super::kminion::KMinion;
use super::measure::measure;
use super::race::Target::{AtLeast, AtMost};
use super::race::{self, Contender, Scorecard, Standing};
use super::{Options, drain_eta};
use crate::workspace::build_kvouch;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// Against KMinion and ConsumerGroupCommand
    Peers,
    /// With ten times the commits
    Scaling,
    /// The drain ETA against the real finish
    Eta,
}

pub fn run(options: &Options, only: Option<Part>) -> Result<()> {
    let wanted = |part| only.is_none_or(|only| only == part);
    let kvouch = build_kvouch("release")?;
    let mut scorecard = Scorecard::default();
    if wanted(Part::Peers) || wanted(Part::Scaling) {
        let mut fixture = Fixture::start(options.scale)?;
        println!(
            "Kafka {} on the same machine, which has {} cores. Times are medians of {} runs, taken in turns.\n",
            fixture.cluster.version(),
            std::thread::available_parallelism()?,
            options.runs
        );
        if wanted(Part::Peers) {
            against_peers(&kvouch, &fixture, options.runs, &mut scorecard)?;
        }
        if wanted(Part::Scaling) {
            scaling(&kvouch, &mut fixture, options.runs, &mut scorecard)?;
        }
    }
    if wanted(Part::Eta) {
        drain_eta::run(&kvouch, &mut scorecard)?;
    }
    scorecard.print();
    Ok(())
}

fn against_peers(kvouch: &Path, fixture: &Fixture, runs: u32, scorecard: &mut Scorecard) -> Result<()> {
    let mut contenders = sweeps(kvouch, fixture);
    contenders.push(consumer_group_command(fixture)?);
    contenders.extend(KMinion::start(&fixture.cluster)?.map(|kminion| scrape(kminion, fixture)));
    let standings = report(fixture, contenders, runs)?;

    let (offsets, ages, tool, kminion) = (&standings[0], &standings[1], standings.get(2), standings.get(3));
    let speed = |ours: &Standing, peer: Option<&Standing>| peer.map(|peer| peer.cost.seconds / ours.cost.seconds);
    scorecard.add("Speed of `--metadata-only` against KMinion", speed(offsets, kminion), "×", AtLeast(5.0));
    scorecard.add("Speed of `--metadata-only` against ConsumerGroupCommand", speed(offsets, tool), "×", AtLeast(50.0));
    scorecard.add("Speed with ages against KMinion", speed(ages, kminion), "×", AtLeast(1.5));
    for ours in [offsets, ages] {
        scorecard.add(&format!("Peak memory of {}", ours.name), ours.cost.peak_mib, " MiB", AtMost(48.0));
    }
    Ok(())
}

fn scaling(kvouch: &Path, fixture: &mut Fixture, runs: u32, scorecard: &mut Scorecard) -> Result<()> {
    // Measured afresh, so that both sizes run with no peer in between.
    let small = report(fixture, sweeps(kvouch, fixture), runs)?;
    fixture.grow_to(fixture.groups() * 10)?;
    let large = report(fixture, sweeps(kvouch, fixture), runs)?;
    for (small, large) in small.iter().zip(&large) {
        let time = large.cost.seconds / small.cost.seconds;
        let memory = large.cost.peak_mib.zip(small.cost.peak_mib).map(|(large, small)| large / small);
        scorecard.add(&format!("Ten times the commits: time of {}", small.name), Some(time), "×", AtMost(12.0));
        scorecard.add(&format!("Ten times the commits: memory of {}", small.name), memory, "×", AtMost(12.0));
    }
    Ok(())
}

fn report(fixture: &Fixture, contenders: Vec<Contender<'_>>, runs: u32) -> Result<Vec<Standing>> {
    let standings = race::run(contenders, runs)?;
    println!("{fixture}:\n");
    race::print(&standings);
    println!();
    Ok(standings)
}

/// kvouch without ages, then with them.
pub fn sweeps<'a>(kvouch: &Path, fixture: &'a Fixture) -> Vec<Contender<'a>> {
    let sweep = |name, reads_records: bool| {
        let mut command = Command::new(kvouch);
        command.args(["lag", "-b", &fixture.cluster.bootstrap(), "-o", "json"]);
        command.args((!reads_records).then_some("--metadata-only"));
        Contender::new(name, move || {
            let (cost, output) = measure(fixture.cluster.scratch(), &command)?;
            check_complete(fixture, lags_in_json(&output, reads_records)?)?;
            Ok(cost)
        })
    };
    vec![sweep("`kvouch lag --metadata-only`", false), sweep("`kvouch lag`", true)]
}

fn lags_in_json(output: &str, reads_records: bool) -> Result<Vec<i64>> {
    let mut lags = Vec::new();
    for line in output.lines() {
        let object: Value = serde_json::from_str(line)?;
        if object["type"] != "lag" {
            continue;
        }
        let (group, source) = (&object["group_id"], &object["age_source"]);
        ensure!((source == "record") == reads_records, "the age of {group} has the source {source}");
        for partition in object["partitions"].as_array().context("a lag object has no partitions")? {
            lags.push(partition["offset_lag"].as_i64().with_context(|| format!("{group} has an unknown lag"))?);
        }
    }
    Ok(lags)
}

fn consumer_group_command(fixture: &Fixture) -> Result<Contender<'_>> {
    // The flags that `kafka-consumer-groups.sh` passes, rather than the testbed's own, which would slow it down.
    let mut command = Command::new("java");
    command.args(["-Xmx256M", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"]);
    command.arg("-cp").arg(jars::kafka(jars::DEFAULT_KAFKA)?);
    command.arg("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand");
    command.args(["--bootstrap-server", &fixture.cluster.bootstrap(), "--describe", "--all-groups"]);
    command.args(["--timeout", "120000"]);
    Ok(Contender::new("ConsumerGroupCommand `--describe --all-groups`", move || {
        let (cost, table) = measure(fixture.cluster.scratch(), &command)?;
        let lag_column = table.lines().filter_map(|row| row.split_whitespace().nth(5)?.parse().ok());
        check_complete(fixture, lag_column.collect())?;
        Ok(cost)
    }))
}

pub fn scrape(kminion: KMinion, fixture: &Fixture) -> Contender<'_> {
    Contender::new("KMinion, one scrape", move || {
        let (cost, metrics) = kminion.scrape()?;
        let series =
            metrics.lines().filter(|line| line.starts_with("kminion_kafka_consumer_group_topic_partition_lag{"));
        check_complete(fixture, series.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).collect())?;
        Ok(cost)
    })
}

/// A quick answer counts only if it is the whole answer.
pub fn check_complete(fixture: &Fixture, lags: Vec<i64>) -> Result<()> {
    let (reported, expected) = ((lags.len(), lags.iter().sum::<i64>()), (fixture.commits(), fixture.total_lag()));
    ensure!(reported == expected, "the commits and their total lag are {expected:?}, but it reported {reported:?}");
    Ok(())
}
