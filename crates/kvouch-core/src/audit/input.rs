//! What the engine tells an audit of its settings, the groups and the log.

use std::collections::BTreeMap;

use super::Roster;
use crate::log::{Bounds, Leadership, Period};
use crate::{Offset, Text, Timestamp};

#[derive(Debug, Clone, Copy)]
pub struct AuditParams {
    /// When the groups were described. The receipts are read after that, and the log last.
    pub now: Timestamp,
    pub period: Period,
    pub window_millis: i64,
    pub latency_objective_millis: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GroupCommit {
    pub offset: Offset,
    /// Whether the commit has a leader epoch. A consumer's commit does, and an offset reset does not.
    pub by_consumer: bool,
}

/// A group that is audited.
#[derive(Debug, Clone, Default)]
pub struct Group {
    pub id: Text,
    /// The group's commit on each partition.
    pub commits: BTreeMap<i32, GroupCommit>,
    /// Each member's client id.
    pub members: Vec<Text>,
    /// Whether a member has one of the topic's partitions.
    pub is_assigned: bool,
    /// Why the commits and members could not be read.
    pub problem: Option<Text>,
    /// Past and present members. None if `__consumer_offsets` can't be read.
    pub roster: Option<Roster>,
}

/// The offsets of one audited partition.
#[derive(Debug, Clone)]
pub struct Log {
    pub bounds: Result<Bounds, Text>,
    /// The leader's log end offset, if the leader reveals it.
    pub log_end: Option<Offset>,
    pub first_at: Option<Timestamp>,
    /// The offset at which reading starts, since earlier records are too old for the period.
    pub read_from: Offset,
    /// Since a server's last round.
    pub leadership: Leadership,
}

impl Log {
    /// Whatever an earlier round has read from here on has been cut off.
    pub(super) fn intact_until(&self, bounds: &Bounds) -> Offset {
        self.leadership.previous_epoch_end.map_or(bounds.high_watermark, |end| end.min(bounds.high_watermark))
    }
}
