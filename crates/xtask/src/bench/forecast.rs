//! The benchmark of the rules: their CPU against that of a sweep, and their memory over a month.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::Scratch;
use serde_json::Value;

use super::Options;
use super::fixture::Fixture;
use super::measure::{cpu_seconds_of, measure, measure_with_input};
use super::race::Target::AtMost;
use super::race::{self, Contender, Scorecard};
use super::recording::{self, GROUPS, PARTITIONS_A_GROUP};
use crate::workspace::{build_example, build_kvouch};

/// An hour at 30 s, which is enough to fill the history of every log.
const SWEEPS: u32 = 120;

pub fn run(options: &Options) -> Result<()> {
    let (kvouch, rules) = (build_kvouch("release")?, build_example("kvouch-core", "evaluate")?);
    let mut scorecard = Scorecard::default();
    cpu(&kvouch, &rules, options, &mut scorecard)?;
    memory(&kvouch, &mut scorecard)?;
    scorecard.print();
    Ok(())
}

fn cpu(kvouch: &Path, rules: &Path, options: &Options, scorecard: &mut Scorecard) -> Result<()> {
    let fixture = Fixture::start(options.scale)?;
    let mut broker = [Vec::new(), Vec::new()];
    let [with_ages, without_ages] = &mut broker;
    let contenders = vec![
        evaluations(rules, &fixture),
        sweep(kvouch, &fixture, &[], with_ages)?,
        sweep(kvouch, &fixture, &["--metadata-only"], without_ages)?,
    ];
    let standings = race::run(contenders, options.runs)?;
    let cpu = |index: usize| standings[index].cost.cpu_seconds.context("no CPU time was measured");
    let rules = cpu(0)? / f64::from(SWEEPS);

    println!("{fixture}, on Kafka {}. CPU for each sweep, over {} runs:\n", fixture.cluster.version(), options.runs);
    println!("| | kvouch (median) | The broker (mean) |\n|---|--:|--:|");
    println!("| The rules alone, with a deadline and moving commits | {:.1} ms | - |", rules * 1000.0);
    for (index, broker) in (1..).zip(&broker) {
        // The system counts another process's CPU in steps of 10 ms, which a mean evens out and a median does not.
        let total: Option<f64> = broker.iter().rev().take(options.runs as usize).copied().sum();
        let mean = total.map_or("-".into(), |total| format!("{:.0} ms", total * 1000.0 / f64::from(options.runs)));
        let name = &standings[index].name;
        println!("| {name} | {:.1} ms | {mean} |", cpu(index)? * 1000.0);
        // A sweep runs the rules too, and they must not count on both sides.
        let share = 100.0 * rules / (cpu(index)? - rules).max(0.0);
        scorecard.add(&format!("CPU of the rules, against the rest of {name}"), Some(share), "%", AtMost(100.0));
    }
    println!();
    Ok(())
}

fn evaluations<'a>(rules: &Path, fixture: &'a Fixture) -> Contender<'a> {
    let mut command = Command::new(rules);
    command.args([fixture.groups().to_string(), SWEEPS.to_string()]);
    Contender::new("The rules alone", move || {
        let (cost, printed) = measure(fixture.cluster.scratch(), &command)?;
        let forecasts: usize = printed.trim().parse()?;
        ensure!(forecasts == fixture.commits(), "only {forecasts} of {} have a forecast", fixture.commits());
        Ok(cost)
    })
}

/// Adds the broker's CPU time during each run to `broker`.
fn sweep<'a>(
    kvouch: &Path,
    fixture: &'a Fixture,
    flags: &[&str],
    broker: &'a mut Vec<Option<f64>>,
) -> Result<Contender<'a>> {
    let pid = fixture.cluster.node(1).process_id()?;
    let mut command = Command::new(kvouch);
    command.args(["lag", "-b", &fixture.cluster.bootstrap(), "-o", "json"]).args(flags);
    Ok(Contender::new(&format!("`{}`", [&["kvouch lag"], flags].concat().join(" ")), move || {
        let before = cpu_seconds_of(pid);
        let (cost, output) = measure(fixture.cluster.scratch(), &command)?;
        broker.push(cpu_seconds_of(pid).zip(before).map(|(after, before)| after - before));
        let lag = |line| Ok(serde_json::from_str::<Value>(line)?["total_lag"].as_i64().unwrap_or(0));
        let total = output.lines().map(lag).sum::<Result<i64>>()?;
        ensure!(total == fixture.total_lag(), "the total lag is {}, but it reported {total}", fixture.total_lag());
        Ok(cost)
    }))
}

fn memory(kvouch: &Path, scorecard: &mut Scorecard) -> Result<()> {
    let scratch = Scratch::new()?;
    let mut command = Command::new(kvouch);
    command.args(["backtest", "-", "--sla", "1 month", "--stall-severity", "ticket", "-o", "json"]);
    println!("`kvouch backtest` of {} group-partitions, from a pipe:\n", GROUPS * PARTITIONS_A_GROUP);
    println!("| Simulated days | Alerts | CPU, with parsing | Peak memory |\n|--:|--:|--:|--:|");
    let mut peaks = Vec::new();
    for days in [1, 30] {
        let (input, output) = io::pipe()?;
        let feeder = std::thread::spawn(move || {
            let mut output = BufWriter::new(output);
            recording::write(&mut output, days)?;
            anyhow::Ok(output.flush()?)
        });
        let (cost, alerts) = measure_with_input(&scratch, &command, input.into())?;
        feeder.join().ok().context("the recording's writer panicked")??;
        let alerts = alerts.lines().count() as i64;
        ensure!(alerts >= 2 * GROUPS * days, "each daily stall should fire and resolve, but {alerts} alerts came");
        let (cpu, peak) = cost.cpu_seconds.zip(cost.peak_mib).context("nothing was measured")?;
        println!("| {days} | {alerts} | {cpu:.2} s | {peak:.1} MiB |");
        peaks.push(peak);
    }
    println!();
    scorecard.add("Peak memory of thirty days, against one", Some(100.0 * peaks[1] / peaks[0]), "%", AtMost(110.0));
    Ok(())
}
