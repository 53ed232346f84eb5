//! Refuses a start or a reload that would stop pages. A config file that is cut short is valid, and looks just like such a change.

use std::path::Path;

use kvouch_core::alert::AlertKind;
use kvouch_engine::notify::Routing;

use super::last_routing::{RoutingFile, stored_routings};
use super::setup::Setup;
use super::takeover::{is_shared, is_standing_by};
use crate::app::config::Config;
use crate::config::NOT_SET;
use crate::exit::Failure;
use crate::flags::connect::ConnectArgs;
use crate::notify::config::receivers;

const GIVE_UP_PAGER: &str = "write `allow_no_pager: true`";

/// The parts of a config that a page depends on.
pub struct Paging {
    routing: Routing,
    clusters: Vec<String>,
    has_sla: bool,
    file: RoutingFile,
}

impl Paging {
    /// Compares a start with the last run of its config file, and with the last server on its store.
    pub async fn start(
        setup @ Setup { store, plan, rules, fixed, .. }: &Setup,
        config: Option<&Path>,
    ) -> Result<Self, Failure> {
        let file = RoutingFile::new(config, fixed.listen.port());
        let new = Self {
            routing: Routing::of(&plan.receivers),
            clusters: rules.flags.keys().cloned().collect(),
            has_sla: setup.has_sla,
            file,
        };
        // A standby starts when nobody else watches, so even an outdated config is better than none.
        if is_standing_by() {
            return Ok(new);
        }
        let (former_clusters, last) = new.file.read().unwrap_or_default();
        let in_file = not_added(&former_clusters, &new.clusters).map(|name| (name, name.into(), last.clone()));
        for (cluster, last_name, last) in stored_routings(setup).await.into_iter().chain(in_file) {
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
            return Err(Failure::bad_input(format!("the last server {lost}"))
                .hint(format!("pass the whole --config or, if the change is meant, {remedy}")));
        }
        Ok(new)
    }

    /// Notes that this config is in force.
    pub fn remember(&self) {
        self.file.write(&self.clusters, &self.routing);
    }

    /// For a stop with a config file that has changed. The next server knows only the receivers of that file, and
    /// none if it refuses it, so this one must warn them.
    pub fn page_at_stop(&self, connect: &ConnectArgs) -> Option<(AlertKind, String)> {
        let load = |config: Config| {
            let clusters = Vec::from_iter(connect.targets(&config.base)?.into_iter().map(|target| target.name));
            Ok((Routing::of(&receivers(config.notify(), &config.base)?), clusters, config))
        };
        let is_refused = match Config::from_flags(connect).and_then(load) {
            // The next server may well have the variable.
            Err(error) => !error.to_string().contains(NOT_SET),
            Ok((new, clusters, config)) => {
                let is_refused =
                    config.omits_notify() || (!config.allow_no_pager && self.lost_pager(&new, &clusters).is_some());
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
            "kvouch is stopping, and this version would refuse its changed config: check that it has started again";
        (is_refused && !self.routing.is_empty()).then(|| (AlertKind::ReloadFailed, reason.into()))
    }

    /// One of a new config's clusters, and the last pager that it has lost there.
    fn lost_pager<'a>(&'a self, routing: &Routing, clusters: &'a [String]) -> Option<(&'a str, &'a str)> {
        not_added(&self.clusters, clusters)
            .find_map(|cluster| Some((cluster, self.routing.pager_lost_in(routing, (cluster, cluster))?)))
    }

    /// Takes up a new config, unless that has lost one of these parts.
    pub fn reload(&mut self, setup: &Setup) -> Result<(), Failure> {
        let routing = Routing::of(&setup.plan.receivers);
        let clusters = Vec::from_iter(setup.rules.flags.keys().cloned());
        let (lost, remedy) = match self.lost_pager(&routing, &clusters).filter(|_| !setup.allows_no_pager) {
            _ if !self.routing.is_empty() && setup.omits_notify => ("has no receiver".into(), "write `notify: []`"),
            Some((cluster, pager)) => (format!("sends no pages of the cluster {cluster} to {pager}"), GIVE_UP_PAGER),
            None if self.has_sla && !setup.has_sla => ("has no SLA".into(), "restart the server"),
            None => {
                (self.routing, self.clusters, self.has_sla) = (routing, clusters, setup.has_sla);
                self.remember();
                return Ok(());
            }
        };
        Err(Failure::bad_input(format!("the new config {lost}: mend it or, if that is meant, {remedy}")))
    }
}

/// The clusters that may have had a pager before. Where one has left, a new name may be the same cluster's.
fn not_added<'a>(before: &'a [String], after: &'a [String]) -> impl Iterator<Item = &'a str> {
    let has_one_left = before.iter().any(|name| !after.contains(name));
    after.iter().filter(move |name| has_one_left || before.contains(name)).map(String::as_str)
}
