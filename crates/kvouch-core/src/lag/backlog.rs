//! What waits on one partition, from one sample's offsets alone.

use serde::{Deserialize, Serialize};

use super::{Commit, Head, PartitionSample};
use crate::{Offset, Timestamp};

#[derive(Debug, Clone, Copy)]
pub(super) enum OffsetReading {
    Unreadable,
    /// The commit lies past the end of the log.
    BeyondEnd,
    Known(Backlog),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Backlog {
    pub commit: Option<Offset>,
    pub log_start: Offset,
    /// Where the group will read next: its commit, or the log's start if that is later.
    pub position: Offset,
    pub end: Offset,
    /// Where the consumer must stop. This is before `end` if a transaction is open.
    pub readable_end: Offset,
    pub waiting: u64,
    /// Whether a real record is known to wait. Otherwise the lag may consist of transaction markers only.
    pub proven: bool,
    pub head_at: Option<Timestamp>,
    /// Whether an open transaction keeps the consumer from its next record. Unknown without the last stable offset.
    pub blocked: Option<bool>,
}

/// The last sample in which the offsets could be read.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct LastSample {
    pub at: Timestamp,
    pub commit: Option<Offset>,
    pub position: Offset,
    pub end: Offset,
    pub readable_end: Offset,
    pub waiting: u64,
    pub head_at: Option<Timestamp>,
}

impl OffsetReading {
    pub fn of(sample: &PartitionSample) -> Self {
        let Some(end) = sample.high_watermark else { return Self::Unreadable };
        let commit = sample.commit.offset();
        if commit.is_some_and(|commit| commit > end) {
            return Self::BeyondEnd;
        }
        // With the commit at the end, it makes no difference where the log starts.
        let Some(log_start) = sample.log_start.or(commit.filter(|commit| *commit == end)) else {
            return Self::Unreadable;
        };
        let log_start = log_start.min(end);
        let Some(position) = sample.commit.position(log_start) else { return Self::Unreadable };

        // A commit past the last stable offset comes from a `read_uncommitted` consumer, which no transaction blocks.
        let held_at = sample.last_stable.filter(|stable| (position..end).contains(stable));
        let (first, head_at) = match sample.head {
            Head::Record { offset, at } => (offset, at),
            Head::Nothing | Head::Unknown => (None, None),
        };
        let blocked = held_at.is_some_and(|stable| match first {
            Some(first) => first >= stable,
            // An application that commits "last record + 1" stops one marker short.
            None => sample.head == Head::Nothing || stable.past(position) <= 1,
        });
        let waiting = match (sample.share_lag, sample.head) {
            (Some(lag), _) => lag,
            (None, Head::Nothing) if held_at.is_none() => 0,
            (None, _) => end.past(position),
        };
        let read = matches!(sample.head, Head::Record { .. }) || held_at.is_some();
        Self::Known(Backlog {
            commit,
            log_start,
            position,
            end,
            readable_end: held_at.unwrap_or(end),
            waiting,
            proven: read && sample.commit != Commit::Never,
            head_at,
            blocked: sample.last_stable.map(|_| blocked && waiting > 0),
        })
    }

    pub fn backlog(&self) -> Option<&Backlog> {
        match self {
            Self::Known(backlog) => Some(backlog),
            Self::Unreadable | Self::BeyondEnd => None,
        }
    }
}
