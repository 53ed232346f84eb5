//! The series about continuous audits. Their labels name no window, partition or client.

use std::sync::Arc;

use kvouch_core::audit::continuous::ClientSummary;
use kvouch_core::finding::{Kind, Verdict};
use kvouch_engine::jobs::AuditSnapshot;

use crate::metrics::text::{Labels, Text, count, flag};

/// Each has a series before it happens, so that its first increase shows.
const KINDS: [Kind; 8] = [
    Kind::Lost,
    Kind::Skipped,
    Kind::Expired,
    Kind::Altered,
    Kind::Late,
    Kind::Redelivered,
    Kind::Pending,
    Kind::Unknown,
];
/// In milliseconds. Each is just under an edge of the receipts' buckets, so its count is exact.
const LATENCY_BOUNDS: [i64; 9] = [15, 63, 255, 1023, 4095, 16_383, 65_535, 262_143, 4_194_303];

pub fn write(text: &mut Text, audits: &[Arc<AuditSnapshot>]) {
    let labelled = |audit: &Arc<AuditSnapshot>| {
        (Labels::of(&[("cluster", &audit.cluster), ("topic", &audit.topic)]), audit.overview())
    };
    let audits: Vec<_> = audits.iter().map(labelled).collect();
    text.each("kvouch_audit_up", "Whether a fresh round read all that it should.", &audits, |one| {
        flag(one.problem.is_none())
    });
    text.each("kvouch_audit_violated", "Whether a finding that fails stands.", &audits, |one| {
        flag((one.verdict() != Verdict::Inconclusive).then_some(one.verdict() == Verdict::Violated)?)
    });
    text.each(
        "kvouch_audit_until_timestamp_seconds",
        "All that was stable in the log by then has been read.",
        &audits,
        |one| one.audited_until.map(|until| until.millis() as f64 / 1000.0),
    );
    let begun = audits.iter().filter(|(_, one)| one.audited_until.is_some());
    let clients = begun.flat_map(|(labels, one)| one.clients.iter().map(move |client| (labels, client)));
    let clients: Vec<(Labels, &ClientSummary)> = clients
        .map(|(labels, client)| {
            (client.group_id.as_ref().map_or(labels.clone(), |id| labels.and(&[("group", id)])), client)
        })
        .collect();
    let (groups, logs): (Vec<_>, Vec<_>) = clients.iter().cloned().partition(|(_, client)| client.group_id.is_some());
    text.each("kvouch_audit_logged_records_total", "Committed records in the log.", &logs, |one| {
        count(Some(one.tally.logged))
    });
    text.each("kvouch_audit_produced_records_total", "Records acknowledged to producers.", &logs, |one| {
        count(one.tally.reported)
    });
    text.each("kvouch_audit_consumed_records_total", "Deliveries to a group.", &groups, |one| {
        count(one.tally.reported)
    });
    text.family("kvouch_audit_finding_records", "Records with a finding, by kind. A late receipt can lower it.");
    for (labels, client) in &clients {
        KINDS
            .into_iter()
            .for_each(|kind| text.line(&labels.and(&[("kind", kind.name())]), count(Some(client.tally.counts[kind]))));
    }
    text.histogram(
        "kvouch_audit_latency_seconds",
        "From a record's timestamp to its delivery or, without a group, its acknowledgement.",
    );
    for (labels, latency) in
        clients.iter().map(|(labels, client)| (labels, &client.tally.latency)).filter(|(_, one)| one.count() > 0)
    {
        let bounded =
            LATENCY_BOUNDS.map(|millis| ((millis as f64 / 1000.0).to_string(), latency.count_below(millis + 1)));
        for (bound, below) in bounded.into_iter().chain([("+Inf".into(), latency.count())]) {
            text.part("_bucket", &labels.and(&[("le", &bound)]), below as f64);
        }
        text.part("_sum", labels, latency.sum_seconds());
        text.part("_count", labels, latency.count() as f64);
    }
}
