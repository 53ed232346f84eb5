//! Remembers the SLAs that have left the config. A file that is cut short, or a flag that is forgotten, would otherwise
//! leave groups to a catch-all, or without a deadline, in silence.

use serde::{Deserialize, Serialize};

use super::{Policies, Policy, Rule, Status, TopicReport, Unmatched};
use crate::Timestamp;
use crate::pattern::Pattern;

const REMEMBERED_SECONDS: f64 = 7.0 * 86_400.0;

#[derive(Debug, Serialize, Deserialize)]
struct KnownSla {
    group: Option<Pattern>,
    topic: Option<Pattern>,
    within_seconds: Option<f64>,
    stall_after_seconds: Option<f64>,
    first_in_force: Timestamp,
    last_in_force: Timestamp,
}

impl KnownSla {
    fn matches(&self, group: &str, topic: &str) -> bool {
        let fits = |pattern: &Option<Pattern>, name| pattern.as_ref().is_none_or(|pattern| pattern.matches(name));
        fits(&self.group, group) && fits(&self.topic, topic)
    }
}

/// The latest config's come first, in its order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct KnownSlas(Vec<KnownSla>);

impl KnownSlas {
    /// Returns the backlogs whose SLA has gone with nothing written in its place, and that would be at risk under it.
    pub fn observe(&mut self, policies: &Policies, reports: &[TopicReport], now: Timestamp) -> Vec<Unmatched> {
        let known = |group: &Option<Pattern>, topic: &Option<Pattern>, policy: &Policy| {
            let before = self.0.iter().find(|one| one.group == *group && one.topic == *topic);
            let sla = KnownSla {
                group: group.clone(),
                topic: topic.clone(),
                within_seconds: policy.allowed_seconds(now),
                stall_after_seconds: policy.stall_after.map(|after| after.as_secs_f64()),
                first_in_force: before.map_or(now, |before| before.first_in_force),
                last_in_force: now,
            };
            (policy.has_deadline() || policy.is_exempt || policy.stall_after.is_some()).then_some(sla)
        };
        let in_force =
            policies.rules.iter().filter_map(|Rule { group, topic, policy, .. }| known(group, topic, policy));
        let in_force = Vec::from_iter(in_force.chain(known(&None, &None, &policies.fallback)));
        self.0.retain(|former| {
            let is_replaced = in_force.iter().any(|one| one.group == former.group && one.topic == former.topic);
            !is_replaced && now.seconds_since(former.last_in_force) < REMEMBERED_SECONDS
        });
        let found = reports
            .iter()
            .filter(|_| !self.0.is_empty())
            .filter_map(|report| self.unjudged(policies, &in_force, report))
            .collect();
        self.0.splice(..0, in_force);
        found
    }

    fn unjudged(&self, policies: &Policies, in_force: &[KnownSla], report: &TopicReport) -> Option<Unmatched> {
        let (group, topic, age) = (&*report.group_id, report.topic.as_deref()?, report.oldest_unread_age_seconds?);
        let former = self.0.iter().find(|one| one.matches(group, topic))?;
        let policy = policies.policy(group, topic);
        let is_late = former.within_seconds.is_some_and(|within| age > within * policy.safety);
        let is_stalled = report.status != Status::Draining
            && former.stall_after_seconds.is_some_and(|after| age > after && after < policy.stall_after_seconds());
        // An SLA that was written since is meant to replace the former. One that stood behind it is only what is left.
        let is_left_over = |sla: &KnownSla| {
            let covers = |own: &Option<Pattern>, other: &Option<Pattern>| Pattern::covers(own.as_ref(), other.as_ref());
            sla.first_in_force <= former.last_in_force
                && covers(&sla.group, &former.group)
                && covers(&sla.topic, &former.topic)
        };
        let is_meant = in_force
            .iter()
            .find(|one| one.matches(group, topic))
            .is_some_and(|sla| (policy.has_deadline() || policy.is_exempt) && !is_left_over(sla));
        (!is_meant && !report.is_paging() && (is_late || is_stalled)).then(|| {
            let why = "would be at risk under an SLA that has left the config: put that back, or give it another \
                       `within`, which may be `none`";
            Unmatched::instead_of_page(report, format!("{group} on {topic} {why}"))
        })
    }
}
