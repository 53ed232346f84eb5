//! Finds the SLAs that match nothing. A typo in one would leave its group to a looser SLA, or to none, in silence.

use super::{Policies, Rule, TopicReport};
use crate::Timestamp;
use crate::pattern::Pattern;

/// Comparing names is slow, so only this many of the oldest backlogs are tried for a likeness.
const MOST_CANDIDATES: usize = 1000;

#[derive(Debug, Clone)]
pub struct UnmatchedSla {
    pub message: String,
    /// Whether a backlog with a like name would be at risk under this SLA, so that a page is probably being lost.
    pub is_urgent: bool,
}

/// The urgent ones come first. `reports` are all of one sweep.
pub fn unmatched_slas(policies: &Policies, reports: &[TopicReport], now: Timestamp) -> Vec<UnmatchedSla> {
    let is_unmatched = |rule: &&Rule| {
        (rule.group.is_some() || rule.topic.is_some())
            && !reports.iter().any(|report| rule.matches(&report.group_id, report.topic.as_deref()))
    };
    let unmatched: Vec<&Rule> = policies.rules.iter().filter(is_unmatched).collect();
    let age = |report: &TopicReport| report.oldest_unread_age_seconds.unwrap_or(0.0);
    let mut backlogs: Vec<&TopicReport> =
        reports.iter().filter(|report| !unmatched.is_empty() && report.total_lag > Some(0)).collect();
    backlogs.sort_by(|one, other| age(other).total_cmp(&age(one)));
    backlogs.truncate(MOST_CANDIDATES);

    let is_all_watched = [&policies.groups, &policies.topics]
        .iter()
        .all(|chosen| chosen.include.is_empty() && chosen.exclude.is_empty());
    let judge = |rule: &Rule| {
        let message = format!("the SLA for {} matches nothing", names(rule));
        let Some(meant) = backlogs.iter().find(|report| may_mean(policies, rule, report)) else {
            let message = format!("{message}: a name is mistyped, or the group has gone or is still to come");
            return (is_all_watched && !rule.is_shared).then_some(UnmatchedSla { message, is_urgent: false });
        };
        let allowed = rule.policy.within.as_ref().map(|within| within.after(now).seconds_since(now));
        let allowed = allowed.map_or(rule.policy.stall_after_seconds(), |seconds| seconds * rule.policy.safety);
        let is_urgent = age(meant) > allowed;
        let message = format!(
            "{message}; it may be meant for {} on {}{}. Names are globs, and letter case counts",
            meant.group_id,
            meant.topic.as_deref().unwrap_or_default(),
            if is_urgent { ", whose backlog would be at risk under it" } else { "" }
        );
        Some(UnmatchedSla { message, is_urgent })
    };
    let mut found: Vec<UnmatchedSla> = unmatched.into_iter().filter_map(judge).collect();
    found.sort_by_key(|one| !one.is_urgent);
    found
}

/// A backlog whose own SLA spells as much of its names out is not the one that was meant.
fn may_mean(policies: &Policies, rule: &Rule, report: &TopicReport) -> bool {
    let (group, topic) = (&*report.group_id, report.topic.as_deref().unwrap_or_default());
    let letters = |rule: &Rule| rule.group.iter().chain(&rule.topic).map(Pattern::letter_count).sum::<usize>();
    let own = policies.rule_index(group, topic).map_or(0, |index| letters(&policies.rules[index]));
    // A topic's name under `group`, or the other way round, is a slip too.
    let is_like = |pattern: &Option<Pattern>, name, other| {
        pattern.as_ref().is_none_or(|one| one.matches(name) || one.matches(other) || one.resembles(name))
    };
    (own == 0 || own + 2 < letters(rule)) && is_like(&rule.group, group, topic) && is_like(&rule.topic, topic, group)
}

fn names(rule: &Rule) -> String {
    let named = [("group", &rule.group), ("topic", &rule.topic)];
    let named = named.into_iter().filter_map(|(what, pattern)| Some(format!("{what} `{}`", pattern.as_ref()?)));
    named.collect::<Vec<_>>().join(" and ")
}
