//! Says in words what an audit has left out, and what it can't know.

use super::{AuditParams, ClientReport, Group, Report, Role};
use crate::coverage::{Coverage, Gap, What};
use crate::finding::Kind;
use crate::words;

pub(super) const NO_PRODUCERS: &str =
    "whether a record was lost before it reached the log, since no producer sends receipts";
pub(super) const SOME_PRODUCERS: &str = "whether the producers that send no receipts have lost records";
pub(super) const NO_CONSUMERS: &str = "whether any record was received, since no consumer's receipts are audited";
pub(super) const PROCESSING: &str =
    "whether the application got, and rightly processed, what its client library received";

/// The details of the gaps that lie outside what receipts can show.
pub fn cannot_know(coverage: &Coverage) -> Vec<&str> {
    coverage.listed().filter(|gap| is_beyond_receipts(gap)).map(|gap| &*gap.detail).collect()
}

/// An audit's own notes, and the records and groups that it has left out.
pub fn notes<'a>(own: &'a [String], coverage: &'a Coverage) -> Vec<&'a str> {
    let left_out = coverage.listed().filter(|gap| !is_beyond_receipts(gap) && gap.count.is_some());
    own.iter().map(String::as_str).chain(left_out.map(|gap| &*gap.detail)).collect()
}

pub(super) fn is_beyond_receipts(gap: &Gap) -> bool {
    use What::*;
    matches!(gap.what, Producers | Consumers | Redeliveries | Members | Content | Processing | Latency)
}

pub(super) fn remark(groups: &[Group], params: &AuditParams, needs_clients: bool, report: &mut Report) {
    let has = |role: Role| report.clients.values().any(|client| client.role == role);
    let (has_producers, has_consumers) = (has(Role::Producer), has(Role::Consumer));
    let limits = [
        (!has_producers, What::Producers, NO_PRODUCERS),
        (has_producers && report.unattributed > 0, What::Producers, SOME_PRODUCERS),
        (
            report.clients.values().any(|one| one.role == Role::Producer && one.missing_receipts > 0),
            What::Producers,
            "whether a send was lost together with the receipt that told of it",
        ),
        (
            report.clients.values().any(|one| one.role == Role::Producer && !one.closed),
            What::Producers,
            "sends that a producer has not reported, since it still runs or has ended without a goodbye",
        ),
        (!has_consumers, What::Consumers, NO_CONSUMERS),
        (has_consumers, What::Processing, PROCESSING),
        (
            has_consumers && params.latency_objective_millis.is_none(),
            What::Latency,
            "whether records were on time: pass --latency-objective",
        ),
        (
            report.may_hide_redeliveries(),
            What::Redeliveries,
            "every redelivery, since a consumer has not said goodbye, or has dropped a receipt",
        ),
        (
            groups.iter().any(|group| group.roster.is_none() && report.groups[&group.id].counts[Kind::Skipped] > 0),
            What::Members,
            "whether a member without receipts came and went, since __consumer_offsets can't be read",
        ),
        (
            !report.content_checked && (needs_clients || !report.clients.is_empty()),
            What::Content,
            "whether values are intact, since not every client has a checksum of content",
        ),
    ];
    report
        .coverage
        .extend(limits.into_iter().filter(|limit| limit.0).map(|(_, what, detail)| Gap::listed(what, detail)));
    if report.clients.is_empty() && !needs_clients {
        report.notes.push("no audited client sends receipts for it".into());
    } else if report.clients.is_empty() {
        report.coverage.add(Gap::blocking(What::Receipts, "there are no receipts to audit"));
    } else if report.scanned.records == 0 && report.counts.found().next().is_none() {
        report.coverage.add(Gap::blocking(What::Records, "the log has no record to audit"));
    }
    // If the log had lost these sends, nothing would show it, so the audit can't pass.
    let producers = report.clients.values().filter(|one| one.role == Role::Producer);
    let untold = producers
        .map(|one| (&one.client_id, one.unrecorded.saturating_add(one.without_offset)))
        .filter(|one| one.1 > 0);
    report.coverage.extend(untold.map(|(client, sends)| {
        let detail = format!("producer {client} does not say where {} went", words::counted(sends, "send"));
        Gap::blocking(What::Receipts, detail).counting(sends)
    }));
    for Group { id, problem, .. } in groups {
        report.coverage.extend(problem.iter().map(|why| Gap::blocking(What::Offsets, format!("group {id}: {why}"))));
        let group = &report.groups[id];
        let (before_start, negative) = (group.before_start, group.latency.negative());
        if !report.clients.values().any(|client| client.group_id.as_ref() == Some(id)) {
            report.coverage.add(Gap::blocking(What::Receipts, format!("group {id} has sent no receipts")));
        }
        let unexplained = report.groups[id].unexplained_start;
        report.coverage.extend((unexplained > 0).then(|| {
            let detail = format!(
                "group {id} has no receipts for {} before its first: if it read them without receipts, pass --since",
                words::counted(unexplained, "record")
            );
            Gap::blocking(What::BeforeStart, detail).counting(unexplained)
        }));
        report.coverage.extend((before_start > 0).then(|| {
            let detail =
                format!("group {id} starts at `latest`, and began after {}", words::counted(before_start, "record"));
            Gap::listed(What::BeforeStart, detail).counting(before_start)
        }));
        let backfill = group.unreceived_backfill;
        report.coverage.extend((backfill > 0).then(|| {
            let records = words::counted(backfill, "record");
            let detail = format!("group {id} has no receipts for {records} written in the period with earlier timestamps: pass an earlier --since");
            Gap::blocking(What::Period, detail).counting(backfill)
        }));
        let aborted = group.aborted_received;
        report.coverage.extend((aborted > 0).then(|| {
            let records = words::counted(aborted, "aborted record");
            let detail = format!("the {records} that group {id} has received, since it is not read_committed");
            Gap::listed(What::Records, detail).counting(aborted)
        }));
        let compacted = group.compacted_unreceived;
        report.coverage.extend((compacted > 0).then(|| {
            let offsets = words::counted(compacted, "offset");
            let detail = format!(
                "{offsets} that group {id} has not received and compaction has removed: it may have skipped them"
            );
            Gap::listed(What::Deleted, detail).counting(compacted)
        }));
        let skew_millis = group.latency.least_seconds().map(|least| (-least * 1000.0) as i64);
        report.coverage.extend(params.latency_objective_millis.filter(|objective| skew_millis > Some(*objective)).map(
            |_| {
                let detail = format!(
                    "group {id} has no known latency: its clock and the timestamps differ by more than the objective"
                );
                Gap::blocking(What::Latency, detail)
            },
        ));
        report.notes.extend(group.latency.least_seconds().filter(|_| negative > 0).map(|least| {
            let (records, early) = (words::counted(negative, "record"), words::duration(-least));
            format!("clock skew: group {id} received {records} up to {early} before their timestamps")
        }));
    }
    let total = |field: fn(&ClientReport) -> u64| report.clients.values().map(field).fold(0, u64::saturating_add);
    let counted = [
        (total(|one| one.dropped_receipts), "receipt", "could not be sent, as clients said later"),
        (report.receipts.garbage, "record", "on the receipts topic could not be read as a receipt"),
    ];
    let failed = total(|one| one.in_doubt);
    let counted = counted.into_iter().filter(|(count, ..)| *count > 0);
    report.notes.extend(counted.map(|(count, noun, what)| format!("{} {what}", words::counted(count, noun))));
    report.coverage.extend((failed > 0).then(|| {
        let detail =
            format!("{} failed, and may not be in the log: see the producers' errors", words::counted(failed, "send"));
        Gap::blocking(What::Producers, detail).counting(failed)
    }));
}
