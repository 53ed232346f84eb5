//! Follows one mirror over time: carries each comparison on from the last, and raises its alerts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Cause, ComparisonResult, DeletedCopies, Finding, Log, Progress, Side, Sides};
use crate::alert::{
    Alert, AlertDetails, AlertKind, Alerts, EVENT_QUIET_SECONDS, Gate, Resolution, Severity, Signal, Subject,
};
use crate::checkpoint::{self, CheckpointError};
use crate::coverage::{Coverage, Gap, What};
use crate::finding::{Counts, Kind, Verdict, Weights};
use crate::log::Bounds;
use crate::named_enum::named_enum;
use crate::offset::length;
use crate::{Offset, OffsetRange, Text, Timestamp, TopicId, words};

/// The most findings that one comparison announces. The counts cover all findings.
const MOST_ANNOUNCED: usize = 1000;
const MOST_SHOWN: usize = 20;
/// If more ranges than this wait for their copies, a comparison settles nothing, to bound the state. The next one then
/// starts from the same place.
const MOST_OPEN: usize = 100_000;

named_enum! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
    pub enum MirrorStatus {
        CaughtUp => "caught_up",
        Copying => "copying",
        Stalled => "stalled",
        Unknown => "unknown",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MirrorReport {
    pub observed_at: Timestamp,
    pub status: MirrorStatus,
    pub verdict: Verdict,
    pub reason: String,
    pub not_covered: Coverage,
    /// When the counts began.
    pub since: Option<Timestamp>,
    pub verified: u64,
    /// The counts of final findings. Records that may yet be copied are not among them.
    pub totals: Counts,
    /// Records that wait for their copies, and offsets that have not been read yet.
    pub waiting: Option<u64>,
    /// How long the oldest waiting record has waited.
    pub delay_seconds: Option<f64>,
    /// The places where the copy has stalled, followed by the latest final findings.
    pub findings: Vec<Finding>,
    pub alerts: Vec<Alert>,
}

impl MirrorReport {
    /// The report to show once this one is too old to trust.
    pub fn gone_stale(&self, why: String) -> Self {
        let verdict = self.verdict.max(Verdict::Inconclusive);
        let not_covered = self.not_covered.clone().with([Gap::blocking(What::Offsets, why.clone())]);
        Self {
            status: MirrorStatus::Unknown,
            verdict,
            not_covered,
            reason: why,
            waiting: None,
            delay_seconds: None,
            ..self.clone()
        }
    }
}

/// What one comparison gives the engine to store and to send.
pub struct MirrorUpdate {
    pub report: MirrorReport,
    /// The alerts that fired or resolved.
    pub alerts: Vec<Alert>,
    pub findings: Vec<Finding>,
}

/// The state of one mirrored topic. All of it goes into the checkpoint.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MirrorState {
    /// The name and id of the topic on each side, to notice when one is recreated.
    topics: Sides<(Text, Option<TopicId>)>,
    progress: Progress,
    since: Option<Timestamp>,
    verified: u64,
    totals: Counts,
    latest: Vec<Finding>,
    unreadable_since: Option<Timestamp>,
    alerts: Alerts,
    #[serde(deserialize_with = "checkpoint::appended")]
    pub epochs: Sides<Vec<Option<i32>>>,
    /// What the comparisons have left out, without that being a fault.
    #[serde(deserialize_with = "checkpoint::appended")]
    left_out: Coverage,
    /// The records that waited when the source was deleted and created again, until the next comparison reports them.
    #[serde(skip)]
    deleted_with_topic: Vec<Finding>,
    /// Looked for anew with each comparison.
    #[serde(skip)]
    pub deleted_copies: Option<DeletedCopies>,
    #[serde(skip)]
    announced_deletion: Option<Kind>,
}

/// One comparison's findings, divided into final ones, stalls, and records that still wait.
#[derive(Default)]
struct SortedFindings {
    lasting: Vec<Finding>,
    lasting_counts: Counts,
    stalls: Vec<Finding>,
    waiting: u64,
    delay_seconds: f64,
}

impl MirrorState {
    pub fn to_bytes(&self) -> Vec<u8> {
        checkpoint::to_bytes(self)
    }

    /// Whether a comparison has been made. The first reads both logs whole.
    pub fn has_begun(&self) -> bool {
        self.since.is_some()
    }

    pub fn restore(bytes: &[u8]) -> Result<Self, CheckpointError> {
        checkpoint::read(bytes)
    }

    /// The progress that the next comparison starts from. It is reset if a topic was recreated or truncated.
    pub fn prepare(
        &mut self,
        now: Timestamp,
        topics: Sides<(Text, Option<TopicId>)>,
        logs: &Sides<Vec<Log>>,
    ) -> &Progress {
        let end = |side: Side, partition: usize| {
            let Log { bounds, leadership, .. } = logs[side].get(partition)?;
            bounds.as_ref().ok().map(|bounds| leadership.intact_until(bounds))
        };
        let is_cut = |side, (partition, read): (usize, Offset)| {
            partition >= logs[side].len() || end(side, partition).is_some_and(|end| end < read)
        };
        let read_of_source = self.progress.source.iter().map(|partition| partition.read_until);
        let truncated = read_of_source.enumerate().any(|one| is_cut(Side::Source, one))
            || self.progress.target.iter().copied().enumerate().any(|one| is_cut(Side::Target, one));
        if topics != self.topics || truncated {
            let is_recreated = topics.source.0 == self.topics.source.0 && topics.source.1 != self.topics.source.1;
            let waited = (0..).zip(&self.progress.source).filter(|_| is_recreated).flat_map(|(partition, progress)| {
                progress
                    .owed(progress.read_until)
                    .into_iter()
                    .filter_map(move |one| OffsetRange::until(partition, one.start, one.end))
            });
            let expired = |range| Finding::of_offsets(Kind::Expired, Some(Cause::DeletedAtSource), Side::Source, range);
            let deleted_with_topic = waited.map(expired).chain(std::mem::take(&mut self.deleted_with_topic)).collect();
            // The target still has the copies of the deleted topic's records, which are accounted for.
            let is_target_intact = topics.target == self.topics.target
                && !self.progress.target.iter().copied().enumerate().any(|one| is_cut(Side::Target, one));
            let mut progress = Progress::default();
            if is_recreated && is_target_intact && self.has_begun() {
                (progress.source, progress.target) = (vec![Arc::default()], std::mem::take(&mut self.progress.target));
            }
            let alerts = std::mem::take(&mut self.alerts);
            *self = Self { topics, progress, deleted_with_topic, alerts, ..Self::default() };
        }
        for side in Side::BOTH {
            self.epochs[side].resize(logs[side].len(), None);
            let read = self.epochs[side].iter_mut().zip(&logs[side]).filter(|(_, log)| log.bounds.is_ok());
            read.for_each(|(epoch, log)| *epoch = log.leadership.epoch);
        }
        if !self.progress.source.is_empty() {
            self.note_ends(now, logs);
        }
        &self.progress
    }

    /// Notes that the source did not exist at `empty_at`, so that no record has waited for longer, whatever its timestamp.
    pub fn begin_empty(&mut self, empty_at: Timestamp, topics: Sides<(Text, Option<TopicId>)>, logs: &Sides<Vec<Log>>) {
        let emptied = |log: &Log| {
            let empty = |bounds: Bounds| Bounds { last_stable: bounds.start, high_watermark: bounds.start, ..bounds };
            Log { bounds: log.bounds.clone().map(empty), ..log.clone() }
        };
        self.topics = topics;
        self.note_ends(empty_at, &Sides::from_fn(|side| logs[side].iter().map(emptied).collect()));
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Whether the mirror has been seen to change timestamps, so that they can't tell which record is the oldest.
    pub fn changes_timestamps(&self) -> bool {
        self.left_out.listed().any(|gap| gap.what == What::Timestamps)
    }

    /// Whether records waited for their copies at the last comparison.
    pub fn has_waiting(&self) -> bool {
        self.progress.source.iter().any(|partition| !partition.owed(partition.read_until).is_empty())
    }

    /// Takes the comparison that was made at `now` of `logs`, or the reason why there is none.
    pub fn observe(
        &mut self,
        subject: &Subject,
        now: Timestamp,
        grace_seconds: f64,
        weights: &Weights,
        compared: Result<(ComparisonResult, &Sides<Vec<Log>>), String>,
    ) -> MirrorUpdate {
        let (sorted, problem) = match compared {
            Ok((mut outcome, logs)) => (
                self.settle(now, grace_seconds, &mut outcome, logs),
                outcome.coverage.problems().next().map(String::from),
            ),
            Err(why) => (SortedFindings::default(), Some(why)),
        };
        let mut alerts = Vec::new();
        let worst = sorted.lasting_counts.found().map(|(kind, _)| weights.of(kind)).max();
        if let Some(worst) = worst.filter(|worst| *worst > Verdict::Holds) {
            let blamed = || sorted.lasting.iter().filter(|finding| weights.of(finding.kind) == worst);
            let first = blamed()
                .next()
                .map(|one| format!(", first {} of the {}: {}", one.range, one.side.name(), one.reason()));
            let reason = format!(
                "the copy of {} has {}{}",
                self.topics.source.0,
                sorted.lasting_counts.in_words(),
                first.unwrap_or_default()
            );
            let details =
                AlertDetails::new(severity_of(worst), reason, &[]).with_ranges(blamed().map(|finding| finding.range));
            alerts.extend(self.alerts.announce(subject, AlertKind::CopyDiffers, now, details, EVENT_QUIET_SECONDS));
        }
        let deleted = self.deleted_copies.filter(|one| weights.of(one.kind()) > Verdict::Holds);
        let announced = std::mem::replace(&mut self.announced_deletion, deleted.map(|one| one.kind()));
        if let Some(deleted) = deleted.filter(|one| Some(one.kind()) != announced) {
            let details = AlertDetails::new(severity_of(weights.of(deleted.kind())), deleted.reason(), &[]);
            alerts.extend(self.alerts.announce(subject, AlertKind::CopyDiffers, now, details, EVENT_QUIET_SECONDS));
        }
        alerts.extend(self.alerts.lapse(subject, AlertKind::CopyDiffers, now));

        let stall = sorted.stalls.first().map(|first| {
            let (partition, waited) = (first.range.partition, words::duration(sorted.delay_seconds));
            format!(
                "on partition {partition} of {}, {}; the oldest record has waited {waited}",
                self.topics.source.0,
                first.reason()
            )
        });
        let signal = match &stall {
            Some(reason) => Signal::Bad(
                AlertDetails::new(Severity::Page, reason.clone(), &[])
                    .with_ranges(sorted.stalls.iter().map(|one| one.range)),
            ),
            None if problem.is_some() => Signal::Unknown,
            None => Signal::Good,
        };
        let stalled_since = self.alerts.firing(AlertKind::MirrorStalled).map(|(since, _)| since);
        let ending = match stalled_since.and_then(|since| self.alerts.loss_since(since)) {
            Some(loss) => (Resolution::Vanished, format!("nothing is overdue any more, but {}", loss.reason)),
            None if stalled_since.is_some_and(|since| now.seconds_since(since) <= sorted.delay_seconds) => {
                (Resolution::Vanished, "not put right: the same records wait, and are within a longer grace".into())
            }
            None => (Resolution::Recovered, "no record is overdue".into()),
        };
        let gate = Gate::open(grace_seconds);
        alerts.extend(self.alerts.judge(subject, AlertKind::MirrorStalled, now, signal, gate, || ending));

        self.unreadable_since = problem.as_ref().map(|_| self.unreadable_since.unwrap_or(now).min(now));
        let signal = match (&problem, self.unreadable_since) {
            (Some(why), Some(since)) if now.seconds_since(since) >= grace_seconds => {
                Signal::bad(Severity::Page, format!("the copy can't be checked: {why}"))
            }
            (Some(_), _) => Signal::Borderline,
            (None, _) => Signal::Good,
        };
        let ending = || (Resolution::Recovered, "the copy is checked again".into());
        alerts.extend(self.alerts.judge(subject, AlertKind::MirrorUnreadable, now, signal, gate, ending));
        MirrorUpdate {
            report: self.report(subject, now, weights, &sorted, stall, problem),
            alerts,
            findings: sorted.lasting,
        }
    }

    /// The report while no comparison has been made, or the last is too old.
    pub fn unchecked(&self, subject: &Subject, now: Timestamp, weights: &Weights, why: String) -> MirrorReport {
        self.report(subject, now, weights, &SortedFindings::default(), None, Some(why))
    }

    fn note_ends(&mut self, now: Timestamp, logs: &Sides<Vec<Log>>) {
        self.progress.source.resize_with(logs.source.len(), Arc::default);
        self.progress.target.resize(logs.target.len(), Offset::ZERO);
        for (progress, log) in self.progress.source.iter_mut().zip(&logs.source) {
            log.bounds.iter().for_each(|bounds| Arc::make_mut(progress).observe(now, bounds));
        }
    }

    fn settle(
        &mut self,
        now: Timestamp,
        grace_seconds: f64,
        outcome: &mut ComparisonResult,
        logs: &Sides<Vec<Log>>,
    ) -> SortedFindings {
        let before = self.progress.clone();
        self.note_ends(now, logs);
        let (mut sorted, mut open) = (SortedFindings::default(), 0);
        for ((progress, reached), log) in self.progress.source.iter_mut().zip(&outcome.reached.source).zip(&logs.source)
        {
            let (Some(reached), Ok(bounds)) = (reached, &log.bounds) else { continue };
            Arc::make_mut(progress).advance(*reached);
            sorted.waiting += progress.owed(bounds.high_watermark).iter().map(length).sum::<u64>();
        }
        for finding in self.deleted_with_topic.drain(..) {
            sorted.lasting_counts[finding.kind] += finding.count;
            sorted.lasting.push(finding);
        }
        for finding in outcome.findings.by_ref().filter(|finding| finding.cause != Some(Cause::Unreadable)) {
            open += usize::from(finding.is_open());
            let mut is_stalled = finding.cause == Some(Cause::Stalled);
            let progress =
                self.progress.source.get_mut(finding.range.partition as usize).filter(|_| finding.side == Side::Source);
            if let Some(progress) = progress.map(Arc::make_mut) {
                if open <= MOST_OPEN {
                    progress.record(&finding);
                }
                if finding.is_open() && finding.cause != Some(Cause::CopiedUncommitted) {
                    sorted.waiting += finding.count;
                    let (least, most) = progress.waited(now, finding.range.from, finding.first_at);
                    sorted.delay_seconds = sorted.delay_seconds.max(most);
                    is_stalled |= finding.cause == Some(Cause::OpenTransaction) && least > grace_seconds;
                }
            }
            if is_stalled && sorted.stalls.len() < MOST_SHOWN {
                sorted.stalls.push(finding);
            } else if !finding.is_open() {
                sorted.lasting_counts[finding.kind] += finding.count;
                sorted.lasting.extend((sorted.lasting.len() < MOST_ANNOUNCED).then_some(finding));
            }
        }
        if open > MOST_OPEN {
            self.progress = before;
            return SortedFindings { lasting: Vec::new(), lasting_counts: Counts::default(), ..sorted };
        }
        self.progress.source.iter_mut().for_each(|progress| Arc::make_mut(progress).merge_ranges());
        for (until, reached) in self.progress.target.iter_mut().zip(&outcome.reached.target) {
            *until = reached.map_or(*until, |reached| reached.end.max(*until));
        }
        self.progress.records_move |= outcome.records_move;
        self.progress.key_places = std::mem::take(&mut outcome.key_places).into();
        // Only the first comparison sees what had been deleted before it, and only one with new records sees their timestamps.
        let lasting = self.left_out.listed().filter(|gap| matches!(gap.what, What::Deleted | What::Timestamps));
        self.left_out = lasting.chain(outcome.coverage.listed()).cloned().collect();
        if logs.target.iter().flat_map(|log| &log.bounds).any(|bounds| bounds.start > Offset::ZERO) {
            self.left_out.add(Gap::listed(What::Deleted, "how many copies the target has deleted since they arrived"));
        }
        self.since.get_or_insert(now);
        self.verified += outcome.verified;
        self.totals.add(&sorted.lasting_counts);
        self.latest.splice(..0, sorted.lasting.iter().take(MOST_SHOWN).copied());
        self.latest.truncate(MOST_SHOWN);
        sorted
    }

    fn report(
        &self,
        subject: &Subject,
        now: Timestamp,
        weights: &Weights,
        sorted: &SortedFindings,
        stall: Option<String>,
        problem: Option<String>,
    ) -> MirrorReport {
        let is_known = problem.is_none();
        let coverage = self.left_out.clone().with(problem.clone().map(|why| Gap::blocking(What::Offsets, why)));
        let mut counts = self.totals;
        counts[Kind::Missing] += u64::from(stall.is_some());
        self.deleted_copies.iter().for_each(|deleted| counts[deleted.kind()] += 1);
        let found = self.totals.found().next().map(|_| format!("found so far: {}", self.totals.in_words()));
        let (status, state) = match (stall, problem) {
            (Some(stall), _) => (MirrorStatus::Stalled, stall),
            (None, Some(problem)) => (MirrorStatus::Unknown, problem),
            _ if sorted.waiting > 0 => (MirrorStatus::Copying, "no record is overdue".into()),
            _ => (MirrorStatus::CaughtUp, "no record waits".into()),
        };
        MirrorReport {
            observed_at: now,
            status,
            verdict: weights.verdict(&counts, &coverage),
            not_covered: coverage.with(weights.gaps(&counts)),
            reason: self
                .deleted_copies
                .map(|one| one.reason())
                .into_iter()
                .chain([state])
                .chain(found)
                .collect::<Vec<_>>()
                .join("; "),
            since: self.since,
            verified: self.verified,
            totals: self.totals,
            waiting: is_known.then_some(sorted.waiting),
            delay_seconds: is_known.then_some(sorted.delay_seconds),
            findings: sorted.stalls.iter().chain(&self.latest).copied().collect(),
            alerts: self.alerts.active(subject, now),
        }
    }
}

fn severity_of(verdict: Verdict) -> Severity {
    if verdict == Verdict::Violated { Severity::Page } else { Severity::Ticket }
}
