//! The benchmark of `kvouch serve`: its sweep and its scrape against KMinion's, a soak, and the growth of its store.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::Scratch;
use serde_json::Value;

use super::fixture::Fixture;
use super::kminion::KMinion;
use super::measure::{Cost, peak_mib_of, resident_mib_of};
use super::race::Target::{AtLeast, AtMost};
use super::race::{self, Contender, Scorecard};
use super::server::Server;
use super::{Options, lag};
use crate::workspace::{build_example, build_kvouch};

/// Each log's history has 48 points, so this many rounds of writing fill it.
const FILLING_ROUNDS: usize = 50;
const CHURNING_ROUNDS: usize = 24;
const GROUPS_A_ROUND: usize = 50;
const TIMED_SWEEPS: u32 = 10;
const SIMULATED_DAYS: usize = 5;
const RETENTION_DAYS: usize = 3;

pub fn run(options: &Options) -> Result<()> {
    let (kvouch, grow) = (build_kvouch("release")?, build_example("kvouch-store", "grow")?);
    let (fixture, mut scorecard) = (Fixture::start(options.scale)?, Scorecard::default());
    against_kminion(&kvouch, &fixture, options.runs, &mut scorecard)?;
    let report = soak(&kvouch, &fixture, &mut scorecard)?;
    let series = fixture.groups();
    drop(fixture);
    growth(&grow, series, &report, &mut scorecard)?;
    scorecard.print();
    Ok(())
}

fn against_kminion(kvouch: &Path, fixture: &Fixture, runs: u32, scorecard: &mut Scorecard) -> Result<()> {
    let server = serve(kvouch, fixture, "1s", &["--metadata-only"])?;
    server.sweeps(5)?;
    let before = server.cpu()?;
    server.sweeps(TIMED_SWEEPS)?;
    let sweep_cpu = (server.cpu()? - before) / f64::from(TIMED_SWEEPS);
    drop(server);

    // With the usual interval, so that sweeps fall among the scrapes as often as they do in service.
    let server = serve(kvouch, fixture, "15s", &[])?;
    let mut contenders = vec![Contender::new("kvouch, one scrape at partition detail", || {
        let (before, started) = (server.cpu()?, Instant::now());
        let metrics = server.get("/metrics")?;
        let cost = Cost {
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: Some(server.cpu()? - before),
            peak_mib: peak_mib_of(server.process.id()),
        };
        let series = str::from_utf8(&metrics)?.lines().filter(|line| line.starts_with("kvouch_group_partition_lag{"));
        lag::check_complete(fixture, series.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).collect())?;
        Ok(cost)
    })];
    contenders.extend(KMinion::start(&fixture.cluster)?.map(|kminion| lag::scrape(kminion, fixture)));
    let standings = race::run(contenders, runs)?;
    println!("{fixture}. A sweep of offsets and replicas, judged and stored, took {sweep_cpu:.3} s of CPU.\n");
    race::print(&standings);
    let peer = standings.get(1).map(|peer| peer.cost);
    scorecard.add(
        "CPU of a sweep, against a scrape of KMinion",
        peer.and_then(|peer| Some(100.0 * sweep_cpu / peer.cpu_seconds?)),
        "%",
        AtMost(25.0),
    );
    scorecard.add(
        "Speed of a scrape against KMinion",
        peer.map(|peer| peer.seconds / standings[0].cost.seconds),
        "×",
        AtLeast(10.0),
    );
    Ok(())
}

/// Returns one of the server's stored lag reports.
fn soak(kvouch: &Path, fixture: &Fixture, scorecard: &mut Scorecard) -> Result<String> {
    let server = serve(kvouch, fixture, "1s", &["--sla", "1d"])?;
    let (mut passing, mut resident) = (Vec::new(), Vec::new());
    for round in 0..FILLING_ROUNDS + CHURNING_ROUNDS {
        eprintln!("Soaking: round {} of {}", round + 1, FILLING_ROUNDS + CHURNING_ROUNDS);
        if round < FILLING_ROUNDS {
            fixture.write_more(1 + round % 2)?;
        }
        if round == 10 {
            fixture.advance_commits(1)?;
        }
        let first = round * GROUPS_A_ROUND;
        let leaving = std::mem::replace(&mut passing, fixture.add_passing_groups(first..first + GROUPS_A_ROUND)?);
        fixture.cluster.driver().delete_groups(&leaving)?;
        server.sweeps(1)?;
        server.get("/metrics")?;
        resident.push(resident_mib_of(server.process.id()).context("no memory was measured")?);
    }
    let most = |rounds: &[f64]| rounds.iter().copied().fold(0.0, f64::max);
    let (early, late) = resident[FILLING_ROUNDS..].split_at(CHURNING_ROUNDS / 2);
    println!(
        "\nWith full history, and {GROUPS_A_ROUND} groups replaced each round: {:.1} MiB, and later {:.1} MiB.\n",
        most(early),
        most(late)
    );
    scorecard.add("Peak memory with full history", peak_mib_of(server.process.id()), " MiB", AtMost(100.0));
    scorecard.add("Memory late in the soak, against early", Some(100.0 * most(late) / most(early)), "%", AtMost(105.0));
    let trail: Value = serde_json::from_slice(&server.get("/api/v1/trail?type=lag&limit=1")?)?;
    Ok(trail["items"].get(0).context("the trail has no report")?.to_string())
}

fn growth(grow: &Path, series: usize, report: &str, scorecard: &mut Scorecard) -> Result<()> {
    let (scratch, mut command) = (Scratch::new()?, Command::new(grow));
    command
        .arg(scratch.path().join("grown.db"))
        .args([series, SIMULATED_DAYS, RETENTION_DAYS].map(|number| number.to_string()));
    let output = scratch.output(command.arg(report))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let sizes: Vec<f64> =
        str::from_utf8(&output.stdout)?.lines().map(|bytes| Ok(bytes.parse::<f64>()? / 1e6)).collect::<Result<_>>()?;
    println!(
        "A SQLite store of {series} groups with {RETENTION_DAYS} days' retention, in MB after each simulated day: {sizes:.0?}\n"
    );
    let steps: Vec<f64> = [0.0].iter().chain(&sizes).zip(&sizes).map(|(before, after)| after - before).collect();
    scorecard.add("The store's greatest growth in a day", steps.iter().copied().reduce(f64::max), " MB", AtMost(100.0));
    scorecard.add("Its growth in a day, once retention holds it", steps.last().copied(), " MB", AtMost(5.0));
    Ok(())
}

fn serve(kvouch: &Path, fixture: &Fixture, poll_interval: &str, flags: &[&str]) -> Result<Server> {
    let bootstrap = fixture.cluster.bootstrap();
    let common = ["-b", &bootstrap, "--poll-interval", poll_interval, "--metrics-detail", "partition"];
    Server::start(kvouch, &[&common, flags].concat())
}
