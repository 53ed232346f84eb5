//! Finds what a change of the config or the flags has stopped from paging. A typo looks just like a change that is meant,
//! and would otherwise show only in the next incident, so each such change pages once.

use std::collections::{BTreeMap, BTreeSet};

use kvouch_core::lag::{Monitor, Policies};
use kvouch_core::pattern::Selection;
use kvouch_core::words;
use serde::{Deserialize, Serialize};

use super::mistake_finder::Swept;
use crate::notify::Routing;

pub const LAST_CONFIG_KEY: &str = "store:last_config";

/// Who was told, and what was watched, in a cluster's last sweep, which may be an earlier server's.
#[derive(Default, Serialize, Deserialize)]
pub struct LastConfig {
    pub routing: Routing,
    groups: Selection,
    topics: Selection,
}

impl LastConfig {
    /// Tells of the groups that the new flags leave out. The sweep makes `monitor` forget them, so this comes first.
    pub(super) fn unwatched(&self, new: &Policies, monitor: &Monitor) -> Option<String> {
        if (&self.groups, &self.topics) == (&new.groups, &new.topics) {
            return None;
        }
        // To exclude something by its whole name is no slip.
        let is_left_out = |before: &Selection, after: &Selection, name: &str| {
            before.matches(name) && !after.matches(name) && after.exclude.iter().all(|one| one.exact() != Some(name))
        };
        let (mut groups, mut topics) = (BTreeSet::new(), BTreeSet::new());
        for (group, topic) in monitor.committed_topics() {
            groups.extend(is_left_out(&self.groups, &new.groups, group).then_some(group));
            topics
                .extend((new.groups.matches(group) && is_left_out(&self.topics, &new.topics, topic)).then_some(topic));
        }
        let parts = [("group", groups), ("topic", topics)].into_iter().filter(|(_, names)| !names.is_empty());
        let parts = Vec::from_iter(
            parts.map(|(what, names)| format!("--{what} or --exclude-{what} now leaves out {}", words::list(names))),
        );
        (!parts.is_empty())
            .then(|| format!("{}: unless that is meant, restart with the earlier flags", parts.join(", and ")))
    }

    /// Takes up the config of this sweep. Tells of the groups whose pages a receiver no longer gets.
    pub(super) fn replace(&mut self, routing: Routing, swept: &Swept<'_>) -> Option<String> {
        let new = Self { routing, groups: swept.policies.groups.clone(), topics: swept.policies.topics.clone() };
        let before = std::mem::replace(self, new).routing;
        if before == self.routing || self.routing.is_empty() {
            return None;
        }
        let mut dropped = BTreeMap::<&str, BTreeSet<&str>>::new();
        for report in swept.lag {
            if let Some(receiver) = before.dropped_in(&self.routing, swept.cluster, &report.subject()) {
                dropped.entry(receiver).or_default().insert(&report.group_id);
            }
        }
        let describe = |(receiver, groups)| format!("{receiver} no longer gets all pages of {}", words::list(groups));
        let parts = Vec::from_iter(dropped.into_iter().map(describe));
        (!parts.is_empty())
            .then(|| format!("{}: unless that is meant, restore the receiver or its route", parts.join("; ")))
    }
}
