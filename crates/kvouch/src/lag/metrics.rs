//! The series about groups.

use kvouch_core::lag::{PartitionReport, TopicReport, Verdict};

use crate::metrics::config::Detail;
use crate::metrics::shown::Shown;
use crate::metrics::text::{Labels, Text, count, flag, offset};

type Family<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const BY_TOPIC: [Family<TopicReport>; 15] = [
    ("kvouch_group_lag", "Offsets that wait, on the partitions that could be read.", |one| count(one.total_lag)),
    ("kvouch_group_lag_partial", "Whether some partition could not be read.", |one| flag(one.partial)),
    ("kvouch_group_at_risk", "Whether the backlog is at risk.", |one| flag(one.at_risk?)),
    ("kvouch_group_violation", "Whether records have lately been skipped or lost.", |one| {
        flag(one.verdict == Verdict::Violation)
    }),
    ("kvouch_group_unknown", "Whether the evidence for a verdict is missing.", |one| {
        flag(one.verdict == Verdict::Unknown)
    }),
    ("kvouch_group_oldest_unread_age_seconds", "The age of the oldest waiting record.", |one| {
        one.oldest_unread_age_seconds
    }),
    ("kvouch_group_drain_eta_seconds", "When the records that now wait will be done.", |one| one.drain_eta.seconds()),
    ("kvouch_group_catch_up_eta_seconds", "When nothing will wait, counting new arrivals.", |one| {
        one.catch_up_eta.seconds()
    }),
    ("kvouch_group_remaining_budget_seconds", "The time that the most urgent record has left.", |one| {
        one.remaining_budget_seconds
    }),
    ("kvouch_group_retention_eta_seconds", "When retention is expected to delete a waiting record.", |one| {
        one.retention_eta_seconds
    }),
    ("kvouch_group_consumed_per_second", "Offsets committed a second.", |one| one.consumed_per_second),
    ("kvouch_group_produced_per_second", "Offsets written to the topic a second.", |one| one.produced_per_second),
    ("kvouch_group_expired_offsets", "Offsets deleted before they were committed.", |one| count(one.expired)),
    ("kvouch_group_records_missing_deadline", "Records that will miss the deadline that they carry.", |one| {
        count(one.records_missing_deadline)
    }),
    ("kvouch_group_members", "The members of the group.", |one| one.members.map(f64::from)),
];

const BY_PARTITION: [Family<PartitionReport>; 3] = [
    ("kvouch_group_partition_lag", "Offsets that wait.", |one| count(one.lag)),
    ("kvouch_group_partition_committed_offset", "The commit.", |one| offset(one.committed)),
    ("kvouch_group_partition_oldest_unread_age_seconds", "The age of the oldest waiting record.", |one| {
        one.oldest_unread_age_seconds.map(f64::from)
    }),
];

pub fn write(text: &mut Text, shown: &[Shown<'_>], detail: Detail) {
    let mut reports = Vec::new();
    for one in shown {
        let labels = |group: &str, topic| Labels::of(&[("cluster", one.cluster), ("group", group), ("topic", topic)]);
        reports.extend(one.lag.iter().map(|(report, topic)| (labels(&report.group_id, topic), *report)));
        // A group that could not be read at all must still show as unknown.
        reports.extend(
            one.snapshot
                .lag
                .iter()
                .filter(|report| report.topic.is_none())
                .map(|report| (labels(&report.group_id, ""), report)),
        );
    }
    for (name, help, value) in BY_TOPIC {
        text.each(name, help, &reports, |report| value(report));
    }
    text.family("kvouch_group_status", "The status, as a label.");
    reports.iter().for_each(|(labels, report)| text.line(&labels.and(&[("status", report.status.name())]), Some(1.0)));
    for (name, help, value) in BY_PARTITION.into_iter().filter(|_| detail == Detail::Partition) {
        text.family(name, help);
        for (labels, report) in &reports {
            report.partitions.iter().for_each(|one| text.partition_line(labels, one.partition, value(one)));
        }
    }
}
