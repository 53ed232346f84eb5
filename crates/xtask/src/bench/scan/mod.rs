//! The benchmark of `kvouch diff`: its scan against clients that only count, and against the bare fetching.

mod batch;
mod floor;
mod peers;
mod wire;
mod workload;

use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kvouch_testbed::Cluster;
use serde_json::Value;

pub use self::floor::Discard;
use self::floor::Tally;
use self::peers::Peer;
pub use self::workload::Workload;
use self::workload::{PARTITIONS, Pair};
use super::Options;
use super::measure::{Cost, measure};
use super::race::Target::{AtLeast, AtMost};
use super::race::{self, Contender, Scorecard, Standing};
use crate::workspace::build_kvouch;

/// The floor alone warms up the broker: every contender starts cold anyway, and a round of the peers is slow.
const WARM_UP_FETCHES: u32 = 3;

pub fn run(options: &Options, only: Option<Workload>) -> Result<()> {
    let workloads = only.map_or(Workload::value_variants().to_vec(), |only| vec![only]);
    if options.keep {
        return keep(workloads.into_iter().filter(|workload| only.is_some() || workload.has_peers()), options.scale);
    }
    let kvouch = build_kvouch("release")?;
    let cluster = start_cluster()?;
    println!(
        "Kafka {} on the same machine, which has {} cores. Times are medians of {} runs, taken in turns.\n",
        cluster.version(),
        thread::available_parallelism()?,
        options.runs
    );
    let peers = Peer::build_all(cluster.scratch().path())?;
    let mut scorecard = Scorecard::default();
    for workload in workloads {
        let pair = workload.fill(&cluster, options.scale)?;
        let mut contenders = vec![diff(&kvouch, &cluster, &pair)];
        if workload.has_peers() {
            contenders.push(Contender::new("Fetching and discarding", || Ok(discard(&cluster, &pair)?.0)));
            contenders.extend(peers.iter().map(|peer| peer.contender(&cluster, &pair)));
            contenders.push(peers::consumer_performance(&cluster, &pair)?);
            let Tally { bytes, batches, .. } = warm_up(&cluster, &pair)?;
            println!("{pair}, {:.2} GB in {batches} batches:\n", bytes as f64 / 1e9);
        } else {
            println!("{pair}:\n");
        }
        let standings = race::run_after(0, contenders, options.runs)?;
        race::print(&standings);
        println!();
        score(workload, &standings, &mut scorecard);
        pair.delete(&cluster)?;
    }
    scorecard.print();
    Ok(())
}

fn keep(workloads: impl Iterator<Item = Workload>, scale: f64) -> Result<()> {
    let cluster = start_cluster()?;
    for workload in workloads {
        let Pair { topics: [source, copy], records, .. } = workload.fill(&cluster, scale)?;
        println!("-b {} --topic {source} --target-topic {copy}  # {records} records", cluster.bootstrap());
    }
    crate::hold_until_interrupted()
}

fn start_cluster() -> Result<Cluster> {
    eprintln!("Starting Kafka");
    Cluster::builder()
        .full_speed("1g")
        // Kafka's defaults.
        .property("num.network.threads", "3")
        .property("num.io.threads", "8")
        // A deleted workload makes room in the page cache at once.
        .property("log.segment.delete.delay.ms", "0")
        .start()
}

/// The standings are kvouch's and then, if the workload has peers, the floor's and theirs.
fn score(workload: Workload, standings: &[Standing], scorecard: &mut Scorecard) {
    let ours = standings[0].cost;
    if let [_, floor, peers @ ..] = standings
        && let Some(best) = peers.iter().min_by(|one, other| one.cost.seconds.total_cmp(&other.cost.seconds))
    {
        let large = workload == Workload::Large;
        let aim = match workload {
            Workload::Large => 2.0,
            Workload::Headers => 4.0,
            _ => 5.0,
        };
        let what = format!("`{workload}`: speed against the fastest peer ({})", best.name);
        scorecard.add(&what, Some(best.cost.seconds / ours.seconds), "×", AtLeast(aim));
        if large {
            let what = format!("`{workload}`: time against fetching and discarding");
            scorecard.add(&what, Some(ours.seconds / floor.cost.seconds), "×", AtMost(1.5));
        }
    }
    scorecard.add(&format!("`{workload}`: peak memory"), ours.peak_mib, " MiB", AtMost(128.0));
}

fn diff<'a>(kvouch: &Path, cluster: &'a Cluster, pair: &'a Pair) -> Contender<'a> {
    let [source, copy] = &pair.topics;
    let mut command = Command::new(kvouch);
    command.args(["diff", "-b", &cluster.bootstrap(), "--topic", source, "--target-topic", copy, "-o", "json"]);
    Contender::new("`kvouch diff`", move || {
        let (cost, output) = measure(cluster.scratch(), &command)?;
        let summary: Value = serde_json::from_str(output.lines().last().context("it printed nothing")?)?;
        ensure!(summary["type"] == "summary" && summary["verdict"] == "equal", "it ended with {summary}");
        for side in ["source_records", "target_records"] {
            let each = pair.records / 2;
            ensure!(summary[side] == each, "each side has {each} records, but it ended with {summary}");
        }
        Ok(cost)
    })
}

fn warm_up(cluster: &Cluster, pair: &Pair) -> Result<Tally> {
    (0..WARM_UP_FETCHES).try_fold(Tally::default(), |_, _| Ok(discard(cluster, pair)?.1))
}

fn discard(cluster: &Cluster, pair: &Pair) -> Result<(Cost, Tally)> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["discard", &cluster.bootstrap(), &PARTITIONS.to_string()]).args(&pair.topics);
    let (cost, output) = measure(cluster.scratch(), &command)?;
    let tally: Tally = serde_json::from_str(&output)?;
    pair.check_complete(tally.records)?;
    Ok((cost, tally))
}

/// Does the work for each item on a thread of its own.
fn side_by_side<I: Send, O: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<O> + Sync,
) -> Result<Vec<O>> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
