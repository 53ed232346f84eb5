//! The series about topics and their replicas.

use std::collections::BTreeMap;

use kvouch_core::replicas::LogReport;

use crate::metrics::config::Detail;
use crate::metrics::shown::Shown;
use crate::metrics::text::{Labels, Text, count, offset};

type Figure = fn(&LogReport) -> Option<f64>;
type Total = fn(f64, f64) -> f64;

const UNREPLICATED: Figure = |one| count(one.unreplicated);
const DELAY: Figure = |one| one.visibility_delay.map(|delay| delay.seconds);

const BY_TOPIC: [(&str, &str, Figure, Total); 3] = [
    ("kvouch_topic_unreplicated_offsets", "Offsets above the high watermarks.", UNREPLICATED, std::ops::Add::add),
    (
        "kvouch_topic_open_transaction_offsets",
        "Offsets above the last stable offsets.",
        |one| count(one.in_open_transactions),
        std::ops::Add::add,
    ),
    ("kvouch_topic_visibility_delay_seconds", "How long the oldest hidden record has waited.", DELAY, f64::max),
];

const BY_PARTITION: [(&str, &str, Figure); 5] = [
    ("kvouch_partition_log_start_offset", "Where the log starts.", |one| offset(one.log_start)),
    ("kvouch_partition_last_stable_offset", "The last stable offset.", |one| offset(one.last_stable)),
    ("kvouch_partition_high_watermark_offset", "The high watermark.", |one| offset(one.high_watermark)),
    ("kvouch_partition_log_end_offset", "Where the leader's log ends.", |one| offset(one.log_end)),
    ("kvouch_partition_visibility_delay_seconds", "How long the oldest hidden record has waited.", DELAY),
];

/// Each topic's partitions, under the labels that `labels` makes of its cluster and name.
pub fn by_topic<'a>(shown: &[Shown<'a>], labels: impl Fn(&str, &str) -> Labels) -> Vec<(Labels, Vec<&'a LogReport>)> {
    let mut topics: BTreeMap<(&str, &str), Vec<&LogReport>> = BTreeMap::new();
    for one in shown {
        for run in one.logs.chunk_by(|one, other| one.topic == other.topic) {
            topics.entry((one.cluster, &run[0].topic)).or_default().extend(run);
        }
    }
    topics.into_iter().map(|((cluster, topic), logs)| (labels(cluster, topic), logs)).collect()
}

pub fn each_partition(
    text: &mut Text,
    (name, help, value): (&'static str, &str, Figure),
    topics: &[(Labels, Vec<&LogReport>)],
) {
    text.family(name, help);
    for (labels, logs) in topics {
        logs.iter().for_each(|one| text.partition_line(labels, one.partition, value(one)));
    }
}

pub fn write(text: &mut Text, shown: &[Shown<'_>], detail: Detail) {
    let topics = by_topic(shown, |cluster, topic| Labels::of(&[("cluster", cluster), ("topic", topic)]));
    for (name, help, value, total) in BY_TOPIC {
        // One partition that is unknown makes the total unknown.
        text.each(name, help, &topics, |logs| {
            logs.iter().try_fold(0.0, |so_far, one| Some(total(so_far, value(one)?)))
        });
    }
    text.family("kvouch_topic_partitions", "Partitions, by their status.");
    for (labels, logs) in &topics {
        for alike in logs.chunk_by(|one, other| one.status == other.status) {
            text.line(&labels.and(&[("status", alike[0].status.name())]), Some(alike.len() as f64));
        }
    }
    if detail == Detail::Partition {
        BY_PARTITION.into_iter().for_each(|family| each_partition(text, family, &topics));
    }
}
