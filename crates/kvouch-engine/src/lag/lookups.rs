//! Dates the parts of a backlog that our own history does not cover, by asking the broker's time index.

use std::collections::BTreeMap;

use foldhash::HashMap;
use kvouch_core::lag::{Arrivals, CountFrom, GroupSample, Head, Mark, Monitor, credible};
use kvouch_core::{Offset, Text, Timestamp};
use kvouch_kafka::{Cluster, Sweep};
use tokio::time::Instant;

use super::options::LagOptions;

/// Each round is one request to each broker. What is left over is done in the next sweep.
const MOST_ROUNDS: usize = 12;
/// A record's time is known well enough when it is within this share of the time that it is allowed.
const TOLERANCE: f64 = 0.04;

/// What was learnt, by topic, so that a recording can replay it.
#[derive(Debug, Default)]
pub(super) struct Marks(HashMap<Text, Vec<(i32, Mark)>>);

impl Marks {
    pub fn attach(&self, sample: &mut GroupSample) {
        for topic in &mut sample.topics {
            topic.marks = self.0.get(&topic.topic).cloned().unwrap_or_default();
        }
    }
}

struct Backlog {
    position: Offset,
    head_known: bool,
    tolerance: f64,
}

struct MarkLog<'a> {
    sweep: &'a Sweep,
    monitor: &'a mut Monitor,
    marks: Marks,
}

impl MarkLog<'_> {
    fn arrivals(&mut self, partition: usize) -> &mut Arrivals {
        let topic = self.sweep.topology.topic_of(partition);
        self.monitor.arrivals_mut(&topic.name, topic.id.as_ref(), self.sweep.topology.partitions[partition].id)
    }

    fn mark(&mut self, partition: usize, mark: Mark) {
        self.arrivals(partition).mark(mark);
        let topology = &self.sweep.topology;
        self.marks
            .0
            .entry(topology.topic_of(partition).name.clone())
            .or_default()
            .push((topology.partitions[partition].id, mark));
    }
}

pub(super) async fn date_backlogs(
    cluster: &Cluster,
    sweep: &Sweep,
    monitor: &mut Monitor,
    options: &LagOptions,
    now: Timestamp,
) -> Marks {
    let mut marks = MarkLog { sweep, monitor, marks: Marks::default() };
    let mut backlogs: BTreeMap<usize, (Offset, Vec<Backlog>)> = BTreeMap::new();
    for behind in sweep.behind().filter(|behind| behind.head != Head::Nothing) {
        let policy = options.policies.policy(behind.group, &sweep.topology.topic_of(behind.partition).name);
        let Some(due) = policy.due(now).filter(|_| policy.count_from == CountFrom::Timestamp) else { continue };
        // The time index is made of timestamps, so it is no better than they are.
        if matches!(behind.head, Head::Record { at, .. } if credible(at, now).is_none()) {
            continue;
        }
        let arrivals = marks.arrivals(behind.partition);
        arrivals.observe(now, Some(behind.log_start), behind.end);
        let covered = arrivals.covers(behind.position);
        let head_at = if let Head::Record { at, .. } = behind.head { at } else { None };
        if let Some(at) = head_at.filter(|_| !covered) {
            marks.mark(behind.partition, Mark { offset: behind.position, at: at.min(now.plus(-0.001)) });
        }
        if options.limits.tiered || sweep.is_local(behind.partition) {
            let tolerance = due.seconds_since(now).max(0.0) * TOLERANCE;
            let backlog = Backlog { position: behind.position, head_known: head_at.is_some(), tolerance };
            backlogs.entry(behind.partition).or_insert((behind.end, Vec::new())).1.push(backlog);
        }
    }
    let until = Instant::now() + cluster.settings().timeout / 2;
    for _ in 0..MOST_ROUNDS {
        let mut wanted: Vec<(usize, Timestamp)> = Vec::new();
        backlogs.retain(|partition, (_, backlogs)| {
            let arrivals = marks.arrivals(*partition);
            let asked = backlogs
                .iter()
                .find_map(|one| arrivals.wanted_lookup(now, one.position, one.head_known, one.tolerance));
            wanted.extend(asked.map(|at| (*partition, at)));
            asked.is_some()
        });
        if wanted.is_empty() || Instant::now() >= until {
            break;
        }
        for (&(partition, asked), answer) in wanted.iter().zip(cluster.offsets_at(&sweep.topology, &wanted).await) {
            match (answer, backlogs.get(&partition)) {
                (Ok(Some(found)), _) if credible(found.at, now).is_some() => {
                    let times =
                        [Some(asked).filter(|at| *at != Timestamp::EPOCH), found.at.map(|at| at.min(now.plus(-0.001)))];
                    times.into_iter().flatten().for_each(|at| marks.mark(partition, Mark { offset: found.offset, at }));
                }
                (Ok(None), Some(&(end, _))) if asked != Timestamp::EPOCH => {
                    marks.mark(partition, Mark { offset: end, at: asked })
                }
                _ => drop(backlogs.remove(&partition)),
            }
        }
    }
    marks.marks
}
