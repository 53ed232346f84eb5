//! The state of one client (the producers together, or one group) over all partitions: totals, findings and alerts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::course::Course;
use super::inbox::MEMORY_MILLIS;
use super::round::Job;
use super::round_result::{News, Sheet, count_as_they_stand};
use super::settings::HOUR_MILLIS;
use super::settling::{Context, Settling};
use super::windows::{STRAY_WINDOW, Tallies, Tally};
use crate::Timestamp;
use crate::alert::{AlertKind, Alerts, Complaint, Severity, Subject};
use crate::audit::findings::Findings;
use crate::audit::{Finding, Report, Roster};
use crate::finding::{Counts, Kind, Verdict, Weights};
use crate::spill::Spill;

/// The most findings of one verdict that a round announces. The counts cover all findings.
const MOST_TOLD: usize = 1000;
const MOST_SHOWN: usize = 20;
/// The most offset runs, over all partitions, that are kept so that a late receipt can correct their finding.
const MOST_OPEN: usize = 10_000;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Lane {
    pub courses: BTreeMap<usize, Course>,
    pub roster: Option<Roster>,
    /// The time from which this client's records are audited.
    pub since: Timestamp,
    /// Receipts from before this may have been ignored, since the group was not audited then.
    pub heard_from: i64,
    pub settled: Tally,
    pub open: Tally,
    /// The number of offsets that are ready, and have not been read for this client yet.
    pub unread: u64,
    /// For display: the first findings that a receipt may still correct, and the latest that none can.
    pub standing: Vec<Finding>,
    pub lasting: Vec<Finding>,
    pub alerts: Alerts,
    /// The figures for the open runs of a topic that was recreated, until the next round stores them.
    abandoned: BTreeMap<i64, Tally>,
}

impl Lane {
    pub fn new(since: Timestamp, heard_from: i64) -> Self {
        let (courses, settled, open, standing, lasting, alerts, abandoned) = Default::default();
        Self {
            courses,
            roster: None,
            since,
            heard_from,
            settled,
            open,
            unread: 0,
            standing,
            lasting,
            alerts,
            abandoned,
        }
    }

    pub fn keep_roster(&mut self, roster: Option<Roster>, now: Timestamp) {
        self.roster = roster;
        // A member is forgotten before its session is, or it would seem to have sent no receipts.
        self.roster.iter_mut().for_each(|roster| roster.forget(now.millis() - MEMORY_MILLIS + HOUR_MILLIS));
    }

    pub fn start_over(&mut self) {
        let stretches = std::mem::take(&mut self.courses).into_values().flat_map(|course| course.stretches);
        count_as_they_stand(stretches, true, &mut self.abandoned);
    }

    pub fn abandon(mut self) -> Tallies {
        self.start_over();
        Tallies { settled: self.abandoned, ..Tallies::default() }
    }

    /// The greatest timestamp of a record that is not accounted for.
    pub fn latest_owed(&self) -> Option<i64> {
        let owed = self.courses.values().flat_map(Course::owed);
        owed.map(|one| one.memory.since.map_or(one.stamped.1, |since| since.min(one.stamped.1))).max()
    }

    pub fn waiting_runs(&self) -> usize {
        self.courses.values().flat_map(|course| &course.waiting).map(|one| one.claim.runs.len()).sum()
    }

    pub fn visit_sessions(&mut self, visit: &mut impl FnMut(&mut usize)) {
        self.courses.values_mut().for_each(|course| course.visit_sessions(visit));
    }

    pub fn settle(
        &mut self,
        jobs: Vec<Job>,
        context: &Context<'_>,
        (subject, weights): (&Subject, &Weights),
        spill: &Spill,
        news: &mut News,
    ) -> Tallies {
        let [lasting, new, standing] = [(); 3].map(|()| Findings::new(spill));
        let (settled, open, report) = (std::mem::take(&mut self.abandoned), BTreeMap::new(), Report::default());
        let mut sheet = Sheet { settled, open, report, lasting, new, standing, unread: 0 };
        let (mut jobs, most_open) = (jobs.into_iter().peekable(), (MOST_OPEN / self.courses.len().max(1)).max(16));
        for (index, course) in &mut self.courses {
            let job = jobs.next_if(|job| job.partition == *index);
            let bounds = context.round.logs.get(*index).and_then(|log| log.bounds.clone().ok());
            match job.zip(bounds).zip(context.partitions.get(index)) {
                Some(((job, bounds), partition)) => {
                    Settling { context, partition: (*index as i32, partition), bounds, most_open }
                        .run(course, job, &mut sheet);
                }
                None => {
                    count_as_they_stand(course.stretches.iter().cloned(), false, &mut sheet.open);
                    sheet.unread += 1;
                }
            }
        }
        let Sheet { mut settled, open, report, lasting, new, standing, unread } = sheet;
        let produced = report.windows.iter().map(|(start, one)| (start, one.produced, &one.latency));
        let consumed =
            report.groups.values().flat_map(|group| &group.windows).map(|(start, one)| (start, one.0, &one.1));
        for (start, reported, latency) in produced.chain(consumed) {
            settled.entry(start.millis()).or_default().add(&Tally {
                reported,
                latency: latency.clone(),
                ..Tally::default()
            });
        }
        for (start, counts) in &lasting.by_window {
            settled.entry(start.unwrap_or(STRAY_WINDOW)).or_default().counts.add(counts);
        }
        settled.values().for_each(|tally| self.settled.add(tally));
        (self.open, self.unread) = (Tally::default(), unread);
        open.values().for_each(|tally| self.open.add(tally));

        let mut counts = Counts::default();
        [&self.settled, &self.open].into_iter().for_each(|tally| counts.add(&tally.counts));
        counts[Kind::Pending] = 0;
        let [lasting, new, standing] = [lasting, new, standing].map(|findings| gravest(findings, weights));
        self.standing = standing.into_iter().take(MOST_SHOWN).collect();
        self.lasting.splice(..0, lasting.iter().take(MOST_SHOWN).cloned());
        self.lasting.truncate(MOST_SHOWN);
        let told = [lasting, new].concat();
        self.tell(&told, &counts, (subject, weights), context.round.terms.now, news);
        news.findings.extend(told);
        Tallies { settled, open }
    }

    fn tell(
        &mut self,
        findings: &[Finding],
        counts: &Counts,
        (subject, weights): (&Subject, &Weights),
        now: Timestamp,
        news: &mut News,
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
                let earlier =
                    self.alerts.firing(kind).map(|(_, complaint)| complaint.ranges.clone()).unwrap_or_default();
                let complaint = Complaint::new(severity, reason, &[])
                    .with_ranges(earlier.into_iter().chain(blamed().map(|finding| finding.range)));
                news.alerts.extend(self.alerts.announce(subject, kind, now, complaint));
            }
            news.alerts.extend(self.alerts.lapse(subject, kind, now));
        }
    }
}

/// Keeps the first findings of each verdict, the worst verdict first, so that minor findings can't crowd out a
/// violation.
fn gravest(mut findings: Findings, weights: &Weights) -> Vec<Finding> {
    findings.close();
    let mut by_weight: BTreeMap<Verdict, Vec<Finding>> = BTreeMap::new();
    for finding in findings.queue {
        let some = by_weight.entry(weights.of(finding.kind)).or_default();
        some.extend((some.len() < MOST_TOLD).then_some(finding));
    }
    by_weight.into_values().rev().flatten().collect()
}
