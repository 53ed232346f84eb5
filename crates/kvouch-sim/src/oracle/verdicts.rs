//! Holds each published verdict and page against the estate's truth.

use std::collections::HashMap;

use super::objects::{Alert, Lag, Published};
use crate::coverage::{Coverage, Exercised};
use crate::estate::{Estate, Group, Incident, MOST_TOPICS, SkipCause};
use crate::failure::{Property, Violation, shown};
use crate::known_gaps::KnownGap;
use crate::time::{Millis, stopwatch};

/// An alert fires on its second bad sample. A checkpoint that is restored late may make it start over.
const SWEEPS_TO_PAGE: u32 = 4;
/// A page waits for so long after a rebalance.
const REBALANCE_COOLDOWN: Millis = 60_000;

/// What is remembered of one cluster while the server watches it without a break.
#[derive(Default)]
pub struct Watch {
    pub last_sweep: Option<Millis>,
    /// By the indexes of group and topic: the sweeps in a row that met an overdue record, and showed no page.
    unpaged: HashMap<(usize, usize), u32>,
}

impl Watch {
    pub fn check(
        &mut self,
        published: &Published,
        estate: &Estate,
        gaps: &[KnownGap],
        coverage: &Coverage,
    ) -> Result<(), Violation> {
        let (now, last_sweep) = (published.at, self.last_sweep.replace(published.at));
        let reports: HashMap<_, &Lag> =
            published.reports.iter().map(|one| ((&*one.group_id, one.topic.as_deref()), one)).collect();
        for (index, group) in estate.groups.iter().enumerate().filter(|(_, group)| !group.is_deleted) {
            let broken = |property, what| Err(about(group, Violation::new(property, now, what)));
            let is_own_page = |alert: &&Alert| alert.is_firing_page() && alert.group_id.as_deref() == Some(&group.name);
            let pages: Vec<&Alert> = published.alerts.iter().filter(is_own_page).collect();
            if let Some(page) = pages.first().filter(|_| group.troubled_at.is_none()) {
                return broken(Property::NoFalsePage, format!("{} says {:?}", page.describe(), page.reason));
            }
            note_coverage(estate, group, pages.len(), coverage);
            for (topic, positions) in &group.topics {
                let (unpaged, topic) = (self.unpaged.entry((index, *topic)).or_default(), &estate.topics[*topic]);
                let Some(report) = reports.get(&(&*group.name, Some(&*topic.name))) else {
                    if estate.outage.contains(&now) {
                        continue;
                    }
                    return broken(
                        Property::Liveness,
                        format!("{} on {} has no report", shown(&group.name), topic.name),
                    );
                };
                let oldest = positions.iter().zip(&topic.logs).filter_map(|(position, log)| position.oldest(log)).min();
                let overdue = oldest.filter(|written| now > written + group.sla);
                coverage.note_if(overdue.is_some(), Exercised::OverdueRecord);
                let is_known_gap = estate.is_metadata_only
                    && report.remaining_budget_seconds.is_some_and(|seconds| seconds < 0.0)
                    && !gaps.contains(&KnownGap::OverdueWithoutRecords);
                if let Some(written) = overdue.filter(|_| report.verdict == "ok" && !is_known_gap) {
                    return broken(
                        Property::NoFalseOk,
                        format!(
                            "{}, but a record of {} waits: {}",
                            report.describe(),
                            stopwatch(written),
                            report.fields()
                        ),
                    );
                }
                for (at, written, cause) in positions.iter().filter_map(|position| position.skip) {
                    let gap =
                        if cause == SkipCause::Reset { KnownGap::SkipByReset } else { KnownGap::SkipOnAddedPartition };
                    let was_seen =
                        last_sweep.is_some_and(|last| (written..at).contains(&last) && !estate.outage.contains(&last));
                    if was_seen && report.verdict == "ok" && gaps.contains(&gap) {
                        return broken(Property::NoFalseOk, format!("{}, but records were skipped", report.describe()));
                    }
                }
                // Without its records or its commits, a backlog may be nothing, and is not paged for.
                let is_plain = !estate.is_metadata_only
                    && !estate.outage.contains(&now)
                    && !topic.logs[0].is_offline
                    && positions.iter().all(|position| position.commit.is_some());
                let is_excused = is_rebalancing(group, now) && !gaps.contains(&KnownGap::EndlessRebalance);
                let is_paged = report.alerts.iter().any(Alert::is_firing_page);
                *unpaged = if overdue.is_some() && is_plain && !is_excused && !is_paged { *unpaged + 1 } else { 0 };
                if *unpaged >= SWEEPS_TO_PAGE {
                    return broken(
                        Property::Liveness,
                        format!("{}, and {unpaged} sweeps have brought no page", report.describe()),
                    );
                }
            }
        }
        Ok(())
    }
}

fn is_rebalancing(group: &Group, now: Millis) -> bool {
    let mut rebalances = group.incidents.iter().filter(|(_, incident)| *incident == Incident::EndlessRebalance);
    rebalances.any(|(window, _)| (window.start..window.end + REBALANCE_COOLDOWN).contains(&now))
}

fn about(group: &Group, mut violation: Violation) -> Violation {
    let Group { sla, stall_after, period, .. } = group;
    violation
        .timeline
        .push((0, format!("the group's SLA is {sla} ms, stall_after {stall_after:?}, period {period:?}")));
    for (window, incident) in group.incidents.iter().filter(|(window, _)| window.start <= violation.at) {
        violation.timeline.push((window.start, format!("the group: {incident:?} until {}", stopwatch(window.end))));
    }
    violation
}

fn note_coverage(estate: &Estate, group: &Group, pages: usize, coverage: &Coverage) {
    let is_shared =
        estate.groups.iter().filter(|other| other.topics.iter().any(|one| one.0 == group.topics[0].0)).count() > 1;
    let facts = [
        (group.topics.len() == 1, Exercised::GroupOnOneTopic),
        (pages >= MOST_TOPICS, Exercised::PagesOnTwoHundredTopics),
        (is_shared, Exercised::SharedTopic),
        (group.period.is_some(), Exercised::BatchJob),
        (pages > 0 && !group.name.ends_with("-app"), Exercised::PageForOddName),
        (pages > 0 && group.incident == Some(Incident::Slow), Exercised::SlowConsumer),
        (pages > 0 && group.incident == Some(Incident::Stall), Exercised::StalledConsumer),
    ];
    facts.into_iter().for_each(|(happened, what)| coverage.note_if(happened, what));
}
