//! The series of kafka_exporter, under its names and with its conventions, such as −1 for "no commit".

use std::collections::BTreeMap;

use super::commits::{Figure, has_no_commit};
use crate::metrics::shown::Shown;
use crate::metrics::text::{Labels, Text, flag, offset};
use crate::replicas::metrics::{by_topic, each_partition};

/// kafka_exporter watches one cluster. With `several`, a `cluster` label keeps them apart.
pub fn write(text: &mut Text, shown: &[Shown<'_>], several: bool) {
    let base = |cluster: &str| if several { Labels::of(&[("cluster", cluster)]) } else { Labels::default() };
    let clusters: Vec<_> = shown
        .iter()
        .filter(|one| one.snapshot.outage.is_none())
        .map(|one| (base(one.cluster), &one.snapshot.brokers))
        .collect();
    text.each("kafka_brokers", "Brokers in the cluster.", &clusters, |brokers| Some(brokers.len() as f64));
    text.family("kafka_broker_info", "A broker's id and address.");
    for (labels, brokers) in &clusters {
        brokers.iter().for_each(|(id, address)| {
            text.line(&labels.and(&[("id", &id.to_string()), ("address", &address.to_string())]), Some(1.0))
        });
    }

    let mut topics = by_topic(shown, |cluster, topic| base(cluster).and(&[("topic", topic)]));
    // Not even the replicas are known of a cluster that is out of reach.
    topics.retain(|(_, logs)| !logs[0].replicas.is_empty());
    text.each("kafka_topic_partitions", "Partitions of the topic.", &topics, |logs| Some(logs.len() as f64));
    each_partition(
        text,
        ("kafka_topic_partition_current_offset", "The high watermark.", |one| offset(one.high_watermark)),
        &topics,
    );
    each_partition(
        text,
        ("kafka_topic_partition_oldest_offset", "Where the log starts.", |one| offset(one.log_start)),
        &topics,
    );
    each_partition(
        text,
        ("kafka_topic_partition_leader", "The leader's id.", |one| one.leader.map(f64::from)),
        &topics,
    );
    each_partition(
        text,
        ("kafka_topic_partition_replicas", "Replicas.", |one| Some(one.replicas.len() as f64)),
        &topics,
    );
    each_partition(
        text,
        ("kafka_topic_partition_in_sync_replica", "Replicas in sync.", |one| {
            Some(one.replicas.iter().filter(|replica| replica.in_sync).count() as f64)
        }),
        &topics,
    );
    each_partition(
        text,
        ("kafka_topic_partition_leader_is_preferred", "Whether the first replica leads.", |one| {
            flag(one.leader == one.replicas.first().map(|first| first.broker))
        }),
        &topics,
    );
    each_partition(
        text,
        ("kafka_topic_partition_under_replicated_partition", "Whether a replica is out of sync.", |one| {
            flag(one.replicas.iter().any(|replica| !replica.in_sync))
        }),
        &topics,
    );

    let (mut reports, mut members) = (Vec::new(), BTreeMap::new());
    for (cluster, (report, topic)) in shown.iter().flat_map(|one| one.lag.iter().map(|lag| (one.cluster, lag))) {
        let group = base(cluster).and(&[("consumergroup", &report.group_id)]);
        if report.partitions.iter().any(|one| one.committed.is_some()) {
            reports.push((group.and(&[("topic", topic)]), &report.partitions));
        }
        members.insert((cluster, &report.group_id), (group, report.members));
    }
    let figures: [(_, _, _, Figure); 2] = [
        ("kafka_consumergroup_current_offset", "kafka_consumergroup_current_offset_sum", "The commit.", |one| {
            offset(one.committed)
        }),
        ("kafka_consumergroup_lag", "kafka_consumergroup_lag_sum", "High watermark minus commit.", |one| {
            one.offset_lag().map(|lag| lag as f64)
        }),
    ];
    for (name, sum, help, value) in figures {
        text.family(name, help);
        for (labels, partitions) in &reports {
            partitions.iter().for_each(|one| {
                text.partition_line(labels, one.partition, if has_no_commit(one) { Some(-1.0) } else { value(one) })
            });
        }
        text.each(sum, "The same, over the partitions that have a commit.", &reports, |all| {
            all.iter().filter(|one| !has_no_commit(one)).map(value).sum()
        });
    }
    text.each(
        "kafka_consumergroup_members",
        "The members of the group.",
        &Vec::from_iter(members.into_values()),
        |members| members.map(f64::from),
    );
}
