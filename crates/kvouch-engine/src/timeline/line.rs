//! One line of a recording. `docs/reference/formats.md` specifies it; users keep these files, so fields are only ever added.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::lag::{
    Commit, GroupSample, GroupType, Head, Hidden, Mark, Owner, PartitionSample, Presence, RecordTimes, Reset,
    Retention, TopicSample,
};
use kvouch_core::{Offset, Text, Timestamp};
use serde::{Deserialize, Deserializer, Serialize};

use super::error::LineError;

pub(super) const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(expecting = "a JSON object with at, group_id and partitions")]
pub(super) struct Line {
    pub version: Option<u32>,
    pub at: Timestamp,
    pub cluster: Option<Text>,
    group_id: Text,
    state: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    members: Option<u32>,
    #[serde(default, skip_serializing_if = "is_false")]
    absent: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    never_joined: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<Text>,
    #[serde(default, skip_serializing_if = "is_false")]
    cluster_down: bool,
    /// The reason, by topic.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    unreadable_topics: BTreeMap<Text, Text>,
    partitions: Vec<PartitionLine>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(expecting = "a JSON object with topic, partition and its offsets")]
struct PartitionLine {
    topic: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic_id: Option<Text>,
    partition: i32,
    committed: Option<i64>,
    #[serde(default, skip_serializing_if = "is_false")]
    never_committed: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    commit_has_epoch: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reset: Option<Reset>,
    member: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subscribed: Option<bool>,
    retention_ms: Option<i64>,
    #[serde(default, skip_serializing_if = "is_false")]
    retention_by_size: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    compacted: bool,
    log_start: Option<i64>,
    last_stable: Option<i64>,
    high_watermark: Option<i64>,
    /// Null where there is no such record, and absent where that is not known.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    oldest_unread_at: Option<Option<Timestamp>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    oldest_unread_offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    share_lag: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hidden: Option<(u64, Text)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    marks: Vec<(u64, Timestamp)>,
    /// Waiting records that are older than the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    older: Vec<(u64, Timestamp)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<Text>,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<Timestamp>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

impl Line {
    pub fn new(cluster: &Text, sample: &GroupSample) -> Self {
        let partitions = sample
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |one| PartitionLine::new(topic, one)));
        Self {
            version: Some(VERSION),
            at: sample.at,
            cluster: Some(cluster.clone()),
            group_id: sample.group_id.clone(),
            state: sample.state.clone(),
            group_type: sample.group_type.map(|kind| kind.name().into()),
            members: sample.members,
            never_joined: sample.never_joined,
            absent: sample.presence == Presence::Absent,
            problem: sample.presence.problem().cloned(),
            cluster_down: matches!(sample.presence, Presence::ClusterDown(_)),
            unreadable_topics: sample
                .topics
                .iter()
                .filter_map(|topic| Some((topic.topic.clone(), topic.problem.clone()?)))
                .collect(),
            partitions: partitions.collect(),
        }
    }

    pub fn into_sample(mut self) -> Result<GroupSample, LineError> {
        self.partitions.sort_by(|one, other| (&one.topic, one.partition).cmp(&(&other.topic, other.partition)));
        let twice =
            |pair: &&[PartitionLine]| (&pair[0].topic, pair[0].partition) == (&pair[1].topic, pair[1].partition);
        if let Some(pair) = self.partitions.windows(2).find(twice) {
            return Err(LineError::RepeatedPartition { topic: pair[0].topic.clone(), partition: pair[0].partition });
        }
        let mut topics: Vec<TopicSample> =
            self.partitions.chunk_by(|one, other| one.topic == other.topic).map(topic_sample).collect();
        for (topic, problem) in self.unreadable_topics {
            if topics.iter().all(|known| known.topic != topic) {
                topics.push(TopicSample { problem: Some(problem), ..TopicSample::new(topic, Vec::new()) });
            }
        }
        let presence = match self.problem {
            Some(problem) if self.cluster_down => Presence::ClusterDown(problem),
            Some(problem) => Presence::Unreadable(problem),
            None if self.absent => Presence::Absent,
            None => Presence::Found,
        };
        Ok(GroupSample {
            group_type: self.group_type.as_deref().and_then(GroupType::from_name),
            state: self.state,
            members: self.members,
            never_joined: self.never_joined,
            topics,
            ..GroupSample::without_topics(self.at, self.group_id, presence)
        })
    }
}

impl PartitionLine {
    fn new(topic: &TopicSample, sample: &PartitionSample) -> Self {
        let (oldest_unread_at, oldest_unread_offset) = match sample.head {
            Head::Record { offset, at } => (at.map(Some), offset.map(Offset::get)),
            Head::Nothing => (Some(None), None),
            Head::Unknown => (None, None),
        };
        let read = sample
            .times
            .iter()
            .zip(oldest_unread_offset)
            .flat_map(|(times, first)| times.oldest_from(Offset::new(first)));
        let older = read.take_while(|mark| Some(Some(mark.at)) < oldest_unread_at);
        let marks = topic.marks.iter().filter(|(partition, _)| *partition == sample.partition);
        Self {
            topic: topic.topic.clone(),
            topic_id: topic.topic_id.clone(),
            partition: sample.partition,
            committed: sample.commit.offset().map(Offset::to_wire),
            never_committed: sample.commit == Commit::Never,
            commit_has_epoch: sample.commit_has_epoch,
            reset: Some(sample.reset).filter(|reset| *reset != Reset::Unknown),
            member: sample.owner.as_ref().map(|owner| owner.consumer_id.clone()),
            subscribed: topic.subscribed,
            retention_ms: topic
                .retention
                .map(|retention| retention.millis.and_then(|millis| millis.try_into().ok()).unwrap_or(-1)),
            retention_by_size: topic.retention.is_some_and(|retention| retention.by_size),
            compacted: topic.retention.is_some_and(|retention| retention.compacted),
            log_start: sample.log_start.map(Offset::to_wire),
            last_stable: sample.last_stable.map(Offset::to_wire),
            high_watermark: sample.high_watermark.map(Offset::to_wire),
            oldest_unread_at,
            oldest_unread_offset,
            share_lag: sample.share_lag,
            hidden: sample.hidden.as_ref().map(|hidden| (hidden.offsets, hidden.why.clone())),
            marks: marks.map(|(_, mark)| (mark.offset.get(), mark.at)).collect(),
            older: older.map(|mark| (mark.offset.get(), mark.at)).collect(),
            problem: sample.problem.clone(),
        }
    }

    /// Other tools' recordings hold Kafka's −1 for "no offset".
    fn sample(&self) -> PartitionSample {
        let offset = |raw: Option<i64>| raw.and_then(Offset::from_wire);
        let (first, mut times) = (self.oldest_unread_offset.map(Offset::new), RecordTimes::default());
        self.older.iter().for_each(|&(offset, at)| times.push(Offset::new(offset), Some(at), at));
        times.note_read(Offset::ZERO..offset(self.high_watermark).unwrap_or(Offset::ZERO));
        PartitionSample {
            partition: self.partition,
            commit: match offset(self.committed) {
                Some(at) => Commit::At(at),
                None if self.never_committed || self.committed.is_some() => Commit::Never,
                None => Commit::Unknown,
            },
            log_start: offset(self.log_start),
            last_stable: offset(self.last_stable),
            high_watermark: offset(self.high_watermark),
            head: match self.oldest_unread_at {
                Some(None) => Head::Nothing,
                None if first.is_none() => Head::Unknown,
                at => Head::Record { offset: first, at: at.flatten() },
            },
            owner: self.member.clone().map(|consumer_id| Arc::new(Owner { consumer_id, client_id: None, host: None })),
            commit_has_epoch: self.commit_has_epoch,
            reset: self.reset.unwrap_or_default(),
            times: (!self.older.is_empty()).then(|| Arc::new(times)),
            share_lag: self.share_lag,
            hidden: self.hidden.clone().map(|(offsets, why)| Box::new(Hidden { offsets, why })),
            ..PartitionSample::unread(self.partition, self.problem.clone())
        }
    }
}

fn topic_sample(lines: &[PartitionLine]) -> TopicSample {
    let retention = |line: &PartitionLine| {
        let millis = u64::try_from(line.retention_ms?).ok();
        Some(Retention { millis, by_size: line.retention_by_size, compacted: line.compacted, size_limit: None })
    };
    let marks = lines.iter().flat_map(|line| {
        line.marks.iter().map(|&(offset, at)| (line.partition, Mark { offset: Offset::new(offset), at }))
    });
    TopicSample {
        topic_id: lines.iter().find_map(|line| line.topic_id.clone()),
        subscribed: lines.iter().find_map(|line| line.subscribed),
        retention: lines.iter().find_map(retention),
        marks: marks.collect(),
        ..TopicSample::new(lines[0].topic.clone(), lines.iter().map(PartitionLine::sample).collect())
    }
}
