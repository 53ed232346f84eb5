//! The benchmark of `kvouch replicas`: its sweep against that of `kvouch lag`.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::fixture::Fixture;
use super::measure::measure;
use super::race::Target::AtMost;
use super::race::{self, Contender, Scorecard};
use super::{Options, lag};
use crate::workspace::build_kvouch;

pub fn run(options: &Options) -> Result<()> {
    let (kvouch, fixture) = (build_kvouch("release")?, Fixture::start(options.scale)?);
    let mut command = Command::new(&kvouch);
    command.args(["replicas", "-b", &fixture.cluster.bootstrap(), "-o", "json", "--topic", "topic-*"]);
    let replicas = Contender::new("`kvouch replicas`", || {
        let (cost, output) = measure(fixture.cluster.scratch(), &command)?;
        let log_end = |line| Ok(serde_json::from_str::<Value>(line)?["replicas"][0]["log_end"].as_u64().unwrap_or(0));
        let records = output.lines().map(log_end).sum::<Result<u64>>()?;
        ensure!(records == fixture.records(), "the logs hold {}, but it reported {records}", fixture.records());
        Ok(cost)
    });
    let mut contenders = lag::sweeps(&kvouch, &fixture);
    contenders.push(replicas);
    let standings = race::run(contenders, options.runs)?;
    println!("{fixture}:\n");
    race::print(&standings);
    println!();

    // Against the cheaper of lag's two sweeps.
    let (lag, replicas) = (standings[0].cost, standings[2].cost);
    let cpu = replicas.cpu_seconds.zip(lag.cpu_seconds).map(|(replicas, lag)| replicas / lag);
    let mut scorecard = Scorecard::default();
    scorecard.add("Time against `lag --metadata-only`", Some(replicas.seconds / lag.seconds), "×", AtMost(2.0));
    scorecard.add("CPU against `lag --metadata-only`", cpu, "×", AtMost(2.0));
    scorecard.print();
    Ok(())
}
