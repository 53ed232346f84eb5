//! One sample of a consumer group's offsets: the input of every rule about lag.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Mark, RecordDeadlines, RecordTimes};
use crate::named_enum::named_enum;
use crate::{Offset, Text, Timestamp, TopicId};

#[derive(Debug, Clone)]
pub struct GroupSample {
    pub at: Timestamp,
    pub group_id: Text,
    pub group_type: Option<GroupType>,
    /// The group's state as the broker names it, such as `Stable`.
    pub state: Option<Text>,
    pub members: Option<u32>,
    /// Whether no member has ever joined, as where consumers only call `assign()`.
    pub never_joined: bool,
    pub presence: Presence,
    /// Whether the user asked for this group by its exact name, so that its absence is worth saying.
    pub named: bool,
    pub topics: Vec<TopicSample>,
}

impl GroupSample {
    pub fn without_topics(at: Timestamp, group_id: Text, presence: Presence) -> Self {
        Self {
            at,
            group_id,
            group_type: None,
            state: None,
            members: None,
            never_joined: false,
            presence,
            named: false,
            topics: Vec::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        let is_so_named = || self.state.as_deref().is_some_and(|state| state.eq_ignore_ascii_case("Empty"));
        self.members.map_or_else(is_so_named, |members| members == 0)
    }

    pub(super) fn is_rebalancing(&self) -> bool {
        const STATES: [&str; 4] = ["PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling"];
        self.state.as_deref().is_some_and(|state| STATES.iter().any(|known| known.eq_ignore_ascii_case(state)))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Presence {
    /// The group's commits were read. It has none on a topic that the sample lacks.
    Found,
    /// Every coordinator answered, and none knows the group.
    Absent,
    Unreadable(Text),
    /// No broker answered. That is one fault, not one for each group.
    ClusterDown(Text),
}

impl Presence {
    pub fn problem(&self) -> Option<&Text> {
        match self {
            Self::Unreadable(why) | Self::ClusterDown(why) => Some(why),
            Self::Found | Self::Absent => None,
        }
    }
}

named_enum! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
    pub enum GroupType {
        Classic => "classic",
        Consumer => "consumer",
        Streams => "streams",
        Share => "share",
    }
}

impl GroupType {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }
}

#[derive(Debug, Clone)]
pub struct TopicSample {
    pub topic: Text,
    pub topic_id: Option<TopicId>,
    /// Whether a member subscribes to the topic; unknown for a group without members.
    pub subscribed: Option<bool>,
    pub retention: Option<Retention>,
    /// Why not even the topic's partitions are known.
    pub problem: Option<Text>,
    /// Sorted by partition number.
    pub partitions: Vec<PartitionSample>,
    /// The results of timestamp look-ups since the last sample, each with its partition.
    pub marks: Vec<(i32, Mark)>,
}

impl TopicSample {
    pub fn new(topic: Text, partitions: Vec<PartitionSample>) -> Self {
        Self { topic, topic_id: None, subscribed: None, retention: None, problem: None, partitions, marks: Vec::new() }
    }
}

/// What a topic's settings say of how records leave it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// `retention.ms`. None if records are not deleted by age.
    pub millis: Option<u64>,
    pub by_size: bool,
    pub compacted: bool,
    /// Not stored, since the first sweep reads it again.
    #[serde(skip)]
    pub size_limit: Option<SizeLimit>,
}

/// Kafka deletes whole segments. So a partition keeps at least `retention.bytes`, and at most one segment more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SizeLimit {
    pub retention_bytes: u64,
    pub segment_bytes: u64,
}

#[derive(Debug, Clone)]
pub struct PartitionSample {
    pub partition: i32,
    pub commit: Commit,
    /// Whether the commit names a leader epoch. Most consumers' commits do, and a reset does not.
    pub commit_has_epoch: bool,
    pub reset: Reset,
    pub log_start: Option<Offset>,
    pub last_stable: Option<Offset>,
    pub high_watermark: Option<Offset>,
    pub head: Head,
    pub owner: Option<Arc<Owner>>,
    /// A share group finishes records out of order, so only the broker can count what is left.
    pub share_lag: Option<u64>,
    /// The deadlines that the waiting records carry, where the policy reads them.
    pub deadlines: Option<Arc<RecordDeadlines>>,
    /// The timestamps of the waiting records, where the policy counts from those.
    pub times: Option<Arc<RecordTimes>>,
    pub hidden: Option<Box<Hidden>>,
    /// Whether the end of a replicated log could not be read, so that `hidden` says nothing.
    pub is_end_unread: bool,
    /// Why one of the offsets could not be read.
    pub problem: Option<Text>,
}

impl PartitionSample {
    pub fn unread(partition: i32, problem: Option<Text>) -> Self {
        Self {
            partition,
            commit: Commit::Unknown,
            commit_has_epoch: false,
            reset: Reset::Unknown,
            log_start: None,
            last_stable: None,
            high_watermark: None,
            head: Head::Unknown,
            owner: None,
            share_lag: None,
            deadlines: None,
            times: None,
            hidden: None,
            is_end_unread: false,
            problem,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Commit {
    At(Offset),
    Never,
    Unknown,
}

impl Commit {
    pub fn offset(self) -> Option<Offset> {
        match self {
            Self::At(offset) => Some(offset),
            Self::Never | Self::Unknown => None,
        }
    }

    /// Where the group will read next, at the earliest.
    pub fn position(self, log_start: Offset) -> Option<Offset> {
        match self {
            Self::At(offset) => Some(offset.max(log_start)),
            Self::Never => Some(log_start),
            Self::Unknown => None,
        }
    }
}

/// What the coordinator's log shows of commits that were made without members since the last sample.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reset {
    #[default]
    Unknown,
    None,
    /// `from` is the commit before, if that was in the part of the log that was read.
    Made {
        from: Option<Offset>,
        to: Offset,
    },
    /// The commit was deleted, as with its group. `to` is the first commit after that, if there has been one.
    Deleted {
        from: Option<Offset>,
        to: Option<Offset>,
    },
}

/// Records that have stayed above the high watermark for longer than replication takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hidden {
    pub offsets: u64,
    pub why: Text,
}

/// The first data record at or after the group's position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Head {
    /// The time is none if the producer set none. The offset is none if a recorded timeline leaves it out.
    Record {
        offset: Option<Offset>,
        at: Option<Timestamp>,
    },
    /// Only markers, aborted records and compacted offsets lie between the position and the high watermark.
    Nothing,
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub consumer_id: String,
    pub client_id: Option<String>,
    pub host: Option<String>,
}
