//! Finds the backlogs that a change of the SLAs makes page far later, as a wrong unit or too wide a glob does.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Policies, Policy};
use crate::alert::Severity;
use crate::pattern::Pattern;
use crate::{Timestamp, words};

/// A limit with the wrong unit, as `30m` for `30s` or `2d` for `2h`, grows by at least this factor.
const WRONG_UNIT_FACTOR: f64 = 24.0;

/// The limits of each SLA of a config, and last those of its fallback.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlaLimits(Vec<Limits>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Limits {
    group: Option<Pattern>,
    topic: Option<Pattern>,
    within_seconds: Option<f64>,
    has_deadline: bool,
    is_exempt: bool,
    stall_after_seconds: f64,
    has_stall_after: bool,
    stall_severity: Severity,
}

impl Limits {
    fn new(group: Option<Pattern>, topic: Option<Pattern>, policy: &Policy) -> Self {
        let (within_seconds, stall_after_seconds) =
            (policy.allowed_seconds(Timestamp::EPOCH), policy.patience_seconds(Timestamp::EPOCH));
        let (has_deadline, is_exempt, stall_severity) =
            (policy.has_deadline(), policy.is_exempt, policy.stall_severity);
        Self {
            group,
            topic,
            within_seconds,
            has_deadline,
            is_exempt,
            stall_after_seconds,
            has_stall_after: policy.stall_after.is_some(),
            stall_severity,
        }
    }

    fn matches(&self, group: &str, topic: &str) -> bool {
        let fits = |pattern: &Option<Pattern>, name| pattern.as_ref().is_none_or(|pattern| pattern.matches(name));
        fits(&self.group, group) && fits(&self.topic, topic)
    }

    fn loosened_in(&self, new: &Self) -> Option<String> {
        let grown = |key: &str, (before, after): (f64, f64)| {
            let (from, to) = (words::duration(before), words::duration(after));
            (after >= before * WRONG_UNIT_FACTOR).then(|| format!("`{key}` has grown from {from} to {to}"))
        };
        // To exempt a group or a topic by its whole name is no slip.
        let is_named = [&new.group, &new.topic].into_iter().flatten().any(|name| name.exact().is_some());
        match self.within_seconds {
            Some(_) if !new.has_deadline => (!(is_named && new.is_exempt)).then(|| "`within` is gone".into()),
            _ if self.stall_severity > new.stall_severity => Some("a stall is now only a ticket".into()),
            _ if self.has_stall_after && !new.has_stall_after && new.stall_after_seconds > self.stall_after_seconds => {
                Some("`stall_after` is gone".into())
            }
            within => within
                .zip(new.within_seconds)
                .and_then(|seconds| grown("within", seconds))
                .or_else(|| grown("stall_after", (self.stall_after_seconds, new.stall_after_seconds))),
        }
    }
}

impl SlaLimits {
    pub fn of(policies: &Policies) -> Self {
        let rules = policies.rules.iter().map(|rule| Limits::new(rule.group.clone(), rule.topic.clone(), &rule.policy));
        Self(rules.chain([Limits::new(None, None, &policies.fallback)]).collect())
    }

    /// A sentence for each way in which `new` is far looser for some of these groups, each with its topic.
    pub fn loosened_in<'a>(&self, new: &Self, backlogs: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
        let mut changes = BTreeMap::<String, BTreeSet<&str>>::new();
        for (group, topic) in backlogs {
            let [before, after] = [self, new].map(|all| all.0.iter().find(|one| one.matches(group, topic)));
            if let Some(change) = before.zip(after).and_then(|(before, after)| before.loosened_in(after)) {
                changes.entry(change).or_default().insert(group);
            }
        }
        changes.into_iter().map(|(change, groups)| format!("for {}, {change}", words::list(groups))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lag::Rule;

    /// Each SLA is a group and its `within`.
    fn limits(slas: &[(&str, &str)]) -> SlaLimits {
        let rule = |(group, within): &(&str, &str)| {
            let policy = Policy { within: within.parse().ok(), is_exempt: *within == "none", ..Policy::default() };
            Rule { group: group.parse().ok(), topic: None, policy, is_shared: false }
        };
        SlaLimits::of(&Policies { rules: slas.iter().map(rule).collect(), ..Policies::default() })
    }

    #[test]
    fn only_the_sla_that_applies_to_a_backlog_is_compared() {
        let before = limits(&[("*", "30s")]);
        for (after, told, why) in [
            (&[("*", "5m")][..], "", "it is merely eased"),
            (&[("*", "30m")], "for billing and web, `within` has grown from 30 s to 30 min", "the unit is wrong"),
            (&[("b*", "1h"), ("*", "30s")], "for billing, `within` has grown from 30 s to 1 h", "another comes first"),
            (&[("*", "30s"), ("b*", "1h")], "", "the other never applies"),
            (&[("*i*", "none"), ("*", "30s")], "for billing, `within` is gone", "a glob may be too wide"),
            (&[("billing", ""), ("*", "30s")], "for billing, `within` is gone", "only `none` is meant"),
            (&[("billing", "none"), ("*", "30s")], "", "a whole name is meant"),
        ] {
            let backlogs = [("billing", "orders"), ("web", "orders")].into_iter();
            assert_eq!(before.loosened_in(&limits(after), backlogs).concat(), told, "{why}");
        }
    }
}
