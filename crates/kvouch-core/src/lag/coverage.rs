//! What the verdict on a group and topic leaves unexamined.

use super::Commit;
use super::group::{GroupTopic, PartitionResult};
use super::judgement::{Doubt, Risk};
use super::progress::PartitionHistory;
use super::times::{credible, why_not_credible};
use super::{Head, PartitionSample};
use crate::Offset;
use crate::coverage::{Coverage, Gap, What};
use crate::offset::length;
use crate::words::partitions;

pub(super) const UNPROVEN_WORK: &str =
    "the commit passed many records in one step, which fast work and a skip both do: only an audit shows which it was";

pub(super) const BEHIND_THE_COMMIT: &str =
    "whether the records behind the commit were read or skipped: only an audit shows that";

pub(super) fn coverage(topic: &GroupTopic<'_>, judged: &[PartitionResult]) -> Coverage {
    let (policy, mut coverage) = (topic.context.policy, Coverage::default());
    let waiting = || {
        let pairs = topic.sample.partitions.iter().zip(judged);
        pairs.filter_map(|(sample, one)| Some((sample, one.reading.backlog().filter(|backlog| backlog.waiting > 0)?)))
    };
    let has_backlog = waiting().next().is_some();
    if topic.abandoned {
        let detail = "the backlog of a topic to which no member subscribes, unless you name the topic";
        return has_backlog.then(|| Gap::listed(What::Deadlines, detail)).into_iter().collect();
    }
    for one in judged {
        match one.judgement.risk {
            Risk::Unknown(doubt) if policy.has_deadline() || doubt >= Doubt::Hidden => coverage.add(doubt.gap()),
            _ => {}
        }
    }
    coverage.extend(turn_gap(topic, judged));
    if has_backlog && policy.needs_timestamps() {
        let undated = waiting().find_map(|(sample, backlog)| {
            let in_head = if let Head::Record { at, .. } = sample.head { Some(at) } else { None };
            let in_head = in_head.filter(|at| credible(*at, topic.context.now).is_none());
            in_head.or_else(|| sample.times.as_ref()?.undated_from(backlog.position))
        });
        coverage.extend(undated.map(|at| Gap::listed(What::Timestamps, why_not_credible(at))));
        let unread = waiting().map(|(sample, backlog)| match &sample.times {
            Some(times) => times.unread(backlog.position..backlog.end).map(|range| length(&range)).sum(),
            None => backlog.waiting.saturating_sub(u64::from(sample.head != Head::Unknown)),
        });
        let detail =
            "the ages of waiting records that were not read, which are taken to be no older than those before them";
        let unread = Some(unread.fold(0, u64::saturating_add)).filter(|offsets| *offsets > 0);
        let gap = if coverage.gaps().contains(&Doubt::MayBeOlder.gap()) { None } else { unread };
        coverage.extend(gap.map(|offsets| Gap::listed(What::Ages, detail).counting(offsets)));
    }
    if policy.deadline_field.is_some() && waiting().any(|(_, backlog)| backlog.readable_end < backlog.end) {
        coverage.add(Gap::listed(
            What::Deadlines,
            "the deadlines of the records behind an open transaction, until it ends",
        ));
    }
    let is_end_unread = |sample: &PartitionSample| sample.is_end_unread;
    let listed = [
        (
            has_backlog && !policy.has_deadline(),
            What::Deadlines,
            "whether the backlog is on time, since no deadline was given",
        ),
        (
            has_backlog && topic.log.retention.is_none(),
            What::Settings,
            "loss to retention, since the topic's settings could not be read",
        ),
        (
            topic.log.retention.is_some_and(|retention| retention.size_limit.is_some())
                && waiting()
                    .any(|(sample, _)| sample.times.as_ref().is_none_or(|times| times.bytes_per_offset().is_none())),
            What::Deleted,
            "loss to retention.bytes, since the sizes of the waiting records were not read",
        ),
        (
            topic.sample.partitions.iter().any(|one| one.commit == Commit::Never && one.log_start > Some(Offset::ZERO)),
            What::Deleted,
            "records that were deleted from a partition on which the group has never committed",
        ),
        (
            topic.sample.partitions.iter().any(is_end_unread),
            What::Hidden,
            "records hidden above the high watermark, since the log's end could not be read",
        ),
    ];
    coverage.extend(listed.into_iter().filter(|one| one.0).map(|(_, what, detail)| Gap::listed(what, detail)));
    if topic.history.unproven_at.is_some() {
        let is_like_a_skip = policy.has_deadline() && topic.history.unverified_at == topic.history.unproven_at;
        let gap = if is_like_a_skip { Gap::blocking } else { Gap::listed };
        coverage.add(gap(What::Skips, UNPROVEN_WORK));
    }
    coverage
}

/// The forecast assumes that a partition gets its turn. One that has never been seen to move may be paused for good.
pub(super) fn turn_gap(topic: &GroupTopic<'_>, judged: &[PartitionResult]) -> Option<Gap> {
    topic.context.policy.has_deadline().then_some(())?;
    let waiting = topic.history.partitions.iter().zip(judged).filter_map(|(history, one)| {
        (one.judgement.is_passed_over && matches!(one.judgement.risk, Risk::Fine { .. })).then_some(history)
    });
    let (unproven, proven): (Vec<_>, Vec<_>) = waiting.partition(|history| history.last_progress_at.is_none());
    let named = |all: &[&PartitionHistory]| partitions(&Vec::from_iter(all.iter().map(|history| history.partition)));
    if unproven.is_empty() {
        let detail = || format!("whether the member returns to {}, while it works on others", named(&proven));
        return (!proven.is_empty()).then(|| Gap::listed(What::Progress, detail()));
    }
    let detail = format!(
        "no progress has been seen on {}, while the member works on others: watch for longer",
        named(&unproven)
    );
    Some(Gap::blocking(What::Progress, detail))
}

impl Doubt {
    fn gap(self) -> Gap {
        let (what, detail) = match self {
            Self::MayBeMarkers => {
                (What::Records, "whether the lag is records or only markers: that needs Read, and no --metadata-only")
            }
            Self::NeverCommitted => (What::Progress, "where the group stands on a partition, until it commits there"),
            Self::RateUnknown => (What::Progress, "the group's rate, until it has been watched for more commits"),
            Self::AgeUnknown => (What::Ages, "how old the waiting records are, until they are read or seen to arrive"),
            Self::MayBeOlder => (
                What::Ages,
                "the ages of unread records, on a topic whose timestamps are out of order: raise --age-budget, or \
                 count the SLA from arrival",
            ),
            Self::DeadlinesUnread => (What::Deadlines, "the deadlines of the records that have not been read yet"),
            Self::NoDeadlineInRecord => {
                (What::Deadlines, "records that carry no deadline: give an SLA to fall back on")
            }
            Self::FieldNeverSeen => {
                (What::Deadlines, "the records' own deadlines, until one has the field: check its name")
            }
            Self::NearSizeLimit => {
                (What::Deleted, "whether retention.bytes deletes records first: raise it, or speed the group up")
            }
            Self::DeadlineUnreadable => (
                What::Deadlines,
                "records whose deadline can't be read: write it with its zone, and check the spelling of its name",
            ),
            Self::NoProgressYet => (What::Progress, "whether the group moves, until it commits or counts as stalled"),
            Self::Rewinding => (What::Progress, "whether the group gets anywhere, until its commit stops going back"),
            Self::NoMembers => (What::Progress, "whether the group goes on, until a member joins"),
            Self::OpenTransaction => (What::Records, "records behind an open transaction, until it ends"),
            Self::Hidden => (What::Hidden, "records above the high watermark, until they are replicated"),
            Self::Unreadable => (What::Offsets, "partitions whose offsets could not be read, or do not fit the log"),
        };
        Gap::blocking(what, detail)
    }
}
