//! Says in words what an audit has left out, and what it can't know.

use super::{ClientReport, Group, Report, Role};
use crate::finding::Kind;
use crate::words;

pub(super) const NO_PRODUCERS: &str =
    "whether a record was lost before it reached the log, since no producer sends receipts";
pub(super) const SOME_PRODUCERS: &str = "whether the producers that send no receipts have lost records";
pub(super) const NO_CONSUMERS: &str = "whether any record was received, since no consumer's receipts are audited";

pub(super) fn remark(groups: &[Group], needs_clients: bool, report: &mut Report) {
    let has = |role: Role| report.clients.values().any(|client| client.role == role);
    let (has_producers, has_consumers) = (has(Role::Producer), has(Role::Consumer));
    let limits = [
        (!has_producers, NO_PRODUCERS),
        (has_producers && report.unattributed > 0, SOME_PRODUCERS),
        (!has_consumers, NO_CONSUMERS),
        (
            report.may_hide_redeliveries(),
            "every redelivery, since a consumer has not said goodbye, or has dropped a receipt",
        ),
        (
            groups.iter().any(|group| group.roster.is_none() && report.groups[&group.id].counts[Kind::Skipped] > 0),
            "whether a member without receipts came and went, since __consumer_offsets can't be read",
        ),
        (
            !report.content_checked && (needs_clients || !report.clients.is_empty()),
            "whether values are intact, since not every client has a checksum of content",
        ),
    ];
    report.cannot_know = limits.into_iter().filter_map(|(applies, what)| applies.then_some(what)).collect();
    if report.clients.is_empty() && !needs_clients {
        report.notes.push("no client sends receipts for it".into());
    } else if report.clients.is_empty() {
        report.problems.push("there are no receipts to audit".into());
    } else if report.scanned.records == 0 && report.counts.found().next().is_none() {
        report.problems.push("the log has no record to audit".into());
    }
    // If the log had lost these sends, nothing would show it, so the audit can't pass.
    let untold = report.clients.values().filter(|one| one.role == Role::Producer && one.unrecorded > 0);
    report.problems.extend(untold.map(|one| {
        format!("producer {} does not say where {} went", one.client_id, words::counted(one.unrecorded, "send"))
    }));
    for Group { id, problem, .. } in groups {
        report.problems.extend(problem.iter().map(|why| format!("group {id}: {why}")));
        let group = &report.groups[id];
        let (before_start, negative) = (group.before_start, group.latency.negative());
        if !report.clients.values().any(|client| client.group_id.as_ref() == Some(id)) {
            report.problems.push(format!("group {id} has sent no receipts"));
        }
        report.notes.extend((before_start > 0).then(|| {
            format!("group {id} began after {}, which it does not owe", words::counted(before_start, "record"))
        }));
        report.notes.extend(group.latency.least_seconds().filter(|_| negative > 0).map(|least| {
            let (records, early) = (words::counted(negative, "record"), words::duration(-least));
            format!("clock skew: group {id} received {records} up to {early} before their timestamps")
        }));
    }
    let total = |field: fn(&ClientReport) -> u64| report.clients.values().map(field).fold(0, u64::saturating_add);
    let counted = [
        (total(|one| one.dropped_receipts), "receipt", "could not be sent, as clients said later"),
        (total(|one| one.in_doubt), "send", "failed, and may or may not be in the log"),
        (total(|one| one.without_offset), "send", "had no offset in the acknowledgement, and can't be checked"),
        (report.receipts.garbage, "record", "on the receipts topic could not be read as a receipt"),
    ];
    let counted = counted.into_iter().filter(|(count, ..)| *count > 0);
    report.notes.extend(counted.map(|(count, noun, what)| format!("{} {what}", words::counted(count, noun))));
}
