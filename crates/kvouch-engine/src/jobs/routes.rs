//! Looks for notifications that go astray: by a typo in a route, or to a receiver that has left the config.

use std::collections::BTreeSet;

use kvouch_core::alert::{Alert, Severity};
use kvouch_core::lag::{Policies, TopicReport, Unmatched, unmatched_route};
use kvouch_core::replicas::LogReport;

use crate::notify::DeliveryStats;
use crate::runtime::Context;

pub(super) fn unmatched_in_routes(
    context: &Context,
    (cluster, watched): (&str, &Policies),
    lag: &[TopicReport],
    logs: &[LogReport],
    alerts: impl FnOnce() -> Vec<Alert>,
) -> Vec<Unmatched> {
    let mut receivers = context.outbox.receivers();
    receivers
        .retain(|one| one.route.clusters.matches(cluster) && !(one.route.groups.is_all() && one.route.topics.is_all()));
    if receivers.is_empty() {
        return Vec::new();
    }
    // A route may be for a group or topic of another cluster.
    let others = Vec::from_iter(
        context.cache.clusters().into_iter().filter(|(name, _)| **name != *cluster).filter_map(|(_, one)| one),
    );
    let all_lag = || lag.iter().chain(others.iter().flat_map(|other| &other.lag));
    let all_logs = || logs.iter().chain(others.iter().flat_map(|other| &other.logs));
    let pages = Vec::from_iter(alerts().into_iter().filter(|alert| alert.details.severity == Severity::Page));
    let groups = Vec::from_iter(BTreeSet::from_iter(pages.iter().filter_map(|page| page.subject.group_id.as_deref())));
    let topics = Vec::from_iter(BTreeSet::from_iter(pages.iter().filter_map(|page| page.subject.topic.as_deref())));
    let mut found = Vec::new();
    for receiver in receivers {
        let (name, route) = (&*receiver.name, &receiver.route);
        found.extend(unmatched_route(
            (name, "group"),
            (&route.groups, &watched.groups),
            all_lag().map(|one| &*one.group_id),
            &groups,
        ));
        found.extend(unmatched_route(
            (name, "topic"),
            (&route.topics, &watched.topics),
            all_logs().map(|one| &*one.topic),
            &topics,
        ));
        let fits = |one: &TopicReport| {
            route.groups.matches(&one.group_id) && one.topic.as_ref().is_none_or(|topic| route.topics.matches(topic))
        };
        if found.is_empty()
            && !route.groups.is_all()
            && watched.groups.is_all()
            && watched.topics.is_all()
            && !all_lag().any(fits)
        {
            let message = format!("no group in the route of {name} reads one of its topics");
            found.push(Unmatched { message, is_urgent: false });
        }
    }
    found
}

pub(super) fn stranded(context: &Context) -> Vec<Unmatched> {
    let configured = context.outbox.receivers();
    let absent = context.outbox.stats().into_iter().filter(|one| configured.iter().all(|own| own.name != one.receiver));
    let tell = |DeliveryStats { receiver, .. }| Unmatched {
        message: format!(
            "alerts have never reached {receiver}, which the config lacks: give a receiver that name to have them sent"
        ),
        is_urgent: false,
    };
    absent.map(tell).collect()
}
