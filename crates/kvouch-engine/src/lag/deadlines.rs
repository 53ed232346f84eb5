//! Reads the deadline that each waiting record carries: the backlog once, and after that only what is new.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use kvouch_core::field::instant_in_bytes;
use kvouch_core::lag::{Due, GroupSample, Policies, Policy, RecordDeadlines, credible};
use kvouch_core::{Offset, Text, Timestamp, TopicId};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, ScanOptions, ScanRange, Sweep, Visitor};
use kvouch_sources::{Decoder, FieldValue};
use tokio::time::Instant;

use super::options::LagOptions;

/// A leader that takes longer to move is found in the next sweep.
const PATIENCE: Duration = Duration::from_millis(500);

/// Groups under one rule share what is read of a partition.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Key {
    rule: Option<usize>,
    topic: Text,
    topic_id: Option<TopicId>,
    partition: i32,
}

struct DuesVisitor {
    deadlines: RecordDeadlines,
    policy: Arc<Policy>,
    decoder: Arc<Decoder>,
    now: Timestamp,
    most_runs: usize,
    has_met_unreadable: bool,
}

impl Visitor for DuesVisitor {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let Some(field) = self.policy.deadline_field.as_ref().filter(|_| !aborted) else { return };
        let due = match self.decoder.field(field, record) {
            FieldValue::Found(bytes) => instant_in_bytes(&bytes).map_or(Due::Unreadable, Due::Own),
            FieldValue::Unreadable => Due::Unreadable,
            FieldValue::Absent if self.decoder.has_other_spelling(field, record) => Due::Unreadable,
            FieldValue::Absent => match credible(record.timestamp, self.now) {
                None if self.policy.within.is_some() => Due::Unreadable,
                stamped => Due::Absent(self.policy.due(stamped.unwrap_or(self.now))),
            },
        };
        self.has_met_unreadable |= due == Due::Unreadable;
        self.deadlines.push(record.offset, due, self.most_runs);
    }
}

#[derive(Debug, Default)]
pub(super) struct DeadlineReader {
    read: HashMap<Key, (Arc<RecordDeadlines>, Option<Text>)>,
}

impl DeadlineReader {
    pub async fn read(&mut self, cluster: &Arc<Cluster>, sweep: &Sweep, options: &LagOptions, now: Timestamp) {
        let (topology, policies) = (&sweep.topology, &options.policies);
        // By rule and partition: from the earliest position of any group, to the last stable offset.
        let mut wanted: BTreeMap<Option<usize>, BTreeMap<usize, (Offset, Offset)>> = BTreeMap::new();
        for behind in sweep.behind().filter(|behind| options.limits.tiered || !behind.remote) {
            let rule = policies.rule_index(behind.group, &topology.topic_of(behind.partition).name);
            if policies.of_rule(rule).deadline_field.is_some() {
                let range = wanted
                    .entry(rule)
                    .or_default()
                    .entry(behind.partition)
                    .or_insert((behind.position, behind.last_stable));
                range.0 = range.0.min(behind.position);
            }
        }
        let partitions: usize = wanted.values().map(BTreeMap::len).sum();
        let most_runs = RecordDeadlines::most_runs_each(partitions);
        let until = Some(Instant::now() + cluster.settings().timeout);
        let scan = ScanOptions { meter: Arc::default(), sessions: None, patience: PATIENCE, until };
        let mut before = std::mem::take(&mut self.read);
        for (rule, wanted) in wanted {
            let policy = Arc::new(policies.of_rule(rule).clone());
            let (mut keys, mut ranges) = (Vec::new(), Vec::new());
            for (partition, (position, end)) in wanted {
                let topic = topology.topic_of(partition);
                let key = Key {
                    rule,
                    topic: topic.name.clone(),
                    topic_id: topic.id.clone(),
                    partition: topology.partitions[partition].id,
                };
                // After a rewind or a truncation, what we have read no longer fits.
                let kept = before
                    .remove(&key)
                    .filter(|(deadlines, _)| deadlines.covered().start <= position && deadlines.covered().end <= end);
                let mut known = kept.map_or_else(
                    || RecordDeadlines::starting_at(position),
                    |(deadlines, _)| Arc::unwrap_or_clone(deadlines),
                );
                known.forget_below(position);
                let range = ScanRange::new(partition, known.covered().end..end, true);
                ranges.push((
                    range,
                    DuesVisitor {
                        deadlines: known,
                        policy: policy.clone(),
                        decoder: options.decoder.clone(),
                        now,
                        most_runs,
                        has_met_unreadable: false,
                    },
                ));
                keys.push(key);
            }
            let scanned = cluster.scan(&Arc::new(topology.clone()), ranges, &scan).await;
            let undecoded = options.decoder.take_failure().map(|error| Text::from(error.to_string()));
            for (key, (range, DuesVisitor { mut deadlines, has_met_unreadable, .. })) in keys.into_iter().zip(scanned) {
                // Records that lacked their schema are read again in the next sweep.
                if undecoded.is_some() && has_met_unreadable {
                    self.read.insert(
                        key,
                        (Arc::new(RecordDeadlines::starting_at(deadlines.covered().start)), undecoded.clone()),
                    );
                    continue;
                }
                deadlines.read_until(range.next);
                self.read.insert(key, (Arc::new(deadlines), range.failure.map(|failure| failure.message())));
            }
        }
    }

    pub fn attach(&self, policies: &Policies, sample: &mut GroupSample) {
        for topic in sample.topics.iter_mut().filter(|_| !self.read.is_empty()) {
            let rule = policies.rule_index(&sample.group_id, &topic.topic);
            let mut key = Key { rule, topic: topic.topic.clone(), topic_id: topic.topic_id.clone(), partition: 0 };
            for partition in &mut topic.partitions {
                key.partition = partition.partition;
                if let Some((deadlines, failure)) = self.read.get(&key) {
                    partition.deadlines = Some(deadlines.clone());
                    partition.problem = partition.problem.take().or_else(|| failure.clone());
                }
            }
        }
    }
}
