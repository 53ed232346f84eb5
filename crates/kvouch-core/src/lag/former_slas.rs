//! Remembers the SLAs that have left the config. A file that is cut short, or a flag that is forgotten, would otherwise
//! leave groups to a catch-all, or without a deadline, in silence.

use serde::{Deserialize, Serialize};

use super::{ConfigMistake, Policies, Policy, Rule, Status, TopicReport};
use crate::Timestamp;
use crate::pattern::Pattern;

const REMEMBERED_SECONDS: f64 = 7.0 * 86_400.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Names {
    group: Option<Pattern>,
    topic: Option<Pattern>,
}

impl Names {
    fn matches(&self, group: &str, topic: &str) -> bool {
        let fits = |pattern: &Option<Pattern>, name| pattern.as_ref().is_none_or(|pattern| pattern.matches(name));
        fits(&self.group, group) && fits(&self.topic, topic)
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct KnownSla {
    names: Names,
    within_seconds: Option<f64>,
    stall_after_seconds: Option<f64>,
    last_in_force: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
struct FormerSla {
    sla: KnownSla,
    /// The SLAs that came after it in its config. Its groups fall to these without anybody's having chosen that.
    followers: Vec<Names>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct KnownSlas {
    in_force: Vec<KnownSla>,
    /// The latest to leave come first.
    former: Vec<FormerSla>,
}

impl KnownSlas {
    /// Returns the backlogs whose SLA has gone with nothing written in its place, and that would be at risk under it.
    pub fn observe(&mut self, policies: &Policies, reports: &[TopicReport], now: Timestamp) -> Vec<ConfigMistake> {
        let known = |group: &Option<Pattern>, topic: &Option<Pattern>, policy: &Policy| {
            (policy.has_deadline() || policy.is_exempt || policy.stall_after.is_some()).then(|| KnownSla {
                names: Names { group: group.clone(), topic: topic.clone() },
                within_seconds: policy.allowed_seconds(now),
                stall_after_seconds: policy.stall_after.map(|after| after.as_secs_f64()),
                last_in_force: now,
            })
        };
        let in_force =
            policies.rules.iter().filter_map(|Rule { group, topic, policy, .. }| known(group, topic, policy));
        let in_force = in_force.chain(known(&None, &None, &policies.fallback)).collect();
        let mut before = std::mem::replace(&mut self.in_force, in_force).into_iter();
        let has_left = |sla: &KnownSla| self.in_force.iter().all(|one| one.names != sla.names);
        let mut left = Vec::new();
        while let Some(sla) = before.find(has_left) {
            left.push(FormerSla { sla, followers: before.as_slice().iter().map(|one| one.names.clone()).collect() });
        }
        self.former.splice(..0, left);
        self.former
            .retain(|FormerSla { sla, .. }| has_left(sla) && now.seconds_since(sla.last_in_force) < REMEMBERED_SECONDS);
        reports.iter().filter_map(|report| self.unjudged(policies, report)).collect()
    }

    fn unjudged(&self, policies: &Policies, report: &TopicReport) -> Option<ConfigMistake> {
        let (group, topic, age) = (&*report.group_id, report.topic.as_deref()?, report.oldest_unread_age_seconds?);
        let FormerSla { sla, followers } = self.former.iter().find(|one| one.sla.names.matches(group, topic))?;
        let policy = policies.policy(group, topic);
        let is_late = sla.within_seconds.is_some_and(|within| age > within * policy.safety);
        let is_stalled = report.status != Status::Draining
            && sla.stall_after_seconds.is_some_and(|after| age > after && after < policy.stall_after_seconds());
        let applied = self.in_force.iter().find(|one| one.names.matches(group, topic));
        let is_replaced =
            (policy.has_deadline() || policy.is_exempt) && applied.is_some_and(|one| !followers.contains(&one.names));
        (!is_replaced && !report.is_paging() && (is_late || is_stalled)).then(|| {
            let why = "would be at risk under an SLA that has left the config: put that back, or give it another \
                       `within`, which may be `none`";
            ConfigMistake::instead_of_page(report, format!("{group} on {topic} {why}"))
        })
    }
}
