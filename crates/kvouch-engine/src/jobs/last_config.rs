//! Finds what a change of the config or the flags has stopped from paging. A typo looks just like a change that is meant,
//! and would otherwise show only in the next incident, so each such change pages once.

use std::collections::{BTreeMap, BTreeSet};

use kvouch_core::lag::{Monitor, Policies, SlaLimits, TopicReport};
use kvouch_core::pattern::Selection;
use kvouch_core::words;
use serde::{Deserialize, Serialize};

use crate::notify::Routing;

pub const LAST_CONFIG_KEY: &str = "store:last_config";

/// Who was told, what was watched and under which SLAs in a cluster's last sweep, which may be an earlier server's.
#[derive(Default, Serialize, Deserialize)]
pub struct LastConfig {
    pub routing: Routing,
    groups: Selection,
    topics: Selection,
    slas: SlaLimits,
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

    /// Takes up the config of a sweep. Returns the reason for a `paging_reduced`, if there is one.
    pub(super) fn replace(
        &mut self,
        routing: Routing,
        policies: &Policies,
        cluster: &str,
        lag: &[TopicReport],
    ) -> Option<String> {
        let (groups, topics, slas) = (policies.groups.clone(), policies.topics.clone(), SlaLimits::of(policies));
        let before = std::mem::replace(self, Self { routing, groups, topics, slas });
        let mut dropped = BTreeMap::<String, BTreeSet<&str>>::new();
        if before.routing != self.routing && !self.routing.is_empty() {
            for report in lag {
                if let Some(receiver) = before.routing.dropped_in(&self.routing, cluster, &report.subject()) {
                    dropped.entry(receiver).or_default().insert(&report.group_id);
                }
            }
        }
        let describe = |(receiver, groups)| format!("{receiver} no longer gets all pages of {}", words::list(groups));
        let mut changes = Vec::from_iter(dropped.into_iter().map(describe));
        // A server for mirrors or audits may have no group to tell of.
        let moved = before.routing.pager_moved_in(&self.routing).filter(|_| lag.is_empty() && !self.routing.is_empty());
        changes.extend(moved.map(|pager| format!("the URL of {pager} is changed or gone")));
        if before.slas != self.slas {
            let backlogs = lag.iter().filter_map(|one| Some((&*one.group_id, one.topic.as_deref()?)));
            changes.extend(before.slas.loosened_in(&self.slas, backlogs));
        }
        (!changes.is_empty()).then(|| format!("{}: unless that is meant, undo the change", changes.join("; ")))
    }
}
