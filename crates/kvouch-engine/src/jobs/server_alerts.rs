//! The alerts about the server itself: its store, its receivers, its config and its absence.

use std::time::Duration;

use kvouch_core::alert::{
    Alert, AlertDetails, AlertKind, Alerts, EVENT_QUIET_SECONDS, Gate, Resolution, Severity, Signal, Subject,
};
use kvouch_core::lag::{Policies, Policy, TopicReport};
use kvouch_core::{Text, Timestamp, words};

use super::last_config::LastConfig;
use super::mistake_finder::Swept;
use crate::notify::{DeliveryStats, Outbox, Routing};
use crate::runtime::{CONFIG_TROUBLE_IN_POLLS, Context, InstanceStatus, LastSweep, SweptCluster};

/// A store that fails for this many poll intervals pages, and a receiver gets a warning. A restart or a failover is shorter.
pub(super) const OUTAGE_IN_POLLS: u32 = 4;
/// Five minutes by default. A receiver that is restarted is back sooner.
const RECEIVER_OUTAGE_IN_POLLS: u32 = 20;
pub(super) const CONFIGS_DIFFER: &str =
    "the instances' configs differ in what they watch or whom they notify, and only that of a duty's holder counts";
const STALE_STANDBY: &str = "this standby has replaced a server with other settings: check its config, and reload";
const RELOAD_FAILED: &str = "the last reload failed, so the old config is in force; the log says why";
const CONFIG_CHANGED: &str = "the config file has changed, and the old one is in force: send SIGHUP";
const STORE_LOST: &str = "this config has run before, and its store is now empty: records that were skipped or deleted \
                          meanwhile have not paged";
/// Sweeps that are no more than this many poll intervals apart have no gap between them.
const USUAL_GAP_IN_POLLS: u32 = 3;
/// A restart may take this long, whatever the SLAs.
const SHORTEST_GAP_SECONDS: f64 = 30.0;
/// A sweep that waits for a broker may take this long. One that takes longer, and twice as long as the sweep before it,
/// may have been frozen half way.
const SLOW_SWEEP_SECONDS: f64 = 25.0;

/// Why the config in the file is not the one in force.
pub(super) fn reload_problem(status: &InstanceStatus) -> Option<&'static str> {
    status.last_reload_failed.then_some(RELOAD_FAILED).or(status.has_config_changed.then_some(CONFIG_CHANGED))
}

#[derive(Default)]
pub(super) struct ServerAlerts {
    pub alerts: Alerts,
    store_failing_since: Option<Timestamp>,
    configs_differ_since: Option<Timestamp>,
    reload_failed_since: Option<Timestamp>,
    pub cluster: Option<SweptCluster>,
    pub last_config: LastConfig,
    /// The last sweep that an earlier server has stored, until it has been compared with our first.
    stored_sweep: Option<LastSweep>,
    /// Set, until it has been told, where the store lacks all that an earlier server has stored.
    pub is_store_lost: bool,
    first_sweep_at: Option<Timestamp>,
    last_sweep: Option<LastSweep>,
    last_sweep_seconds: Option<f64>,
}

impl ServerAlerts {
    /// Returns the alerts that fired or resolved.
    pub fn observe(&mut self, now: Timestamp, status: &InstanceStatus, store_problem: Option<&str>) -> Vec<Alert> {
        let of_store = store_problem.map(|why| {
            format!("kvouch can't store its results; alerts still go out, and a restart would lose what is held: {why}")
        });
        let of_configs = status
            .configs_differ
            .then_some(CONFIGS_DIFFER)
            .or(status.is_stale_standby.then_some(STALE_STANDBY))
            .map(String::from);
        let conditions = [
            (
                AlertKind::StoreUnavailable,
                &mut self.store_failing_since,
                of_store,
                OUTAGE_IN_POLLS,
                "results are stored again",
            ),
            (
                AlertKind::ConfigsDiffer,
                &mut self.configs_differ_since,
                of_configs,
                CONFIG_TROUBLE_IN_POLLS,
                "one config is in force",
            ),
            (
                AlertKind::ReloadFailed,
                &mut self.reload_failed_since,
                reload_problem(status).map(String::from),
                CONFIG_TROUBLE_IN_POLLS,
                "the config in the file is in force",
            ),
        ];
        let mut changed = Vec::new();
        for (kind, since, problem, polls, ending) in conditions {
            *since = problem.as_ref().map(|_| since.unwrap_or(now).min(now));
            let patience = (status.poll_interval * polls).as_secs_f64();
            let signal = match problem.zip(since.map(|since| now.seconds_since(since))) {
                None => Signal::Good,
                Some((_, seconds)) if seconds < patience => Signal::Unknown,
                Some((why, seconds)) => Signal::bad(Severity::Page, format!("for {}, {why}", words::duration(seconds))),
            };
            let ending = || (Resolution::Recovered, ending.into());
            changed.extend(self.alerts.judge(&Subject::default(), kind, now, signal, Gate::open(patience), ending));
        }
        changed
    }

    /// A receiver that takes pages and fails is told of to all, unless all fail and nobody could hear it.
    pub fn observe_receivers(&mut self, now: Timestamp, poll_interval: Duration, outbox: &Outbox) -> Option<Alert> {
        let (receivers, patience) = (outbox.receivers(), poll_interval * RECEIVER_OUTAGE_IN_POLLS);
        let takes_pages =
            |name: &Text| receivers.iter().any(|one| one.name == *name && one.route.takes_severity(Severity::Page));
        let is_stuck = |one: &DeliveryStats| {
            one.failed_attempts > 0
                && one.waiting_since.is_some_and(|since| now.seconds_since(since) > patience.as_secs_f64())
        };
        let name = |one: DeliveryStats| match one.oldest_page {
            Some(page) => format!("{} (the first: {page})", one.receiver),
            None => one.receiver.to_string(),
        };
        let failing = outbox.stats().into_iter().filter(|one| is_stuck(one) && takes_pages(&one.receiver));
        let failing = Vec::from_iter(failing.map(name));
        let signal = match failing.len() {
            0 => Signal::Good,
            count if count == receivers.len() && !outbox.has_former_url() => Signal::Unknown,
            _ => Signal::bad(
                Severity::Page,
                format!("alerts do not reach {}: read them on kvouch's web page", words::list(failing)),
            ),
        };
        let ending = || (Resolution::Recovered, "every receiver that the config now has answers".into());
        self.alerts.judge(
            &Subject::default(),
            AlertKind::ReceiverFailing,
            now,
            signal,
            Gate::open(patience.as_secs_f64()),
            ending,
        )
    }

    pub fn restore_cluster(&mut self, cluster: Option<SweptCluster>) {
        self.stored_sweep = cluster.as_ref().map(|one| one.sweep.clone());
        self.cluster = cluster;
    }

    /// Compares a sweep with the one before, which may be an earlier server's. `unwatched` tells of what has been left out
    /// since. `configured` are the SLAs without the answers of their queries, which change by themselves.
    pub fn observe_sweep(
        &mut self,
        context: &Context,
        swept: &Swept<'_>,
        cluster_id: Option<String>,
        unwatched: Option<String>,
        configured: &Policies,
    ) -> Vec<Alert> {
        let routing = Routing::of(context.outbox.receivers().iter().map(|one| &**one));
        let reduced = self.last_config.replace(routing, configured, swept.cluster, swept.lag);
        let join = |first, second| format!("{first}. Also, {second}");
        let unseen = unwatched.into_iter().chain(self.observe_gap(context, swept)).reduce(join);
        let mut changed = self.event(AlertKind::NotWatched, swept.at, unseen, 0.0);
        changed.extend(self.event(AlertKind::PagingReduced, swept.at, reduced, 0.0));
        let moved = self.observe_cluster_id(cluster_id);
        changed.extend(self.event(AlertKind::ClusterChanged, swept.at, moved, EVENT_QUIET_SECONDS));
        changed
    }

    /// Pages if there is a reason, and otherwise lets an earlier page lapse. A reason within `quiet_seconds` of the last joins its page.
    pub fn event(&mut self, kind: AlertKind, now: Timestamp, reason: Option<String>, quiet_seconds: f64) -> Vec<Alert> {
        let subject = Subject::default();
        match reason.map(|reason| AlertDetails::new(Severity::Page, reason, &[])) {
            Some(details) => self.alerts.announce(&subject, kind, now, details, quiet_seconds).collect(),
            None => Vec::from_iter(self.alerts.lapse(&subject, kind, now)),
        }
    }

    /// Tells of a time in which a backlog may have been late, and then worked off, unseen: before a start, or in a freeze.
    fn observe_gap(&mut self, context: &Context, swept: &Swept<'_>) -> Option<String> {
        let now = swept.at;
        let due = |one: &TopicReport| one.remaining_budget_seconds.filter(|left| *left > 0.0 && !one.is_paging());
        let next = swept.lag.iter().filter_map(|one| Some((now.plus(due(one)?), one))).min_by_key(|(due, _)| *due);
        let next_due = next.map(|(due, one)| (due, one.subject()));
        let usual_seconds = self.last_sweep_seconds.replace(swept.seconds).unwrap_or(swept.seconds);
        let working_seconds = swept.seconds.min(SLOW_SWEEP_SECONDS.max(usual_seconds * 2.0));
        let before_start = self.stored_sweep.take().zip(Some(*self.first_sweep_at.get_or_insert(now)));
        let mut gaps =
            before_start.into_iter().chain(self.last_sweep.replace(LastSweep { at: now, next_due }).zip(Some(now)));
        match std::mem::take(&mut self.is_store_lost) {
            true => Some(STORE_LOST.into()),
            false => gaps
                .find_map(|(last, until)| missed_in_gap(context, swept, working_seconds, last, until))
                .or_else(|| dropped_clusters(context)),
        }
    }

    /// Everything looks well on a staging cluster, so a config that points there must not pass in silence.
    fn observe_cluster_id(&mut self, id: Option<String>) -> Option<String> {
        let before = self.cluster.take().map(|known| known.id);
        let swept = id.clone().or(before.clone()).zip(self.last_sweep.clone());
        self.cluster = swept.map(|(id, sweep)| SweptCluster { id, sweep });
        let (before, id) = before.zip(id).filter(|(before, id)| before != id)?;
        Some(format!("the brokers now belong to the Kafka cluster {id}, and {before} is no longer watched"))
    }
}

/// Why a page may have been missed between the `last` sweep and `until`, of which the sweep itself took `working_seconds`.
fn missed_in_gap(
    context: &Context,
    swept: &Swept<'_>,
    working_seconds: f64,
    last: LastSweep,
    until: Timestamp,
) -> Option<String> {
    let (seconds, is_store_stale) = (until.seconds_since(last.at), context.may_store_be_stale());
    if seconds <= (context.poll_interval() * USUAL_GAP_IN_POLLS).as_secs_f64() + working_seconds {
        return None;
    }
    // A server whose store is stale may also have left pages that it could neither deliver nor store.
    let time_to_page = |policy: &Policy| {
        let at_risk_after = policy.at_risk_after_seconds(swept.at);
        let counts_stalls = is_store_stale || (at_risk_after.is_none() && policy.has_deadline());
        at_risk_after.into_iter().chain(counts_stalls.then(|| policy.stall_after_seconds())).reduce(f64::min)
    };
    let shortest = swept.policies.reachable().filter_map(time_to_page).fold(f64::INFINITY, f64::min);
    let missed = match last.next_due.filter(|(due, _)| *due < until) {
        _ if seconds > shortest.max(SHORTEST_GAP_SECONDS) => {
            "a fault of any group that began and ended in that time may not have paged".into()
        }
        Some((due, Subject { group_id: Some(group), topic: Some(topic) })) => {
            format!("the backlog of {group} on {topic} was due at {due}, and may have been late, as may later ones")
        }
        _ => return None,
    };
    Some(format!("kvouch knows of no sweep for {} from {}: {missed}", words::duration(seconds), last.at))
}

/// A line lost from the config, or a stray `KVOUCH_CLUSTER`, looks just like a cluster that is retired. One that has only
/// been renamed is told by its id, so this waits for the first sweep of every other.
fn dropped_clusters(context: &Context) -> Option<String> {
    let watched = context.cache.clusters();
    watched.iter().all(|(_, snapshot)| snapshot.as_ref().is_some_and(|one| one.sweeps > 0)).then_some(())?;
    let (mut dropped, ids) =
        (std::mem::take(&mut context.status().dropped_clusters), &context.outbox.clashes.lock().own);
    dropped.retain(|name, id| !watched.iter().any(|(other, _)| other == name || ids.get(other) == Some(id)));
    (!dropped.is_empty()).then(|| {
        format!(
            "the cluster {} is no longer watched: if that is not meant, check `clusters`, -b, --cluster, \
             KVOUCH_BOOTSTRAP_SERVER and KVOUCH_CLUSTER",
            words::list(dropped.keys())
        )
    })
}
