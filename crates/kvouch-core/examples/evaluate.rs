//! Runs the lag rules on made-up sweeps and does nothing else, so that `cargo xtask bench forecast` can time them.
//!
//! Usage: `evaluate GROUPS SWEEPS`. It prints how many partitions were given a drain ETA in the last sweep.

use std::error::Error;
use std::sync::Arc;

use kvouch_core::lag::{
    Commit, Findings, GroupSample, Head, Monitor, Owner, PartitionSample, Policies, Policy, Presence, Retention,
    TopicSample,
};
use kvouch_core::{Offset, Timestamp};

const GROUPS_A_TOPIC: u64 = 5;
const PARTITIONS: i32 = 50;
const PARTITIONS_A_MEMBER: i32 = 5;
const SECONDS_A_SWEEP: u64 = 30;
const WEEK_MILLIS: u64 = 7 * 24 * 3_600_000;

fn main() -> Result<(), Box<dyn Error>> {
    let numbers = std::env::args().skip(1).map(|arg| arg.parse()).collect::<Result<Vec<u64>, _>>()?;
    let [groups, sweeps] = numbers[..] else { return Err("usage: evaluate GROUPS SWEEPS".into()) };
    let fallback = Policy { within: Some("1h".parse()?), ..Policy::default() };
    let policies = Policies { fallback, ..Policies::default() };
    let mut samples: Vec<GroupSample> = (0..groups).map(group).collect();
    let (mut monitor, mut forecasts) = (Monitor::default(), 0);
    for sweep in 0..sweeps {
        let second = 3600 + sweep * SECONDS_A_SWEEP;
        let mut findings = Findings::default();
        for (index, sample) in (0..).zip(&mut samples) {
            // One group in ten is so far behind that each part of its backlog has to be judged.
            advance(sample, second, if index % 10 == 0 { 1500 } else { 60 * (index % 10) });
            monitor.observe(&policies, sample, &mut findings);
        }
        monitor.observe_cluster(&policies, at(second), None, &mut findings);
        let partitions = findings.reports.iter().flat_map(|report| &report.partitions);
        forecasts = partitions.filter(|partition| partition.drain_eta_seconds > Some(0.0)).count();
    }
    println!("{forecasts}");
    Ok(())
}

fn at(second: u64) -> Timestamp {
    Timestamp::from_millis(1_772_409_600_000).plus(second as f64)
}

fn group(index: u64) -> GroupSample {
    let partition = |partition| {
        let consumer_id = format!("member-{}", partition / PARTITIONS_A_MEMBER);
        let owner = Arc::new(Owner { consumer_id, client_id: None, host: None });
        PartitionSample { owner: Some(owner), ..PartitionSample::unread(partition, None) }
    };
    let name = format!("topic-{:04}", index / GROUPS_A_TOPIC);
    let topic = TopicSample {
        retention: Some(Retention { millis: Some(WEEK_MILLIS), ..Retention::default() }),
        ..TopicSample::new(name.into(), (0..PARTITIONS).map(partition).collect())
    };
    GroupSample {
        state: Some("Stable".into()),
        topics: vec![topic],
        ..GroupSample::without_topics(at(0), format!("group-{index:05}").into(), Presence::Found)
    }
}

fn advance(sample: &mut GroupSample, second: u64, seconds_behind: u64) {
    // Ten records a second, but unevenly, so that the history can't be kept as one straight line.
    let written_by = |second: u64| Offset::new(10 * second + second * second % 97);
    let (end, commit) = (written_by(second), written_by(second - seconds_behind));
    let head = Head::Record { offset: Some(commit), at: Some(at(second - seconds_behind)) };
    sample.at = at(second);
    for partition in sample.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        (partition.commit, partition.head) = (Commit::At(commit), head);
        (partition.log_start, partition.last_stable) = (Some(Offset::ZERO), Some(end));
        partition.high_watermark = Some(end);
    }
}
