//! Remembers the SLAs that have left the config. A file that is cut short, or a flag that is forgotten, would otherwise
//! leave groups without a deadline in silence.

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
    last_in_force: Timestamp,
}

/// The latest config's come first, in its order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct KnownSlas(Vec<KnownSla>);

impl KnownSlas {
    /// Returns the backlogs that have no deadline now, and would be at risk under the SLA that they had.
    pub fn observe(&mut self, policies: &Policies, reports: &[TopicReport], now: Timestamp) -> Vec<Unmatched> {
        let known = |group: &Option<Pattern>, topic: &Option<Pattern>, policy: &Policy| {
            let within_seconds = policy.allowed_seconds(now);
            let stall_after_seconds = policy.stall_after.map(|after| after.as_secs_f64());
            let (group, topic) = (group.clone(), topic.clone());
            let known = KnownSla { group, topic, within_seconds, stall_after_seconds, last_in_force: now };
            within_seconds.or(stall_after_seconds).map(|_| known)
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
            .filter_map(|report| self.unjudged(policies, report))
            .collect();
        self.0.splice(..0, in_force);
        found
    }

    fn unjudged(&self, policies: &Policies, report: &TopicReport) -> Option<Unmatched> {
        let (group, topic, age) = (&*report.group_id, report.topic.as_deref()?, report.oldest_unread_age_seconds?);
        let fits = |pattern: &Option<Pattern>, name| pattern.as_ref().is_none_or(|pattern| pattern.matches(name));
        let former = self.0.iter().find(|one| fits(&one.group, group) && fits(&one.topic, topic))?;
        let policy = policies.policy(group, topic);
        let is_late = former.within_seconds.is_some_and(|within| age > within * policy.safety);
        let is_stalled = policy.stall_after.is_none()
            && report.status != Status::Draining
            && former.stall_after_seconds.is_some_and(|after| age > after);
        let is_unjudged = !policy.has_deadline() && !policy.is_exempt && !report.is_paging();
        (is_unjudged && (is_late || is_stalled)).then(|| {
            let why = "would be at risk under an SLA that has left the config: put that back, or write `within: none`";
            Unmatched::instead_of_page(report, format!("{group} on {topic} {why}"))
        })
    }
}
