//! Refuses a reload that would stop pages. A config file that is cut short is valid, and looks just like such a change.

use std::collections::BTreeSet;

use kvouch_core::alert::Severity;

use super::setup::Setup;
use crate::exit::Failure;

/// The parts of a config that a page depends on.
pub struct Paging {
    has_receiver: bool,
    has_sla: bool,
    /// The clusters with a receiver that takes only pages, which is the one that wakes somebody.
    with_pager: BTreeSet<String>,
}

impl Paging {
    pub fn of(Setup { plan, rules, has_sla, .. }: &Setup) -> Self {
        let routes = plan.receivers.iter().map(|one| &one.route);
        let pagers = routes.filter(|route| !route.takes_severity(Severity::Ticket));
        let has_pager = |cluster: &&String| pagers.clone().any(|route| route.clusters.matches(cluster));
        let with_pager = rules.flags.keys().filter(has_pager).cloned().collect();
        Self { has_receiver: !plan.receivers.is_empty(), has_sla: *has_sla, with_pager }
    }

    /// Takes up a new config, unless that has lost one of these parts.
    pub fn reload(&mut self, setup: &Setup) -> Result<(), Failure> {
        let new = Self::of(setup);
        let is_watched = |cluster: &&String| setup.rules.flags.contains_key(*cluster);
        let without_pager = self.with_pager.difference(&new.with_pager).find(is_watched).filter(|_| new.has_receiver);
        let (lost, remedy) = match without_pager {
            _ if self.has_receiver && setup.omits_notify => ("receiver".into(), "write `notify: []`"),
            Some(name) => (format!("receiver with only `severity: page` for the cluster {name}"), "restart the server"),
            None if self.has_sla && !new.has_sla => ("SLA".into(), "restart the server"),
            None => {
                *self = new;
                return Ok(());
            }
        };
        Err(Failure::bad_input(format!("the new config has no {lost}: if that is meant, {remedy}")))
    }
}
