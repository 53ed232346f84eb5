//! Refuses a start or a reload that would stop pages. A config file that is cut short is valid, and looks just like such a change.

use std::collections::BTreeMap;

use kvouch_core::alert::AlertKind;
use kvouch_core::{Text, checkpoint};
use kvouch_engine::jobs::{LAST_CONFIG_KEY, LastConfig};
use kvouch_engine::notify::Routing;
use kvouch_engine::runtime::{kafka_id, swept_clusters};
use tokio::time::timeout;

use super::setup::Setup;
use super::takeover::{STORE_WAIT, is_shared, is_standing_by};
use crate::app::config::Config;
use crate::config::NOT_SET;
use crate::exit::Failure;
use crate::flags::connect::ConnectArgs;
use crate::notify::config::receivers;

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
    pub async fn start(setup @ Setup { store, .. }: &Setup) -> Result<Self, Failure> {
        let (new, name) = (Self::of(setup), store.name());
        // A standby starts when nobody else watches, so even an outdated config is better than none.
        if is_standing_by() {
            return Ok(new);
        }
        for (cluster, last_name, last) in last_routings(setup).await {
            let lost_pager = last.pager_lost_in(&new.routing, (&last_name, cluster));
            let (lost, remedy) = match lost_pager.filter(|_| !setup.allows_no_pager) {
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
                "pass the whole --config or, if the change is meant, {remedy}; a second server needs a --store of its own"
            )));
        }
        Ok(new)
    }

    /// For a stop with a config file that has changed. The next server knows only the receivers of that file, and
    /// none if it refuses it, so this one must warn them.
    pub fn last_page(&self, connect: &ConnectArgs, clusters: &[String]) -> Option<(AlertKind, String)> {
        let load = |config: Config| Ok((Routing::of(&receivers(config.notify(), &config.base)?), config));
        let is_refused = match Config::from_flags(connect).and_then(load) {
            // The next server may well have the variable.
            Err(error) => !error.to_string().contains(NOT_SET),
            Ok((new, config)) => {
                let loses_pager = |cluster: &String| self.routing.pager_lost_in(&new, (cluster, cluster)).is_some();
                let is_refused = config.omits_notify() || (!config.allow_no_pager && clusters.iter().any(loses_pager));
                if let Some(pager) = self.routing.pager_moved_in(&new).filter(|_| !is_refused && !new.is_empty()) {
                    let reason = format!(
                        "kvouch is stopping, and its config no longer has the present URL of {pager}: unless that is meant, undo the change"
                    );
                    return Some((AlertKind::PagingReduced, reason));
                }
                is_refused
            }
        };
        let reason =
            "kvouch is stopping, and its changed config would be refused at the next start, so nothing is watched";
        (is_refused && !self.routing.is_empty()).then(|| (AlertKind::ReloadFailed, reason.into()))
    }

    /// Takes up a new config, unless that has lost one of these parts.
    pub fn reload(&mut self, setup: &Setup) -> Result<(), Failure> {
        let new = Self::of(setup);
        let lost_pager = |cluster| Some((cluster, self.routing.pager_lost_in(&new.routing, (cluster, cluster))?));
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

/// Each cluster that the store knows, with the name and the routing that it last had there.
async fn last_routings(Setup { store, plan, rules, .. }: &Setup) -> Vec<(&str, Text, Routing)> {
    let asking = async { tokio::try_join!(store.checkpoint_of_each_cluster(LAST_CONFIG_KEY), swept_clusters(store)) };
    let (stored, mut others) = timeout(STORE_WAIT, asking).await.ok().and_then(Result::ok).unwrap_or_default();
    others.retain(|name, _| !rules.flags.contains_key(&**name));
    let (stored, mut found) = (BTreeMap::from_iter(stored), Vec::new());
    for cluster in rules.flags.keys().map(String::as_str) {
        // Without --config a cluster has another name, and is known only by Kafka's id.
        let renamed = plan.connections.get(cluster).filter(|_| !stored.contains_key(cluster) && !others.is_empty());
        let id = match renamed {
            Some(own) => kafka_id(&own.cluster).await,
            None => None,
        };
        let former =
            others.iter().filter(|(_, swept)| Some(&swept.id) == id.as_ref()).max_by_key(|(_, swept)| swept.sweep.at);
        let name = former.map_or_else(|| cluster.into(), |(name, _)| name.clone());
        let last = stored.get(&name).and_then(|state| checkpoint::read::<LastConfig>(state).ok());
        found.extend(last.map(|last| (cluster, name, last.routing)));
    }
    found
}
