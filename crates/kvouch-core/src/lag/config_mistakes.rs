//! Finds the SLAs and routes that match nothing. A typo in one would loosen a deadline, or misdirect a page, in silence.

use super::{Policies, Rule, Status, TopicReport};
use crate::Timestamp;
use crate::alert::{Severity, Subject};
use crate::pattern::{Pattern, Selection};

/// Comparing names is slow, so only this many backlogs, the oldest, are tried for a likeness.
const MOST_CANDIDATES: usize = 1000;
/// In letters. Names such as `shop-eu` and `shop-us` differ by no more.
const MORE_SPECIFIC_BY: usize = 2;
const HOW_NAMES_MATCH: &str = "Names are globs, and letter case counts";

#[derive(Debug, Clone)]
pub struct ConfigMistake {
    pub message: String,
    /// Whether something with a like name is in trouble, so that a page is probably being lost.
    pub is_urgent: bool,
    /// The backlog whose page that is, if one is known.
    pub subject: Subject,
    /// Set where a command may well leave these groups out on purpose, although a server hardly does.
    pub is_outside_selection: bool,
}

impl ConfigMistake {
    pub fn new(message: String, is_urgent: bool) -> Self {
        Self { message, is_urgent, subject: Subject::default(), is_outside_selection: false }
    }

    pub(super) fn instead_of_page(report: &TopicReport, message: String) -> Self {
        Self { subject: report.subject(), ..Self::new(message, true) }
    }
}

/// `reports` are all of one sweep. An SLA that always comes too late, after a wider one, counts too.
pub fn mistakes_in_slas(policies: &Policies, reports: &[TopicReport], now: Timestamp) -> Vec<ConfigMistake> {
    let is_named = |rule: &Rule| rule.group.is_some() || rule.topic.is_some();
    let unjudged = reports.iter().filter_map(|report| without_deadline(policies, report, now));
    if !policies.rules.iter().any(is_named) {
        return Vec::from_iter(unjudged);
    }
    let mut is_applied = vec![false; policies.rules.len()];
    let applied = reports.iter().filter_map(|one| policies.rule_index(&one.group_id, one.topic.as_deref()?));
    applied.for_each(|index| is_applied[index] = true);
    let age = |report: &TopicReport| report.oldest_unread_age_seconds.unwrap_or(0.0);
    let mut backlogs: Vec<&TopicReport> = reports.iter().filter(|report| report.total_lag > Some(0)).collect();
    backlogs.sort_by(|one, other| age(other).total_cmp(&age(one)));
    backlogs.truncate(MOST_CANDIDATES);

    let judge = |rule: &Rule| {
        let is_shadowed = reports.iter().any(|report| rule.matches(&report.group_id, report.topic.as_deref()));
        let fault = if is_shadowed { "never applies, since an earlier one matches first" } else { "matches nothing" };
        let message = format!("the SLA for {} {fault}", names(rule));
        let stall_after = rule.policy.stall_after_seconds();
        let at_risk_after = rule.policy.at_risk_after_seconds(now).unwrap_or(stall_after);
        let is_urgent =
            |one: &TopicReport| age(one) > at_risk_after || (one.status != Status::Draining && age(one) > stall_after);
        let tell = |meant: &TopicReport| {
            let message = format!(
                "{message}; it may be meant for {} on {}{}. {}",
                meant.group_id,
                meant.topic.as_deref().unwrap_or_default(),
                if is_urgent(meant) { ", whose backlog would be at risk under it" } else { "" },
                if is_shadowed { "Put the narrower SLA first" } else { HOW_NAMES_MATCH }
            );
            if is_urgent(meant) {
                ConfigMistake::instead_of_page(meant, message)
            } else {
                ConfigMistake::new(message, false)
            }
        };
        let meant = |report: &&TopicReport| {
            (!is_shadowed || rule.matches(&report.group_id, report.topic.as_deref()))
                && may_mean(policies, rule, report)
        };
        let mut found = Vec::from_iter(backlogs.iter().copied().filter(|one| is_urgent(one)).filter(meant).map(tell));
        if found.is_empty() {
            let is_outside_selection = !(is_watched(rule.group.as_ref(), &policies.groups)
                && is_watched(rule.topic.as_ref(), &policies.topics));
            let or_else =
                if is_outside_selection { "a flag leaves it out" } else { "the group has gone or is still to come" };
            let unused = ConfigMistake::new(format!("{message}: a name is mistyped, or {or_else}"), false);
            let unused = (!rule.is_shared && !is_shadowed).then_some(ConfigMistake { is_outside_selection, ..unused });
            found.extend(backlogs.iter().copied().find(meant).map(tell).or(unused));
        }
        found
    };
    let unapplied = policies.rules.iter().zip(is_applied).filter(|(rule, is_applied)| is_named(rule) && !is_applied);
    let overridden = reports.iter().filter_map(|report| overridden(policies, report, now));
    unapplied.flat_map(|(rule, _)| judge(rule)).chain(unjudged).chain(overridden).collect()
}

/// A backlog that would be at risk under a later SLA, to which its own is no exception: a topic's above a group's, say.
fn overridden(policies: &Policies, report: &TopicReport, now: Timestamp) -> Option<ConfigMistake> {
    let (group, topic, age) = (&*report.group_id, report.topic.as_deref()?, report.oldest_unread_age_seconds?);
    let (applied, later) = policies.rules[policies.rule_index(group, topic)?..].split_first()?;
    let allowed = |rule: &Rule| rule.policy.allowed_seconds(now);
    let is_exception_to =
        |rule: &Rule| (rule.covers(applied) && !applied.covers(rule)) || (rule.is_shared && !applied.is_shared);
    let is_stricter = |rule: &Rule| {
        allowed(rule)
            .is_some_and(|own| age > own * rule.policy.safety && allowed(applied).is_none_or(|other| own < other))
    };
    let stricter =
        later.iter().find(|rule| rule.matches(group, Some(topic)) && is_stricter(rule) && !is_exception_to(rule))?;
    let message = format!(
        "{group} on {topic} would be at risk under the SLA for {}, but an earlier one matches first. Put the stricter \
         first, or one that names both the group and the topic",
        names(stricter)
    );
    (!report.is_paging()).then(|| ConfigMistake::instead_of_page(report, message))
}

/// An old backlog whose SLA gives it no deadline by a mistake: the SLA lacks `within`, or no record has its field.
fn without_deadline(policies: &Policies, report: &TopicReport, now: Timestamp) -> Option<ConfigMistake> {
    let (group, topic, age) = (&*report.group_id, report.topic.as_deref()?, report.oldest_unread_age_seconds?);
    let policy = (age > 0.0 && report.remaining_budget_seconds.is_none()).then(|| policies.policy(group, topic))?;
    (policy.within.is_none() && age > policy.stall_after_seconds()).then_some(())?;
    let is_overdue = |rule: &Rule| rule.policy.within.as_ref().is_some_and(|within| within.after(now.plus(-age)) < now);
    let sets_something = policy.stall_after.is_some() || policy.stall_severity == Severity::Ticket;
    let is_partial = sets_something && !policy.has_deadline() && !policy.is_exempt;
    let message = match &policy.deadline_field {
        Some(field) if report.records_without_deadline > Some(0) => {
            format!(
                "no record that waits for {group} on {topic} has a deadline at {field}, and its SLA has no `within`"
            )
        }
        None if is_partial
            && policies.rules.iter().any(|rule| rule.matches(group, Some(topic)) && is_overdue(rule)) =>
        {
            format!("{group} on {topic} is overdue by a later SLA, and its own has no deadline: give that a `within`")
        }
        _ => return None,
    };
    Some(ConfigMistake::instead_of_page(report, message))
}

/// The patterns of a receiver's route that match none of the `known` names. `what` is "group" or "topic".
/// `paging` are the names with a page, and `unrouted` one of them that may have been meant for this receiver.
pub fn mistakes_in_route<'a>(
    (receiver, what): (&str, &str),
    route: &Selection,
    known: impl Iterator<Item = &'a str> + Clone,
    (paging, unrouted): (&[&'a str], Option<&'a str>),
) -> Vec<ConfigMistake> {
    let unmatched = route.unmatched(known);
    let judge = |pattern: &Pattern| {
        let message = format!("the {what} `{pattern}` in the route of {receiver} matches nothing");
        let page = |meant: &str| {
            ConfigMistake::new(
                format!("{message}; it may be meant for {meant}, which is paging. {HOW_NAMES_MATCH}"),
                true,
            )
        };
        let about = |name: &str| match what {
            "group" => Subject { group_id: Some(name.into()), topic: None },
            _ => Subject { group_id: None, topic: Some(name.into()) },
        };
        let alike = paging.iter().take(MOST_CANDIDATES).filter(|name| pattern.resembles(name));
        let mut found = Vec::from_iter(alike.map(|name| ConfigMistake { subject: about(name), ..page(name) }));
        // The pages about like names do not tell of an unlike one that this receiver misses.
        if found.is_empty() || unrouted.is_some_and(|name| !pattern.resembles(name)) {
            let missed = unrouted.map(|name| format!("{message}, and {name} is paging without reaching {receiver}"));
            found.push(ConfigMistake::new(missed.unwrap_or(message.clone()), unrouted.is_some()));
        }
        found
    };
    unmatched.into_iter().flat_map(judge).collect()
}

/// Whether all that a pattern may match is watched.
fn is_watched(pattern: Option<&Pattern>, chosen: &Selection) -> bool {
    chosen.is_all() || pattern.and_then(Pattern::exact).is_some_and(|name| chosen.matches(name))
}

/// A backlog that already has an SLA about as specific is not the one that was meant.
fn may_mean(policies: &Policies, rule: &Rule, report: &TopicReport) -> bool {
    let (group, topic) = (&*report.group_id, report.topic.as_deref().unwrap_or_default());
    let letters = |rule: &Rule| rule.group.iter().chain(&rule.topic).map(Pattern::letter_count).sum::<usize>();
    let letters_in_applied = policies.rule_index(group, topic).map_or(0, |index| letters(&policies.rules[index]));
    // A topic's name under `group`, or the other way round, is a mistake too.
    let is_like = |pattern: &Option<Pattern>, name, other| {
        pattern.as_ref().is_none_or(|one| one.matches(name) || one.matches(other) || one.resembles(name))
    };
    let has_other_topic =
        letters_in_applied == 0 && rule.group.as_ref().is_some_and(|one| one.letter_count() > 0 && one.matches(group));
    let is_alike = is_like(&rule.group, group, topic) && is_like(&rule.topic, topic, group);
    has_other_topic || (is_alike && (letters_in_applied == 0 || letters_in_applied + MORE_SPECIFIC_BY < letters(rule)))
}

fn names(rule: &Rule) -> String {
    let named = [("group", &rule.group), ("topic", &rule.topic)];
    let named = named.into_iter().filter_map(|(what, pattern)| Some(format!("{what} `{}`", pattern.as_ref()?)));
    named.reduce(|group, topic| format!("{group} and {topic}")).unwrap_or("all groups".into())
}
