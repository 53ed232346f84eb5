//! Holds each published verdict and page against the estate's truth.

use std::collections::{HashMap, HashSet};

use super::objects::{Alert, Lag, Published};
use crate::coverage::{Coverage, Exercised};
use crate::estate::{Estate, Group, Incident, MOST_TOPICS};
use crate::failure::{Property, Violation, shown};
use crate::time::{Millis, stopwatch};

/// An alert fires on its second bad sample. A checkpoint that is restored late may make it start over.
const SWEEPS_TO_PAGE: u32 = 4;

/// What is remembered of one cluster while the server watches it without a break.
#[derive(Default)]
pub struct Watch {
    pub last_sweep: Option<Millis>,
    /// By the indexes of group and topic: the sweeps in a row that met an overdue record, and showed no page.
    unpaged: HashMap<(usize, usize), u32>,
    /// By the index of a group: how many phases of a job's cycle (empty, running, empty) have been seen in a row.
    phases: HashMap<usize, usize>,
    /// Until a whole cycle has been seen, a job's pause looks like a dead service. These are the pages for that.
    excused: HashSet<String>,
}

impl Watch {
    pub fn check(&mut self, published: &Published, estate: &Estate, coverage: &Coverage) -> Result<(), Violation> {
        let (now, last_sweep) = (published.at, self.last_sweep.replace(published.at));
        let reports: HashMap<_, &Lag> =
            published.reports.iter().map(|one| ((&*one.group_id, one.topic.as_deref()), one)).collect();
        for (index, group) in estate.groups.iter().enumerate().filter(|(_, group)| !group.is_deleted) {
            let broken = |property, what| Err(about(group, Violation::new(property, now, what)));
            let is_own_page = |alert: &&Alert| alert.is_firing_page() && alert.group_id.as_deref() == Some(&group.name);
            let pages: Vec<&Alert> = published.alerts.iter().filter(is_own_page).collect();
            let phases = self.phases.entry(index).or_default();
            if *phases < 3 && group.period.is_some() && group.stall_after.is_none() {
                let is_next = group.has_members == (*phases == 1);
                *phases = if estate.outage.contains(&now) { 0 } else { *phases + usize::from(is_next) };
                self.excused.extend(pages.iter().map(|page| page.id.clone()));
            }
            let is_false = |page: &&&Alert| group.troubled_at.is_none() && !self.excused.contains(&page.id);
            if let Some(page) = pages.iter().find(is_false) {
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
                if let Some(written) = overdue.filter(|_| report.verdict == "ok") {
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
                for (at, written) in positions.iter().filter_map(|position| position.skip) {
                    let was_seen =
                        last_sweep.is_some_and(|last| (written..at).contains(&last) && !estate.outage.contains(&last));
                    // A first commit that is only a little late gets a caveat, and no ticket.
                    if was_seen
                        && report.verdict == "ok"
                        && !(group.has_members && report.reason.contains("as a skip would"))
                    {
                        return broken(Property::NoFalseOk, format!("{}, but records were skipped", report.describe()));
                    }
                }
                // Without its records or its commits, a backlog may be nothing, and is not paged for.
                let is_plain = !estate.is_metadata_only
                    && !estate.outage.contains(&now)
                    && !topic.logs[0].is_offline
                    && positions.iter().all(|position| position.commit.is_some());
                let is_paged = report.alerts.iter().any(Alert::is_firing_page);
                *unpaged = if overdue.is_some() && is_plain && !is_paged { *unpaged + 1 } else { 0 };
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
