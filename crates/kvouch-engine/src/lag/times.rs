//! Reads the timestamps of all waiting records, as far as a sweep's budget allows, and each record once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use kvouch_core::lag::{GroupSample, Head, RecordTimes};
use kvouch_core::{Offset, Text, Timestamp, TopicId};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, Meter, ScanOptions, ScanRange, Sweep, Visitor};
use tokio::time::Instant;

use super::options::LagOptions;

struct TimesVisitor {
    times: RecordTimes,
    from: Offset,
    now: Timestamp,
}

impl Visitor for TimesVisitor {
    #[inline]
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        if !aborted {
            self.times.push(record.offset, record.timestamp, self.now);
        }
    }
}

type PartitionKey = (Text, Option<TopicId>, i32);

/// All groups share what is read of a partition.
#[derive(Debug, Default)]
pub(super) struct TimeReader {
    read: HashMap<PartitionKey, Arc<RecordTimes>>,
    /// The leader epoch under which each was read.
    epochs: HashMap<PartitionKey, Option<i32>>,
}

impl TimeReader {
    pub async fn read(
        &mut self,
        cluster: &Arc<Cluster>,
        sweep: &Sweep,
        options: &LagOptions,
        bytes: usize,
        now: Timestamp,
    ) {
        let topology = &sweep.topology;
        // By partition: its last stable offset, its end, and the positions from which it may be read.
        let mut wanted: BTreeMap<usize, ([Offset; 2], BTreeSet<Offset>)> = BTreeMap::new();
        for behind in sweep.behind().filter(|behind| behind.head != Head::Nothing) {
            if options.policies.policy(behind.group, &topology.topic_of(behind.partition).name).needs_timestamps() {
                let positions = &mut wanted
                    .entry(behind.partition)
                    .or_insert(([behind.last_stable, behind.end], BTreeSet::new()))
                    .1;
                positions.extend((options.limits.tiered || !behind.remote).then_some(behind.position));
            }
        }
        let key = |partition: usize| {
            let topic = topology.topic_of(partition);
            (topic.name.clone(), topic.id.clone(), topology.partitions[partition].id)
        };
        let (mut before, mut ranges) = (std::mem::take(&mut self.read), Vec::new());
        let epochs = std::mem::take(&mut self.epochs);
        for (partition, ([stable, end], positions)) in wanted {
            // A new leader may have truncated the log, and other records may hold the same offsets.
            let epoch = topology.partitions[partition].leader_epoch;
            let is_same_log = epochs.get(&key(partition)) == Some(&epoch);
            self.epochs.insert(key(partition), epoch);
            let kept = before.remove(&key(partition)).filter(|times| is_same_log && times.read_until() <= Some(end));
            let mut times = kept.unwrap_or_default();
            Arc::make_mut(&mut times).forget_below(positions.first().copied().unwrap_or(end));
            // Reading begins at each group's position, so that one with a huge backlog does not use up the others' turn.
            for (from, until) in positions.iter().zip(positions.iter().skip(1).chain([&end])) {
                // Plain records lie behind an open transaction too, so all there is taken as if it will be committed.
                let until = end.min(*until);
                for (part, is_decided) in [(*from..until.min(stable), true), (stable.max(*from)..until, false)] {
                    ranges.extend(times.unread(part).filter(|offsets| !offsets.is_empty()).map(|offsets| {
                        let visitor = TimesVisitor { times: RecordTimes::default(), from: offsets.start, now };
                        (ScanRange::new(partition, offsets, is_decided), visitor)
                    }));
                }
            }
            self.read.insert(key(partition), times);
        }
        if ranges.is_empty() {
            return;
        }
        ranges.sort_by_key(|(range, _)| range.end.past(range.next));
        let (meter, until) = (Arc::new(Meter::with_budget(bytes)), Instant::now() + cluster.settings().timeout / 2);
        let scan = ScanOptions { meter, sessions: None, patience: Duration::ZERO, until: Some(until) };
        for (range, TimesVisitor { mut times, from, .. }) in
            cluster.scan(&Arc::new(topology.clone()), ranges, &scan).await
        {
            times.note_read(from..range.next);
            times.note_size(range.size);
            self.read.entry(key(range.partition)).and_modify(|all| Arc::make_mut(all).merge(times));
        }
    }

    pub fn attach(&self, sample: &mut GroupSample) {
        for topic in sample.topics.iter_mut().filter(|_| !self.read.is_empty()) {
            let mut key = (topic.topic.clone(), topic.topic_id.clone(), 0);
            for partition in &mut topic.partitions {
                key.2 = partition.partition;
                partition.times = self.read.get(&key).cloned();
            }
        }
    }
}
