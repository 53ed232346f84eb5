//! What to tell when a group's commits go while nothing is known to wait.
//!
//! The topic is not watched for that group any more, so this is the last chance to say that its deadline may be missed.

use super::alerting::Alerter;
use super::topic::TopicHistory;
use crate::Timestamp;
use crate::alert::{AlertDetails, Severity};

/// The offsets of a group that has been out of use for longer than this just expire.
const RECENT_USE_SECONDS: f64 = 86_400.0;

/// How a group used a topic until its commits went.
pub(super) struct FormerUse {
    is_recent: bool,
    /// Whether the group was seen to move, and that was long ago.
    is_disused: bool,
}

impl FormerUse {
    /// None for a group that had no commits there, or had given the topic up.
    pub fn of(history: &TopicHistory, now: Timestamp) -> Option<Self> {
        let (partitions, is_recent) = (&history.partitions, |at| now.seconds_since(at) < RECENT_USE_SECONDS);
        let is_recent =
            partitions.iter().any(|one| one.had_owner || one.last_progress_at.map_or(one.member.is_some(), is_recent));
        let is_disused = !is_recent && partitions.iter().any(|one| one.last_progress_at.is_some());
        (!history.unsubscribed && history.has_commits()).then_some(Self { is_recent, is_disused })
    }

    /// `is_gone` is false where the group reads a new topic of the same name. `is_named` says that an SLA or `--group`
    /// names the group, so that it is meant to be there.
    pub fn alert(&self, alerter: &Alerter<'_>, is_gone: bool, is_named: bool) -> Option<AlertDetails> {
        let (pages, reason) = if alerter.may_have_missed_page {
            (
                is_named || !self.is_disused,
                "the commits went while the group was not watched: records may have been waiting",
            )
        } else if alerter.has_deadline && is_gone && self.is_recent {
            (
                is_named,
                "the commits are gone: nothing waited at the last sample, but new records will raise no alert for this group",
            )
        } else {
            return None;
        };
        Some(AlertDetails::new(if pages { Severity::Page } else { Severity::Ticket }, reason.into(), &[]))
    }
}

/// For a group that has not come back to a topic that was created again at `since`.
pub(super) fn not_returned(alerter: &Alerter<'_>, since: Timestamp) -> Option<AlertDetails> {
    let reason = "the topic was deleted and created again, and the group has not come back to it";
    let is_due = alerter.has_deadline && alerter.now.seconds_since(since) >= alerter.patience_seconds;
    is_due.then(|| AlertDetails::new(Severity::Page, reason.into(), &[]))
}
