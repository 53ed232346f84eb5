//! The series of kafka-lag-exporter, under its names and with its conventions, such as NaN for "no commit".

use std::collections::{BTreeMap, HashSet};

use kvouch_core::lag::PartitionReport;

use super::commits::{Figure, has_no_commit};
use crate::metrics::shown::Shown;
use crate::metrics::text::{Labels, Text, offset};
use crate::replicas::metrics::{by_topic, each_partition};

const LAG: Figure = |one| one.offset_lag().map(|lag| lag as f64);
const LAG_SECONDS: Figure = |one| one.oldest_unread_age_seconds.map(f64::from);

pub fn write(text: &mut Text, shown: &[Shown<'_>]) {
    let consumed: HashSet<&str> = shown.iter().flat_map(|one| &one.lag).map(|(_, topic)| *topic).collect();
    let mut logs = by_topic(shown, |cluster, topic| Labels::of(&[("cluster_name", cluster), ("topic", topic)]));
    logs.retain(|(_, logs)| consumed.contains(&*logs[0].topic));
    each_partition(
        text,
        ("kafka_partition_latest_offset", "The high watermark.", |one| offset(one.high_watermark)),
        &logs,
    );
    each_partition(
        text,
        ("kafka_partition_earliest_offset", "Where the log starts.", |one| offset(one.log_start)),
        &logs,
    );

    let mut topics = Vec::new();
    let mut groups: BTreeMap<(&str, &str), (Labels, Vec<&PartitionReport>)> = BTreeMap::new();
    for (cluster, (report, topic)) in shown.iter().flat_map(|one| one.lag.iter().map(|lag| (one.cluster, lag))) {
        // Of a group with members, it reports only the partitions that are assigned.
        let partitions: Vec<_> =
            report.partitions.iter().filter(|one| one.owner.is_some() || report.members.unwrap_or(0) == 0).collect();
        if !partitions.is_empty() {
            let labels = Labels::of(&[("cluster_name", cluster), ("group", &report.group_id)]);
            topics.push((labels.and(&[("topic", topic)]), partitions.clone()));
            groups.entry((cluster, &report.group_id)).or_insert((labels, Vec::new())).1.extend(partitions);
        }
    }
    let by_partition: [(_, _, Figure); 3] = [
        ("kafka_consumergroup_group_offset", "The commit.", |one| offset(one.committed)),
        ("kafka_consumergroup_group_lag", "High watermark minus commit.", LAG),
        ("kafka_consumergroup_group_lag_seconds", "The age of the oldest waiting record.", LAG_SECONDS),
    ];
    for (name, help, value) in by_partition {
        text.family(name, help);
        for (labels, partitions) in &topics {
            for owned in partitions.chunk_by(|one, other| one.owner == other.owner) {
                let owner = owned[0].owner.as_deref();
                let labels = labels.and(&[
                    ("member_host", owner.and_then(|owner| owner.host.as_deref()).unwrap_or("unknown")),
                    ("consumer_id", owner.map_or("unknown", |owner| &owner.consumer_id)),
                    ("client_id", owner.and_then(|owner| owner.client_id.as_deref()).unwrap_or("unknown")),
                ]);
                owned.iter().for_each(|one| {
                    text.partition_line(
                        &labels,
                        one.partition,
                        if has_no_commit(one) { Some(f64::NAN) } else { value(one) },
                    )
                });
            }
        }
    }
    let groups = Vec::from_iter(groups.into_values());
    let sum = |all: &Vec<&PartitionReport>| total(all, LAG, std::ops::Add::add);
    text.each("kafka_consumergroup_group_max_lag", "The group's greatest lag.", &groups, |all| {
        total(all, LAG, f64::max)
    });
    text.each("kafka_consumergroup_group_max_lag_seconds", "The group's greatest age.", &groups, |all| {
        total(all, LAG_SECONDS, f64::max)
    });
    text.each("kafka_consumergroup_group_sum_lag", "The group's lag.", &groups, sum);
    text.each("kafka_consumergroup_group_topic_sum_lag", "The group's lag on the topic.", &topics, sum);
    let clusters: Vec<_> =
        shown.iter().map(|one| (Labels::of(&[("cluster_name", one.cluster)]), one.snapshot.sweep_seconds)).collect();
    text.each("kafka_consumergroup_poll_time_ms", "How long the last sweep took.", &clusters, |seconds| {
        Some(seconds * 1000.0)
    });
}

/// Over the partitions that have a commit; none if one of those is unknown.
fn total(partitions: &[&PartitionReport], value: Figure, join: fn(f64, f64) -> f64) -> Option<f64> {
    partitions.iter().filter(|one| !has_no_commit(one)).try_fold(0.0, |so_far, one| Some(join(so_far, value(one)?)))
}
