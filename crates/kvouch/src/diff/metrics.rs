//! The series about mirrors.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::diff::MirrorStatus;
use kvouch_core::finding::{Kind, Verdict};
use kvouch_engine::jobs::MirrorSnapshot;
use kvouch_engine::scan::Connection;

use crate::metrics::text::{Labels, Text, count, flag};

/// The kinds that last. Each has a series before it happens, so that its first increase shows.
const KINDS: [Kind; 7] =
    [Kind::Missing, Kind::Duplicated, Kind::Unexpected, Kind::Altered, Kind::Reordered, Kind::Expired, Kind::Unknown];

pub fn write(text: &mut Text, mirrors: &[Arc<MirrorSnapshot>], connections: &BTreeMap<kvouch_core::Text, Connection>) {
    let labelled = |mirror: &Arc<MirrorSnapshot>| {
        let (clusters, topics) = (&mirror.names.clusters, &mirror.names.topics);
        let target = Labels::of(&[("cluster", &clusters.target), ("topic", &topics.target)]);
        (target.and(&[("source_cluster", &clusters.source), ("source_topic", &topics.source)]), mirror.current())
    };
    let reports: Vec<_> = mirrors.iter().map(labelled).collect();
    text.each("kvouch_mirror_up", "Whether a fresh comparison read every partition.", &reports, |one| {
        flag(one.waiting.is_some())
    });
    text.each(
        "kvouch_mirror_delay_seconds",
        "How long the oldest record that is not copied has waited.",
        &reports,
        |one| one.delay_seconds,
    );
    text.each("kvouch_mirror_waiting_records", "Records that are not copied yet.", &reports, |one| count(one.waiting));
    text.each("kvouch_mirror_stalled", "Whether a record's copy is overdue.", &reports, |one| {
        flag((one.status != MirrorStatus::Unknown).then_some(one.status == MirrorStatus::Stalled)?)
    });
    text.each("kvouch_mirror_different", "Whether the copy is known to differ.", &reports, |one| {
        flag((one.verdict != Verdict::Inconclusive).then_some(one.verdict == Verdict::Violated)?)
    });
    text.each("kvouch_mirror_verified_records_total", "Records whose copies were found.", &reports, |one| {
        count(one.since.map(|_| one.verified))
    });
    text.family("kvouch_mirror_finding_records_total", "Records with a fault that lasts, by kind.");
    for (labels, report) in reports.iter().filter(|(_, report)| report.since.is_some()) {
        KINDS
            .into_iter()
            .for_each(|kind| text.line(&labels.and(&[("kind", kind.name())]), count(Some(report.totals[kind]))));
    }
    text.family("kvouch_fetch_session_failures_total", "Fetch sessions that a broker refused or evicted.");
    for (cluster, failures) in
        connections.iter().filter_map(|(name, one)| Some((name, one.sessions.as_ref()?.failures())))
    {
        for (cause, number) in [("refused", failures.refused), ("evicted", failures.evicted)] {
            text.line(&Labels::of(&[("cluster", cluster), ("cause", cause)]), count(Some(number)));
        }
    }
}
