//! What waits on one partition, from one sample's offsets alone.

use super::{Commit, Head, PartitionSample};
use crate::{Offset, Timestamp};

#[derive(Debug, Clone, Copy)]
pub(super) enum Reading {
    Unreadable,
    /// The commit lies past the end of the log.
    BeyondEnd,
    Known(Backlog),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Backlog {
    pub commit: Option<Offset>,
    pub log_start: Offset,
    pub position: Offset,
    pub end: Offset,
    /// Where the consumer must stop: an open transaction holds it short of `end`.
    pub readable_end: Offset,
    pub waiting: u64,
    /// Whether a waiting record was read, so that more than markers are known to wait.
    pub proven: bool,
    pub head_at: Option<Timestamp>,
    /// Unknown without the last stable offset.
    pub blocked: Option<bool>,
}

impl Reading {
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

        // A commit past the last stable offset comes from a consumer that does not wait for transactions.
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
