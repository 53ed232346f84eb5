//! The monitor's own health, and its alerts.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::alert::Alert;
use kvouch_engine::Clock;
use kvouch_engine::jobs::ClusterSnapshot;
use kvouch_engine::notify::DeliveryStats;
use kvouch_engine::runtime::InstanceStatus;
use kvouch_engine::scan::ScanStats;

use crate::metrics::shown::Shown;
use crate::metrics::text::{Labels, Text, count, flag};

pub fn write(
    text: &mut Text,
    clusters: &[(kvouch_core::Text, Option<Arc<ClusterSnapshot>>)],
    shown: &[Shown<'_>],
    status: &InstanceStatus,
) {
    text.family("kvouch_build_info", "The version of kvouch.");
    text.line(&Labels::of(&[("version", env!("CARGO_PKG_VERSION"))]), Some(1.0));

    let all: Vec<_> =
        clusters.iter().map(|(name, snapshot)| (Labels::of(&[("cluster", name)]), snapshot.as_deref())).collect();
    text.each("kvouch_cluster_up", "Whether a fresh sweep reached the cluster.", &all, |one| {
        flag(one.is_some_and(|one| !one.is_stale() && one.outage.is_none()))
    });
    text.each("kvouch_sweep_incomplete", "Whether groups or topics may be missing from the last sweep.", &all, |one| {
        flag((*one)?.is_incomplete())
    });
    text.each("kvouch_snapshot_age_seconds", "The age of the last sweep.", &all, |one| {
        Some((*one)?.age().as_secs_f64())
    });
    text.each("kvouch_sweep_duration_seconds", "How long the last sweep took.", &all, |one| {
        Some((*one)?.sweep_seconds)
    });
    text.each("kvouch_sweeps_total", "Sweeps made.", &all, |one| count(one.map(|one| one.sweeps)));
    text.each("kvouch_sweep_failures_total", "Sweeps that reached no broker.", &all, |one| {
        count(one.map(|one| one.failed_sweeps))
    });
    text.each("kvouch_store_up", "Whether the store takes all of this instance's results.", &all, |one| {
        flag((*one)?.store_problem.is_none() && status.store_problems.is_empty() && !status.is_cut_off)
    });
    let fresh: Vec<_> = shown.iter().map(|one| (Labels::of(&[("cluster", one.cluster)]), one)).collect();
    text.each(
        "kvouch_series_limit_reached",
        "Whether the healthiest partitions are left out of these metrics.",
        &fresh,
        |one| flag(one.is_cut_short()),
    );
}

pub fn write_sharing(text: &mut Text, status: &InstanceStatus, scans: &BTreeMap<(Arc<str>, Arc<str>), ScanStats>) {
    text.family("kvouch_duty", "A part of the work that this instance has.");
    for [duty, cluster, topic] in status.duties.iter().map(|duty| duty.names()) {
        text.line(&Labels::of(&[("duty", duty), ("cluster", cluster), ("topic", topic)]), Some(1.0));
    }
    let mut groups = BTreeMap::new();
    status
        .assignments
        .iter()
        .for_each(|((name, _), assigned)| *groups.entry(name).or_insert(true) &= assigned.is_some());
    let groups: Vec<_> = groups.into_iter().map(|(name, is_in)| (Labels::of(&[("cluster", name)]), is_in)).collect();
    text.each(
        "kvouch_share_group_up",
        "Whether the cluster's coordinator assigns this instance its partitions.",
        &groups,
        |is_in| flag(*is_in),
    );
    let of_topic = |(cluster, topic): &(Arc<str>, Arc<str>)| Labels::of(&[("cluster", cluster), ("topic", topic)]);
    let assigned: Vec<_> = status.partitions().iter().map(|(topic, own)| (of_topic(topic), own.len() as u64)).collect();
    text.each("kvouch_share_partitions", "Partitions that are assigned to this instance.", &assigned, |own| {
        count(Some(*own))
    });
    let scans: Vec<_> = scans.iter().map(|(topic, stats)| (of_topic(topic), stats)).collect();
    text.each("kvouch_share_offsets_total", "Offsets of assigned partitions that it has read.", &scans, |one| {
        count(Some(one.offsets))
    });
    text.each("kvouch_share_fallbacks_total", "Times that it has read another's partitions.", &scans, |one| {
        count(Some(one.fallbacks))
    });
}

pub fn write_alerts(text: &mut Text, alerts: &[(kvouch_core::Text, Arc<[Alert]>)], deliveries: &[DeliveryStats]) {
    text.family("kvouch_alert", "An alert that is pending or firing.");
    for (cluster, alert) in alerts.iter().flat_map(|(cluster, alerts)| alerts.iter().map(move |one| (cluster, one))) {
        let (group, topic) =
            (alert.subject.group_id.as_deref().unwrap_or_default(), alert.subject.topic.as_deref().unwrap_or_default());
        let what =
            [("kind", alert.kind.name()), ("severity", alert.details.severity.name()), ("state", alert.state.name())];
        text.line(&Labels::of(&[("cluster", cluster), ("group", group), ("topic", topic)]).and(&what), Some(1.0));
    }

    let (now, receivers) = (
        Clock::default().now(),
        deliveries.iter().map(|one| (Labels::of(&[("receiver", &one.receiver)]), one)).collect::<Vec<_>>(),
    );
    text.each("kvouch_notifications_delivered_total", "Notifications delivered.", &receivers, |one| {
        count(Some(one.delivered))
    });
    text.each("kvouch_notification_failures_total", "Attempts to deliver that failed.", &receivers, |one| {
        count(Some(one.failed_attempts))
    });
    text.each("kvouch_notifications_rejected_total", "Notifications given up on.", &receivers, |one| {
        count(Some(one.rejected))
    });
    text.each(
        "kvouch_outbox_wait_seconds",
        "How long the oldest undelivered notification has waited.",
        &receivers,
        |one| Some(one.waiting_since.map_or(0.0, |since| now.seconds_since(since).max(0.0))),
    );
}
