//! The state of one client (the producers together, or one group) over all partitions: totals, findings and alerts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::inbox::SESSION_RETENTION_MILLIS;
use super::partition_state::PartitionState;
use super::round::ReadPlan;
use super::round_result::{AuditUpdate, RoundResult, count_by_last_finding};
use super::settings::HOUR_MILLIS;
use super::settling::{PartitionSettler, SettleContext};
use super::windows::{AuditTally, OUT_OF_RANGE_WINDOW, Tallies};
use crate::Timestamp;
use crate::alert::{AlertDetails, AlertKind, Alerts, EVENT_QUIET_SECONDS, Severity, Subject};
use crate::audit::findings::FindingsBuilder;
use crate::audit::{Finding, Report, Roster};
use crate::finding::{Counts, Kind, Verdict, Weights};
use crate::spill::Spill;

/// The most findings of one verdict that a round announces. The counts cover all findings.
const MOST_ANNOUNCED: usize = 1000;
const MOST_SHOWN: usize = 20;
/// The most offset runs, over all partitions, that are kept so that a late receipt can correct their finding.
const MOST_OPEN: usize = 10_000;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ClientState {
    pub partitions: BTreeMap<usize, PartitionState>,
    pub roster: Option<Roster>,
    /// The time from which this client's records are audited.
    pub since: Timestamp,
    /// Receipts from before this may have been ignored, since the group was not audited then.
    pub heard_from: i64,
    pub settled: AuditTally,
    pub open: AuditTally,
    /// The number of offsets that are ready, and have not been read for this client yet.
    pub unread: u64,
    /// For display: the first findings that a receipt may still correct, and the latest that none can.
    pub correctable: Vec<Finding>,
    pub lasting: Vec<Finding>,
    pub alerts: Alerts,
    /// The figures for the open runs of a topic that was recreated, until the next round stores them.
    abandoned: BTreeMap<i64, AuditTally>,
}

impl ClientState {
    pub fn new(since: Timestamp, heard_from: i64) -> Self {
        let (partitions, settled, open, correctable, lasting, alerts, abandoned) = Default::default();
        Self {
            partitions,
            roster: None,
            since,
            heard_from,
            settled,
            open,
            unread: 0,
            correctable,
            lasting,
            alerts,
            abandoned,
        }
    }

    pub fn keep_roster(&mut self, roster: Option<Roster>, now: Timestamp) {
        self.roster = roster;
        // A member is forgotten before its session is, or it would seem to have sent no receipts.
        self.roster.iter_mut().for_each(|roster| roster.forget(now.millis() - SESSION_RETENTION_MILLIS + HOUR_MILLIS));
    }

    pub fn start_over(&mut self) {
        let offset_runs = std::mem::take(&mut self.partitions).into_values().flat_map(|state| state.offset_runs);
        count_by_last_finding(offset_runs, true, &mut self.abandoned);
    }

    pub fn abandon(mut self) -> Tallies {
        self.start_over();
        Tallies { settled: self.abandoned, ..Tallies::default() }
    }

    /// The greatest timestamp of a record that is not accounted for.
    pub fn latest_owed(&self) -> Option<i64> {
        let owed = self.partitions.values().flat_map(PartitionState::owed);
        owed.map(|one| one.history.since.map_or(one.stamped.1, |since| since.min(one.stamped.1))).max()
    }

    pub fn waiting_runs(&self) -> usize {
        self.partitions.values().flat_map(|state| &state.waiting).map(|one| one.claim.runs.len()).sum()
    }

    pub fn visit_sessions(&mut self, visit: &mut impl FnMut(&mut usize)) {
        self.partitions.values_mut().for_each(|state| state.visit_sessions(visit));
    }

    pub fn settle(
        &mut self,
        plans: Vec<ReadPlan>,
        context: &SettleContext<'_>,
        (subject, weights): (&Subject, &Weights),
        spill: &Spill,
        update: &mut AuditUpdate,
    ) -> Tallies {
        let [lasting, new, correctable] = [(); 3].map(|()| FindingsBuilder::new(spill));
        let (settled, open, report) = (std::mem::take(&mut self.abandoned), BTreeMap::new(), Report::default());
        let mut result = RoundResult { settled, open, report, lasting, new, correctable, unread: 0 };
        let (mut plans, most_open) = (plans.into_iter().peekable(), (MOST_OPEN / self.partitions.len().max(1)).max(16));
        for (index, state) in &mut self.partitions {
            let plan = plans.next_if(|plan| plan.partition == *index);
            let bounds = context.round.logs.get(*index).and_then(|log| log.bounds.clone().ok());
            match plan.zip(bounds).zip(context.partitions.get(index)) {
                Some(((plan, bounds), partition)) => {
                    PartitionSettler { context, partition: (*index as i32, partition), bounds, most_open }.run(
                        state,
                        plan,
                        &mut result,
                    );
                }
                None => {
                    count_by_last_finding(state.offset_runs.iter().cloned(), false, &mut result.open);
                    result.unread += 1;
                }
            }
        }
        let RoundResult { mut settled, open, report, lasting, new, correctable, unread } = result;
        let produced = report.windows.iter().map(|(start, one)| (start, one.produced, &one.latency));
        let consumed =
            report.groups.values().flat_map(|group| &group.windows).map(|(start, one)| (start, one.0, &one.1));
        for (start, reported, latency) in produced.chain(consumed) {
            settled.entry(start.millis()).or_default().add(&AuditTally {
                reported,
                latency: latency.clone(),
                ..AuditTally::default()
            });
        }
        for (start, counts) in &lasting.by_window {
            settled.entry(start.unwrap_or(OUT_OF_RANGE_WINDOW)).or_default().counts.add(counts);
        }
        settled.values().for_each(|tally| self.settled.add(tally));
        (self.open, self.unread) = (AuditTally::default(), unread);
        open.values().for_each(|tally| self.open.add(tally));

        let mut counts = Counts::default();
        [&self.settled, &self.open].into_iter().for_each(|tally| counts.add(&tally.counts));
        counts[Kind::Pending] = 0;
        let [lasting, new, correctable] = [lasting, new, correctable].map(|findings| most_severe(findings, weights));
        self.correctable = correctable.into_iter().take(MOST_SHOWN).collect();
        self.lasting.splice(..0, lasting.iter().take(MOST_SHOWN).cloned());
        self.lasting.truncate(MOST_SHOWN);
        let announced = [lasting, new].concat();
        self.raise_alerts(&announced, &counts, (subject, weights), context.round.params.now, update);
        update.findings.extend(announced);
        Tallies { settled, open }
    }

    fn raise_alerts(
        &mut self,
        findings: &[Finding],
        counts: &Counts,
        (subject, weights): (&Subject, &Weights),
        now: Timestamp,
        update: &mut AuditUpdate,
    ) {
        let alerts = [
            (Verdict::Violated, AlertKind::DeliveryViolated, Severity::Page),
            (Verdict::Inconclusive, AlertKind::DeliveryUnknown, Severity::Ticket),
        ];
        for (weight, kind, severity) in alerts {
            let blamed = || findings.iter().filter(|finding| weights.of(finding.kind) == weight);
            if let Some(first) = blamed().next() {
                let client = first.client_id.as_ref().map(|id| format!(", of client {id}")).unwrap_or_default();
                let sees_all_members = self.roster.as_ref().is_some_and(|roster| roster.read_until.is_some());
                let but = if first.kind == Kind::Skipped && !sees_all_members {
                    ", unless a member without receipts came and went between two polls"
                } else {
                    ""
                };
                let reason = format!(
                    "{} {}{client}: {}{but}; so far {}",
                    first.kind.name(),
                    first.range,
                    first.reason(),
                    counts.in_words()
                );
                let details =
                    AlertDetails::new(severity, reason, &[]).with_ranges(blamed().map(|finding| finding.range));
                update.alerts.extend(self.alerts.announce(subject, kind, now, details, EVENT_QUIET_SECONDS));
            }
            update.alerts.extend(self.alerts.lapse(subject, kind, now));
        }
    }
}

/// Keeps the first findings of each verdict, worst first, so that minor findings can't crowd out a violation.
fn most_severe(mut findings: FindingsBuilder, weights: &Weights) -> Vec<Finding> {
    findings.close();
    let mut by_weight: BTreeMap<Verdict, Vec<Finding>> = BTreeMap::new();
    for finding in findings.queue {
        let some = by_weight.entry(weights.of(finding.kind)).or_default();
        some.extend((some.len() < MOST_ANNOUNCED).then_some(finding));
    }
    by_weight.into_values().rev().flatten().collect()
}
