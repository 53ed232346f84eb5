//! Refuses a start or a reload that would stop pages. A config file that is cut short is valid, and looks just like such a change.

use kvouch_core::checkpoint;
use kvouch_engine::jobs::{LAST_CONFIG_KEY, LastConfig};
use kvouch_engine::notify::Routing;
use tokio::time::timeout;

use super::setup::Setup;
use super::takeover::{STORE_WAIT, is_shared, is_standing_by};
use crate::exit::Failure;

const GIVE_UP_PAGER: &str = "write `allow_no_pager: true`";

/// The parts of a config that a page depends on.
pub struct Paging {
    routing: Routing,
    has_sla: bool,
}

impl Paging {
    pub fn of(Setup { plan, has_sla, .. }: &Setup) -> Self {
        Self { routing: Routing::of(&plan.receivers), has_sla: *has_sla }
    }

    /// Compares a start with the last server on the store. A store that does not answer refuses nothing, since pages
    /// must go out without it.
    pub async fn start(setup @ Setup { store, rules, .. }: &Setup) -> Result<Self, Failure> {
        let (new, name) = (Self::of(setup), store.name());
        // A standby starts when nobody else watches, so even an outdated config is better than none.
        if is_standing_by() {
            return Ok(new);
        }
        let stored = timeout(STORE_WAIT, store.checkpoint_of_each_cluster(LAST_CONFIG_KEY)).await;
        let stored = stored.ok().and_then(Result::ok).unwrap_or_default();
        for (cluster, state) in stored.into_iter().filter(|(cluster, _)| rules.flags.contains_key(&**cluster)) {
            let last = checkpoint::read::<LastConfig>(&state).unwrap_or_default().routing;
            let (lost, remedy) = match last.pager_lost_in(&new.routing, &cluster).filter(|_| !setup.allows_no_pager) {
                Some(pager) => (
                    format!("sent the pages of the cluster {cluster} to {pager}, and this one would not"),
                    GIVE_UP_PAGER,
                ),
                // Beside instances that share the store, the claim of a duty gives a better error.
                None if setup.omits_notify && !last.is_empty() && !is_shared(store).await => {
                    ("had receivers, and this one has none".into(), "write `notify: []`")
                }
                None => continue,
            };
            return Err(Failure::bad_input(format!("the last server on {name} {lost}")).hint(format!(
                "pass the whole --config, or give this server a --store of its own; if the change is meant, {remedy}"
            )));
        }
        Ok(new)
    }

    /// Takes up a new config, unless that has lost one of these parts.
    pub fn reload(&mut self, setup: &Setup) -> Result<(), Failure> {
        let new = Self::of(setup);
        let lost_pager = |cluster| Some((cluster, self.routing.pager_lost_in(&new.routing, cluster)?));
        let (lost, remedy) = match setup
            .rules
            .flags
            .keys()
            .map(String::as_str)
            .find_map(lost_pager)
            .filter(|_| !setup.allows_no_pager)
        {
            _ if !self.routing.is_empty() && setup.omits_notify => ("has no receiver".into(), "write `notify: []`"),
            Some((cluster, pager)) => (format!("sends no pages of the cluster {cluster} to {pager}"), GIVE_UP_PAGER),
            None if self.has_sla && !new.has_sla => ("has no SLA".into(), "restart the server"),
            None => {
                *self = new;
                return Ok(());
            }
        };
        Err(Failure::bad_input(format!("the new config {lost}: mend it or, if that is meant, {remedy}")))
    }
}
