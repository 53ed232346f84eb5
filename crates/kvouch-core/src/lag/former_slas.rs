//! Remembers the SLAs that have left the config. A file that is cut short, or a flag that is forgotten, would otherwise
//! leave groups without a deadline in silence.

use serde::{Deserialize, Serialize};

use super::{Policies, Policy, Rule, TopicReport, Unmatched};
use crate::alert::Severity;
use crate::pattern::Pattern;
use crate::{Timestamp, words};

const REMEMBERED_SECONDS: f64 = 7.0 * 86_400.0;

#[derive(Debug, Serialize, Deserialize)]
struct KnownSla {
    group: Option<Pattern>,
    topic: Option<Pattern>,
    within_seconds: f64,
    last_in_force: Timestamp,
}

/// The latest config's come first, in its order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct KnownSlas(Vec<KnownSla>);

impl KnownSlas {
    /// Returns a backlog that has no deadline now, and would be at risk under the SLA that it had.
    pub fn observe(&mut self, policies: &Policies, reports: &[TopicReport], now: Timestamp) -> Option<Unmatched> {
        let known = |group: &Option<Pattern>, topic: &Option<Pattern>, policy: &Policy| {
            let within_seconds = policy.within.as_ref()?.after(now).seconds_since(now);
            Some(KnownSla { group: group.clone(), topic: topic.clone(), within_seconds, last_in_force: now })
        };
        let in_force =
            policies.rules.iter().filter_map(|Rule { group, topic, policy, .. }| known(group, topic, policy));
        let in_force = Vec::from_iter(in_force.chain(known(&None, &None, &policies.fallback)));
        self.0.retain(|former| {
            let is_replaced = in_force.iter().any(|one| one.group == former.group && one.topic == former.topic);
            !is_replaced && now.seconds_since(former.last_in_force) < REMEMBERED_SECONDS
        });
        let found = reports.iter().filter(|_| !self.0.is_empty()).find_map(|report| self.unjudged(policies, report));
        self.0.splice(..0, in_force);
        found
    }

    fn unjudged(&self, policies: &Policies, report: &TopicReport) -> Option<Unmatched> {
        let (group, topic, age) = (&*report.group_id, report.topic.as_deref()?, report.oldest_unread_age_seconds?);
        let fits = |pattern: &Option<Pattern>, name| pattern.as_ref().is_none_or(|pattern| pattern.matches(name));
        let former = self.0.iter().find(|one| fits(&one.group, group) && fits(&one.topic, topic))?;
        let policy = policies.policy(group, topic);
        let is_paging = report.alerts.iter().any(|alert| alert.details.severity == Severity::Page);
        let is_unjudged = !policy.has_deadline() && !policy.is_exempt && !is_paging;
        (is_unjudged && age > former.within_seconds * policy.safety).then(|| Unmatched {
            message: format!(
                "{group} on {topic} would be at risk under its SLA of {}, which has left the config: put that back, or \
                 write `within: none`",
                words::duration(former.within_seconds)
            ),
            is_urgent: true,
        })
    }
}
