//! What is remembered of one group on one topic, and of the topic's log.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::meter::RateMeter;
use super::progress::PartitionHistory;
use super::rhythm::Rhythm;
use super::size_limit::Capacity;
use super::{Arrivals, PartitionSample, Retention, TopicSample};
use crate::alert::Alerts;
use crate::field::Field;
use crate::offset::length;
use crate::{Offset, OffsetRange, Text, Timestamp, TopicId, checkpoint};

const DELETED_REMEMBERED_SECONDS: f64 = 86_400.0;
const DISORDER_REMEMBERED_SECONDS: f64 = 7.0 * 86_400.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct TopicHistory {
    pub topic: Text,
    pub topic_id: Option<TopicId>,
    /// Sorted by partition number.
    pub partitions: Vec<PartitionHistory>,
    pub observed_at: Option<Timestamp>,
    /// Since when not even the topic's partitions could be read.
    pub unreadable_since: Option<Timestamp>,
    /// Whether no member subscribed when the group last had members. An empty group shows no subscriptions.
    pub unsubscribed: bool,
    pub rhythm: Rhythm,
    pub consumed: RateMeter,
    pub produced: RateMeter,
    pub alerts: Alerts,
    /// When the commit last moved as it would in a skip, although work was the likelier cause.
    #[serde(skip)]
    pub unproven_at: Option<Timestamp>,
    /// When a backlog last went in a way that a skip explains as well as work.
    #[serde(skip)]
    pub unverified_at: Option<Timestamp>,
    /// When records that were at risk last went with an aborted transaction.
    #[serde(skip)]
    pub aborted_at: Option<Timestamp>,
    /// For a group that has been deleted: where each partition's log ended at its last sample, and when that was.
    #[serde(skip)]
    pub former_ends: Vec<(i32, Offset, Timestamp)>,
    /// When the topic of those commits was first seen created again.
    #[serde(skip)]
    pub recreated_at: Option<Timestamp>,
    /// Whether we have seen a member subscribe, and have not told yet that records wait without a subscriber.
    #[serde(skip)]
    pub was_subscribed: bool,
    /// Since when records have waited on a partition that the group should read, and has no commit on.
    #[serde(skip)]
    pub uncommitted_since: Option<Timestamp>,
    /// The deadline field, once a record has had it. Until then, its name may be mistyped.
    #[serde(skip)]
    pub shown_field: Option<Box<Field>>,
}

impl TopicHistory {
    pub fn new(topic: Text) -> Self {
        Self { topic, ..Self::default() }
    }

    pub fn has_commits(&self) -> bool {
        self.partitions.iter().any(|one| one.seen.is_some_and(|seen| seen.commit.is_some()))
    }

    /// Whether what waits is left on purpose, or has been told of.
    fn is_given_up(&self) -> bool {
        self.unsubscribed && !self.was_subscribed
    }

    /// Forgets all but the alerts, and returns the offsets that were waiting.
    pub fn start_over(&mut self) -> Vec<OffsetRange> {
        // A member that leaves without ever having committed has lost nothing, unless its backlog is paging.
        let counts = self.alerts.is_paging() || self.has_commits();
        let waited = |history: &PartitionHistory| {
            let seen =
                history.seen.filter(|seen| seen.waiting > 0 && history.has_sure_work(seen.end)).filter(|_| counts)?;
            OffsetRange::until(history.partition, seen.position, seen.end)
        };
        let ranges = if self.is_given_up() { Vec::new() } else { self.partitions.iter().filter_map(waited).collect() };
        *self = Self { alerts: std::mem::take(&mut self.alerts), ..Self::new(self.topic.clone()) };
        ranges
    }

    /// What to remember of a group that has no commits any more. One that leaves a backlog has its ticket already.
    pub fn last_ends(&self, now: Timestamp) -> Vec<(i32, Offset, Timestamp)> {
        let has_backlog = self.partitions.iter().filter_map(|one| one.seen).any(|seen| seen.waiting > 1);
        let last = self.partitions.iter().filter(|_| !self.is_given_up() && !has_backlog).filter_map(|one| {
            one.seen.filter(|seen| seen.commit.is_some()).map(|seen| (one.partition, seen.end, seen.at))
        });
        let all = self.former_ends.iter().copied().chain(last);
        all.filter(|(.., at)| now.seconds_since(*at) < DELETED_REMEMBERED_SECONDS).collect()
    }

    /// The offsets that were written while the group was deleted, and that its first commits lie past.
    pub fn passed_on_return(&mut self, sample: &TopicSample) -> Vec<OffsetRange> {
        let commit = |partition: i32| sample.partitions.iter().find(|one| one.partition == partition)?.commit.offset();
        let returned = self.former_ends.extract_if(.., |(partition, ..)| commit(*partition).is_some());
        let passed = returned.filter_map(|(partition, end, _)| OffsetRange::until(partition, end, commit(partition)?));
        passed.filter(|range| range.count() > 1).collect()
    }

    /// Adds a history for each new partition, in the sample's order. The sample must hold every known partition.
    pub fn align(&mut self, sample: &TopicSample) {
        if self.partitions.len() == sample.partitions.len() {
            return;
        }
        let mut known = std::mem::take(&mut self.partitions).into_iter().peekable();
        let is_added = self.observed_at.is_some();
        let next = |partition: i32| {
            let new = || PartitionHistory::new(partition, is_added);
            known.next_if(|history| history.partition == partition).unwrap_or_else(new)
        };
        self.partitions = sample.partitions.iter().map(|sample| sample.partition).map(next).collect();
    }
}

/// What is known of a topic's log, whichever group reads it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct TopicLog {
    pub topic_id: Option<TopicId>,
    pub observed_at: Option<Timestamp>,
    /// The last settings that could be read.
    pub retention: Option<Retention>,
    /// Sorted by partition number.
    partitions: Vec<(i32, Arrivals)>,
    /// The most by which a record was older than one before it, and when that was seen.
    #[serde(deserialize_with = "checkpoint::appended")]
    disorder: Option<(f64, Timestamp)>,
}

impl TopicLog {
    pub fn observe(&mut self, now: Timestamp, sample: &TopicSample) {
        self.identify(sample.topic_id.as_ref());
        self.observed_at = Some(now);
        self.retention = sample.retention.or(self.retention);
        self.disorder.take_if(|(_, at)| now.seconds_since(*at) > DISORDER_REMEMBERED_SECONDS);
        for partition in &sample.partitions {
            let disorder = partition.times.as_ref().map_or(0.0, |times| times.disorder_seconds);
            if disorder > self.disorder_seconds() {
                self.disorder = Some((disorder, now));
            }
            if let Some(end) = partition.high_watermark {
                self.arrivals_mut(partition.partition).observe(now, partition.log_start, end);
            }
        }
        for (partition, mark) in &sample.marks {
            self.arrivals_mut(*partition).mark(*mark);
        }
    }

    pub fn disorder_seconds(&self) -> f64 {
        self.disorder.map_or(0.0, |(seconds, _)| seconds)
    }

    pub fn identify(&mut self, topic_id: Option<&TopicId>) {
        if is_recreated(&mut self.topic_id, topic_id) {
            *self = Self { topic_id: topic_id.cloned(), ..Self::default() };
        }
    }

    pub fn arrivals(&self, partition: i32) -> Option<&Arrivals> {
        self.index_of(partition).ok().map(|index| &self.partitions[index].1)
    }

    pub fn arrivals_mut(&mut self, partition: i32) -> &mut Arrivals {
        let index = self.index_of(partition).unwrap_or_else(|index| {
            self.partitions.insert(index, (partition, Arrivals::default()));
            index
        });
        &mut self.partitions[index].1
    }

    /// How long a partition keeps a record. With a limit on size, that is learnt from the last deletion.
    pub fn retention_seconds(&self, arrivals: Option<&Arrivals>) -> Option<f64> {
        let retention = self.retention?;
        let by_size = arrivals.filter(|_| retention.by_size).and_then(Arrivals::depth_after_deletion);
        retention.millis.map(|millis| millis as f64 / 1000.0).into_iter().chain(by_size).reduce(f64::min)
    }

    /// None without a limit on size, or until some of the partition's records have been read.
    pub fn capacity(&self, sample: &PartitionSample, waiting: Range<Offset>, horizon_seconds: f64) -> Option<Capacity> {
        let (limit, times) = (self.retention?.size_limit?, sample.times.as_ref()?);
        let arriving = self.arrivals(sample.partition)?.sustained_rate(horizon_seconds);
        let capacity = Capacity::new(limit, times.bytes_per_offset()?, arriving);
        let unread: u64 = times.unread(waiting.clone()).map(|range| length(&range)).sum();
        Some(if unread > length(&waiting) / 2 { capacity.unconfirmed() } else { capacity })
    }

    fn index_of(&self, partition: i32) -> Result<usize, usize> {
        let usual = usize::try_from(partition)
            .ok()
            .filter(|index| self.partitions.get(*index).is_some_and(|found| found.0 == partition));
        usual.map_or_else(|| self.partitions.binary_search_by_key(&partition, |found| found.0), Ok)
    }
}

/// Stores a topic's id, and returns whether it has changed, which means that the topic was deleted and created again.
pub(super) fn is_recreated(known: &mut Option<TopicId>, seen: Option<&TopicId>) -> bool {
    match seen {
        Some(seen) if known.as_ref() != Some(seen) => known.replace(seen.clone()).is_some(),
        _ => false,
    }
}
