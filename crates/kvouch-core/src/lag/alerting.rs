//! Turns the judgement of a group and topic into alerts.
//!
//! A backlog has one page, `backlog_at_risk`, whatever the cause, because a stall that goes on to miss its deadline is
//! one incident.

use serde::{Deserialize, Serialize};

use super::group::{GroupTopic, PartitionResult};
use super::judgement::{Doubt, Risk};
use super::loss_detector::{DetectedLoss, LossSign};
use super::progress::PartitionHistory;
use super::topic::TopicHistory;
use super::{Findings, Loss, PartitionSample, Status, TopicReport, explain, open_deadline};
use crate::alert::{Alert, AlertDetails, AlertKind, Alerts, Gate, Resolution, Severity, Signal, Subject};
use crate::{OffsetRange, Timestamp, words};

const REBALANCE_COOLDOWN_SECONDS: f64 = 60.0;
/// Without an SLA, only a backlog this young shows that a group is no longer behind. Consumers commit every 5 s by default.
const KEEPING_UP_SECONDS: f64 = 5.0;
/// So many waiting records without the deadline field, and none ever with it, suggest that its name is wrong.
const FEWEST_WITHOUT_FIELD: u64 = 20;
const UNVERIFIED: &str = "the backlog went in one step, by work or by a skip: only an audit shows that every record was \
                          received. kvouch rules out a reset where it may read __consumer_offsets";
const ABORTED: &str =
    "not put right: the transaction that held the records was aborted, so their producer must send them again";
const SLA_CHANGED: &str = "not put right: the SLA was changed, and the backlog still waits";
pub(super) const LOSSES: [AlertKind; 4] =
    [AlertKind::LogTruncated, AlertKind::OffsetsExpired, AlertKind::CommitJumped, AlertKind::CommitsVanished];
const CONDITIONS: [AlertKind; 7] = [
    AlertKind::NeverCommitted,
    AlertKind::OpenDeadline,
    AlertKind::DeadlineUnreadable,
    AlertKind::BacklogAtRisk,
    AlertKind::Stalled,
    AlertKind::OffsetsUnreadable,
    AlertKind::CommitBeyondEnd,
];

/// When the current series of rebalances began, and when the last was seen. A quiet cooldown ends the series.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Rebalances {
    first_and_last: Option<(Timestamp, Timestamp)>,
}

impl Rebalances {
    pub fn observe(&mut self, now: Timestamp, rebalancing: bool) {
        self.first_and_last = match self.first_and_last {
            Some((first, _)) if rebalancing => Some((first, now)),
            None if rebalancing => Some((now, now)),
            run => run.filter(|(_, last)| now.seconds_since(*last) <= REBALANCE_COOLDOWN_SECONDS),
        };
    }

    /// A page waits out a rebalance and its cooldown, but not a rebalance that never ends.
    pub fn gate(&self, now: Timestamp, stall_after_seconds: f64) -> Gate {
        Gate {
            may_fire: self.first_and_last.is_none_or(|(first, _)| now.seconds_since(first) >= stall_after_seconds),
            ..Gate::open(stall_after_seconds)
        }
    }
}

/// Updates the alerts of one subject for one sample, and adds their changes to `findings`.
pub(super) struct Alerter<'a> {
    pub now: Timestamp,
    pub subject: Subject,
    pub gate: Gate,
    /// How long something may be unreadable before that pages.
    pub patience_seconds: f64,
    pub has_deadline: bool,
    /// The time since the last sample.
    pub gap_seconds: f64,
    /// Whether a deadline applies, and the gap since the last sample is so long that a page may have been missed.
    pub may_have_missed_page: bool,
    pub findings: &'a mut Findings,
}

impl Alerter<'_> {
    /// Updates all alerts of a topic. `excused` is set while the whole cluster is down, which has one alert of its own.
    pub fn topic(
        &mut self,
        topic: &mut GroupTopic<'_>,
        judged: &[PartitionResult],
        report: &mut TopicReport,
        excused: bool,
    ) {
        let context = topic.context;
        // A rebalance must not hold a page back until the deadline has passed.
        let time_left = report.remaining_budget_seconds.zip(context.budget_seconds);
        self.gate.may_fire |= time_left.is_some_and(|(left, budget)| left <= budget / 2.0);
        let is_lacking = report.records_without_deadline >= Some(FEWEST_WITHOUT_FIELD);
        let never_seen = || explain::field_never_seen(topic).filter(|_| is_lacking);
        let in_records = match explain::unreadable_deadline(topic, judged).or_else(never_seen) {
            Some(reason) => Signal::bad(Severity::Ticket, reason),
            None if report.partial && context.policy.deadline_field.is_some() => Signal::Unknown,
            None => Signal::Good,
        };
        for (kind, signal) in open_deadline::check(context.policy, self.now, in_records, report) {
            self.judge(&mut topic.history.alerts, kind, signal, &report.reason);
        }
        self.never_committed(topic, judged, report);
        let history = &mut *topic.history;
        let vanished: Vec<DetectedLoss> =
            judged.iter().filter_map(|judged| judged.change.vanished.as_deref().copied()).collect();
        self.losses(&mut history.alerts, &vanished, report.status == Status::Expired);

        // A run that could not store its last results may have ended the alert in the gap, so the new trouble pages anew.
        let is_new_trouble =
            |one: &PartitionHistory| (one.moved_unseen && one.stalled) || (one.cleared_unseen && one.at_risk);
        let is_anew = history.partitions.iter().any(is_new_trouble);
        if is_anew || !history.alerts.is_paging() {
            history.partitions.iter_mut().for_each(|partition| partition.cleared_unseen = false);
        }
        if is_anew {
            history.partitions.iter_mut().for_each(|partition| partition.moved_unseen = false);
            for kind in [AlertKind::BacklogAtRisk, AlertKind::Stalled] {
                let why = "not put right: the group moved while it was not watched, and is in trouble again";
                self.findings.alerts.extend(history.alerts.withdraw(&self.subject, kind, self.now, why));
            }
        }

        let at_fault = |test: &dyn Fn(&PartitionResult) -> bool| -> Vec<i32> {
            report
                .partitions
                .iter()
                .zip(judged)
                .filter(|(_, judged)| test(judged))
                .map(|(one, _)| one.partition)
                .collect()
        };
        let any = |test: &dyn Fn(Risk) -> bool| judged.iter().any(|judged| test(judged.judgement.risk));
        let blind = judged.is_empty()
            || judged.iter().any(|judged| judged.judgement.status == Status::Unknown)
            || history
                .partitions
                .iter()
                .any(|partition| partition.moved_unseen || partition.stall_may_continue || partition.surge.is_some());
        let signal = |severity, partitions: Vec<i32>, otherwise| match partitions.is_empty() {
            false => Signal::Bad(AlertDetails::new(severity, report.reason.clone(), &partitions)),
            true => otherwise,
        };
        let unless_blind = if blind { Signal::Unknown } else { Signal::Good };
        // A backlog that may not exist can't have fired the page, so it does not keep the page from resolving.
        let in_doubt = |risk| matches!(risk, Risk::Unknown(doubt) if !doubt.may_be_nothing());
        let is_left_unjudged =
            topic.has_lost_sla && report.oldest_unread_age_seconds.is_none_or(|age| age > KEEPING_UP_SECONDS);
        let short_of_risk = if any(&|risk| matches!(risk, Risk::Real { .. } | Risk::Fine { clear: false })) {
            Signal::Borderline
        } else if any(&in_doubt) || is_left_unjudged {
            Signal::Unknown
        } else {
            unless_blind.clone()
        };
        let pressing = at_fault(&|judged| matches!(judged.judgement.risk, Risk::Real { firm: true, .. }));
        let idling = at_fault(&|judged| {
            matches!(judged.judgement.risk, Risk::Real { cause, firm: false } if cause.is_standstill())
                && judged.judgement.idle_seconds >= judged.judgement.stall_seconds
        });
        let still_idle = if any(&|risk| matches!(risk, Risk::Real { cause, .. } if cause.is_standstill())) {
            Signal::Borderline
        } else {
            unless_blind.clone()
        };
        let beyond = at_fault(&|judged| judged.judgement.status == Status::BeyondEnd);
        let signals = [
            (AlertKind::BacklogAtRisk, signal(Severity::Page, pressing, short_of_risk)),
            (AlertKind::Stalled, signal(Severity::Ticket, idling, still_idle)),
            (AlertKind::CommitBeyondEnd, signal(Severity::Page, beyond, unless_blind)),
        ];
        self.gate.repeat_explained = history.rhythm.seconds() > self.gate.timescale_seconds / 2.0;
        for (kind, signal) in signals {
            let keeps_up = report.status == Status::Draining
                && report.oldest_unread_age_seconds.is_some_and(|age| age <= KEEPING_UP_SECONDS);
            let is_excused = !matches!(signal, Signal::Bad(_)) && report.total_lag > Some(0) && !keeps_up;
            if topic.has_new_policy && is_excused && kind != AlertKind::CommitBeyondEnd {
                let ended = history.alerts.withdraw(&self.subject, kind, self.now, SLA_CHANGED);
                self.findings.has_sla_ended_page |= ended.is_some() && kind == AlertKind::BacklogAtRisk;
                self.findings.alerts.extend(ended);
            }
            let fired_at = history.alerts.firing(kind).map(|(since, _)| since);
            let (outcome, reason) = match fired_at {
                Some(_) if history.unverified_at >= fired_at => (Resolution::Unverified, UNVERIFIED),
                Some(_) if history.aborted_at >= fired_at => (Resolution::Vanished, ABORTED),
                _ => (Resolution::Recovered, &*report.reason),
            };
            self.judge_with_outcome(&mut history.alerts, kind, signal, outcome, reason);
        }

        if excused {
            history.unreadable_since = None;
            history.partitions.iter_mut().for_each(|partition| partition.unreadable_since = None);
        } else {
            history.unreadable_since = judged.is_empty().then(|| history.unreadable_since.unwrap_or(self.now));
            let since = history.partitions.iter().filter_map(|partition| partition.unreadable_since);
            let since = since.chain(history.unreadable_since).min();
            let why = || explain::unreadable(report).unwrap_or_else(|| report.reason.clone());
            self.unreadable(&mut history.alerts, AlertKind::OffsetsUnreadable, since, why);
        }
        self.show(&history.alerts, report);
    }

    /// Raises a ticket for partitions on which a running group never commits, once their records are overdue.
    fn never_committed(&mut self, topic: &mut GroupTopic<'_>, judged: &[PartitionResult], report: &TopicReport) {
        // A consumer that calls `assign()` is no member, and may have left a partition out.
        let has_commits = topic.history.has_commits();
        let is_unread = |(sample, one): &(&PartitionSample, &PartitionResult)| {
            (sample.owner.is_some() || has_commits) && one.judgement.risk == Risk::Unknown(Doubt::NeverCommitted)
        };
        let unread = || topic.sample.partitions.iter().zip(judged).filter(is_unread);
        let overdue = unread().filter(|(_, one)| one.judgement.budget_seconds.is_some_and(|left| left < 0.0));
        let partitions: Vec<i32> = overdue.map(|(sample, _)| sample.partition).collect();
        let history = &mut *topic.history;
        history.uncommitted_since = unread().next().map(|_| history.uncommitted_since.unwrap_or(self.now));
        let is_uncommitted =
            |one: &PartitionResult| one.judgement.status == Status::NeverCommitted && one.judgement.age.is_some();
        let is_stalled_uncommitted = report.status == Status::Stalled && !history.has_commits();
        let signal = match history.uncommitted_since {
            Some(since) if !partitions.is_empty() && self.now.seconds_since(since) >= self.patience_seconds => {
                let reason = format!(
                    "the group has never committed on {}, whose records are past their deadline: whether it has read \
                     them can't be told",
                    words::partitions(&partitions)
                );
                Signal::Bad(AlertDetails::new(Severity::Ticket, reason, &partitions))
            }
            _ if report.partial || judged.iter().any(is_uncommitted) || is_stalled_uncommitted => Signal::Unknown,
            _ => Signal::Good,
        };
        self.judge(&mut history.alerts, AlertKind::NeverCommitted, signal, &report.reason);
    }

    /// Pages once something has been unreadable for `patience_seconds`.
    pub fn unreadable(
        &mut self,
        alerts: &mut Alerts,
        kind: AlertKind,
        since: Option<Timestamp>,
        why: impl FnOnce() -> String,
    ) {
        let signal = match since.map(|since| self.now.seconds_since(since)) {
            None => Signal::Good,
            Some(seconds) if seconds < self.patience_seconds => Signal::Unknown,
            Some(seconds) => {
                let reason = format!("nothing can be vouched for since {} ago: {}", words::duration(seconds), why());
                Signal::bad(Severity::Page, reason)
            }
        };
        let gate = Gate::open(self.gate.timescale_seconds);
        let ending = || {
            (
                Resolution::Recovered,
                "the offsets can be read again; a fault that began and ended meanwhile has not paged".into(),
            )
        };
        self.findings.alerts.extend(alerts.judge(&self.subject, kind, self.now, signal, gate, ending));
    }

    /// Resolves the alerts of something that no longer exists. They end as vanished, not as recovered.
    pub fn gone(&mut self, alerts: &mut Alerts, why: &str) {
        for kind in CONDITIONS {
            let ending = || (Resolution::Vanished, format!("not put right: {why}"));
            self.findings.alerts.extend(alerts.judge(&self.subject, kind, self.now, Signal::Good, self.gate, ending));
        }
        self.losses(alerts, &[], false);
    }

    /// Tells once that records wait on a topic from which we have seen the group's members unsubscribe.
    pub fn unsubscribed(&mut self, history: &mut TopicHistory, judged: &[PartitionResult]) {
        let waiting = history.partitions.iter().zip(judged).filter_map(|(partition, judged)| {
            let backlog = judged.reading.backlog().filter(|one| one.waiting > 0 && partition.has_sure_work(one.end))?;
            let range = OffsetRange::until(partition.partition, backlog.position, backlog.end)?;
            Some(DetectedLoss { sign: LossSign::Unsubscribed, ..DetectedLoss::sure(AlertKind::CommitsVanished, range) })
        });
        let waiting: Vec<DetectedLoss> = waiting.filter(|_| history.was_subscribed).collect();
        history.was_subscribed &= waiting.is_empty();
        self.losses(&mut history.alerts, &waiting, false);
    }

    pub fn announce(&mut self, alerts: &mut Alerts, kind: AlertKind, details: AlertDetails) {
        let quiet_seconds = 2.0 * self.gate.timescale_seconds;
        self.findings.alerts.extend(alerts.announce(&self.subject, kind, self.now, details, quiet_seconds));
    }

    pub fn losses(&mut self, alerts: &mut Alerts, vanished: &[DetectedLoss], still_expired: bool) {
        for kind in LOSSES {
            let of_kind = || vanished.iter().filter(move |one| one.kind == kind);
            if of_kind().next().is_none() {
                if !(still_expired && kind == AlertKind::OffsetsExpired) {
                    self.findings.alerts.extend(alerts.lapse(&self.subject, kind, self.now));
                }
                continue;
            }
            let ranges = words::list(of_kind().map(|one| one.range));
            let sure = of_kind().any(|one| one.sure);
            let shows = |sign: LossSign| of_kind().all(|one| one.sign == sign);
            let reason = match kind {
                AlertKind::OffsetsExpired if sure => format!("{ranges} expired before they were committed"),
                AlertKind::OffsetsExpired => format!("{ranges} may have expired unread"),
                AlertKind::LogTruncated => format!("the log was truncated while {ranges} still waited"),
                AlertKind::CommitJumped if shows(LossSign::NoMembers) => {
                    format!("the commit jumped over {ranges} while the group had no members, as in a reset")
                }
                AlertKind::CommitJumped if shows(LossSign::FirstCommit) => format!(
                    "the first commit lies past {ranges}, written before a member had the partition: they were \
                     skipped, unless auto.offset.reset is earliest"
                ),
                AlertKind::CommitJumped if shows(LossSign::Return) => format!(
                    "the group was deleted, and its first commit lies past {ranges}, written meanwhile: they were \
                     skipped, unless auto.offset.reset is earliest"
                ),
                AlertKind::CommitJumped if sure => {
                    format!("the commit jumped over {ranges}, far faster than any rate seen")
                }
                AlertKind::CommitJumped => format!(
                    "the commit passed {ranges} far faster than any rate seen: they were skipped, or the consumer is \
                     faster than it has shown"
                ),
                _ if shows(LossSign::Unsubscribed) => {
                    format!("no member subscribes to the topic any more, while {ranges} wait")
                }
                _ if shows(LossSign::Unwatched) => format!(
                    "the commits went while the group was not watched: {ranges} waited when it was last stored, and later ones may have"
                ),
                _ => format!("the commits are gone, while {ranges} still waited"),
            };
            // Skipping or deleting a backlog without a deadline is usually deliberate, so it pages only if a page was firing.
            // A commit without members is a reset, or a job that nobody saw: neither may end a page with only a ticket.
            let ends_a_page = alerts.is_paging()
                && (sure || kind == AlertKind::OffsetsExpired || of_kind().any(|one| one.sign == LossSign::NoMembers));
            let is_likely = sure || of_kind().any(|one| matches!(one.sign, LossSign::Return | LossSign::Unwatched));
            let pages = ends_a_page || (sure && kind == AlertKind::OffsetsExpired) || (is_likely && self.has_deadline);
            let partitions: Vec<i32> = of_kind().map(|one| one.range.partition).collect();
            let details = AlertDetails::new(if pages { Severity::Page } else { Severity::Ticket }, reason, &partitions);
            let details = details.with_ranges(of_kind().map(|one| one.range));
            if pages && kind != AlertKind::OffsetsExpired {
                // Each skip or deletion is an act of its own, unless it goes on from the sample before.
                self.findings.alerts.extend(alerts.announce(&self.subject, kind, self.now, details, self.gap_seconds));
            } else {
                self.announce(alerts, kind, details);
            }
            let loss =
                |one: &DetectedLoss| Loss { kind, subject: self.subject.clone(), at: self.now, range: one.range };
            self.findings.losses.extend(of_kind().map(loss));
        }
    }

    /// Copies the open alerts into the report. While one reports a loss, an empty backlog is not "ok".
    pub fn show(&self, alerts: &Alerts, report: &mut TopicReport) {
        report.alerts = alerts.active(&self.subject, self.now);
        let losses: Vec<Alert> = report.alerts.iter().filter(|alert| alert.kind.is_loss()).cloned().collect();
        losses.iter().for_each(|loss| report.reflect_loss(loss));
    }

    pub fn judge(&mut self, alerts: &mut Alerts, kind: AlertKind, signal: Signal, reason: &str) {
        self.judge_with_outcome(alerts, kind, signal, Resolution::Recovered, reason);
    }

    /// `outcome` and `reason` apply if the alert resolves, and no loss was seen while it fired.
    fn judge_with_outcome(
        &mut self,
        alerts: &mut Alerts,
        kind: AlertKind,
        signal: Signal,
        outcome: Resolution,
        reason: &str,
    ) {
        let loss = alerts.firing(kind).and_then(|(since, _)| alerts.loss_since(since)).map(|loss| loss.reason.clone());
        let ending = || match loss {
            Some(loss) => (Resolution::Vanished, format!("the backlog is not known to have been worked off: {loss}")),
            None => (outcome, reason.into()),
        };
        self.findings.alerts.extend(alerts.judge(&self.subject, kind, self.now, signal, self.gate, ending));
    }
}
