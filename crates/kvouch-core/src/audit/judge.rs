//! A single audit: says which offsets the engine must read, and then runs each partition through the rules.

use std::ops::Range;
use std::sync::Arc;

use super::claims::{ClaimCheck, JoinedLog};
use super::delivery::{Delivery, GroupContext};
use super::evidence::{Claim, PartitionReceipts};
use super::findings::FindingsBuilder;
use super::offset_run::{OffsetRun, RecordState, RunBudget};
use super::production::Production;
use super::remarks::remark;
use super::session::{ReceiptGap, Role, Session, producers_receipt_gaps};
use super::{
    AuditError, AuditParams, Cause, ClientReport, EventOccurrence, Finding, Group, Log, Report, RunBuilder,
    TopicReceipts, duplicates,
};
use crate::coverage::{Gap, What};
use crate::finding::{Kind, OffsetCounts};
use crate::log::{Bounds, Read};
use crate::spill::{Queue, Spill};
use crate::{Offset, Text, Timestamp, words};

const MOST_OFFSET_RUNS: usize = 4_000_000;

struct AuditedPartition {
    log: Log,
    read: Range<Offset>,
    receipts: PartitionReceipts,
    cuts: Arc<[Offset]>,
    offset_runs: Vec<OffsetRun>,
    scanned: OffsetCounts,
}

pub struct Audit {
    params: AuditParams,
    sessions: Vec<Session>,
    groups: Vec<Group>,
    partitions: Vec<AuditedPartition>,
    report: Report,
    budget: RunBudget,
    /// Whether it is a fault that no client sends receipts.
    pub needs_clients: bool,
}

impl Audit {
    pub fn new(
        params: AuditParams,
        mut evidence: TopicReceipts,
        groups: Vec<Group>,
        logs: Vec<Log>,
    ) -> Result<Self, AuditError> {
        evidence.check()?;
        let sessions = std::mem::take(&mut evidence.sessions);
        let contexts: Vec<GroupContext<'_>> =
            groups.iter().map(|group| GroupContext::new(group, &sessions, params.now.millis())).collect();
        let partition = |(id, log): (i32, Log)| {
            let mut receipts = evidence.by_partition.remove(&id.unsigned_abs()).unwrap_or_default();
            // A client may learn its cluster id after its first receipts, so claims on another cluster can get in.
            receipts.claims.retain(|claim| !sessions[claim.session].is_foreign);
            let edges = receipts.claims.iter().flat_map(|claim| &claim.runs).map(|run| &run.offsets);
            let edges = edges
                .chain(receipts.outside.values().map(|one| &one.offsets))
                .flat_map(|offsets| [offsets.start, offsets.end]);
            let end = log.bounds.as_ref().map_or(Offset::ZERO, |bounds| bounds.high_watermark);
            let commits = contexts
                .iter()
                .filter_map(|group| group.commit(id, &receipts, &sessions, &params, end))
                .map(|commit| commit.offset);
            let commits = commits.chain(receipts.commits.iter().map(|one| one.offsets.start));
            let mut cuts: Vec<Offset> = edges.chain(commits).collect();
            cuts.sort_unstable();
            cuts.dedup();
            // A claim's checksums cover all its records, so one that begins before the period is read whole.
            let from = receipts.claims.iter().map(|claim| claim.extent().start).fold(log.read_from, Offset::min);
            let read = log.bounds.as_ref().map_or(from..from, |bounds| from.max(bounds.start)..bounds.high_watermark);
            AuditedPartition {
                log,
                read,
                receipts,
                cuts: cuts.into(),
                offset_runs: Vec::new(),
                scanned: OffsetCounts::default(),
            }
        };
        let partitions = (0..).zip(logs).map(partition).collect();
        let mut report = Report { receipts: evidence.counts, ..Report::default() };
        evidence.by_partition.retain(|_, receipts| !receipts.claims.is_empty());
        if !evidence.by_partition.is_empty() {
            let ids: Vec<i32> = evidence.by_partition.keys().map(|id| *id as i32).collect();
            let detail = format!("receipts tell of {}, which the topic does not have", words::partitions(&ids));
            report.coverage.add(Gap::blocking(What::Receipts, detail));
        }
        report.coverage.extend(params.period.gap());
        Ok(Self {
            params,
            sessions,
            groups,
            partitions,
            report,
            budget: RunBudget::of(MOST_OFFSET_RUNS),
            needs_clients: true,
        })
    }

    pub fn reads(&self) -> Vec<Read> {
        let reads = self.partitions.iter().enumerate().flat_map(|(partition, AuditedPartition { log, read, .. })| {
            Read::covering(partition, read.clone(), log.bounds.as_ref().map_or(read.end, |bounds| bounds.last_stable))
        });
        reads.collect()
    }

    pub fn run_builder(&self, read: &Read) -> RunBuilder {
        let partition = &self.partitions[read.partition];
        let mut builder = RunBuilder::new(partition.cuts.clone(), &self.params, self.budget.clone());
        builder.undecided = read.undecided;
        builder.with_content = partition.receipts.claims.iter().any(|claim| claim.content.is_some());
        builder
    }

    /// Takes the result of a read. A partition's builders must come in the order of their offsets.
    pub fn add_runs(
        &mut self,
        partition: usize,
        mut builder: RunBuilder,
        scanned: OffsetCounts,
        failure: Option<Text>,
    ) {
        let partition = &mut self.partitions[partition];
        partition.offset_runs.append(&mut builder.offset_runs);
        partition.scanned.add(scanned);
        partition.log.bounds = failure.map_or(partition.log.bounds.clone(), Err);
    }

    /// Runs the rules, once all reads have been added. `occurrences` must be sorted.
    pub fn judge(
        mut self,
        occurrences: impl Iterator<Item = EventOccurrence>,
        spill: &Spill,
    ) -> Result<(Report, Queue<Finding>), AuditError> {
        if self.budget.used() > 1.0 {
            return Err(AuditError::too_many(MOST_OFFSET_RUNS, "stretches of the log"));
        }
        let (mut report, mut findings, now) =
            (std::mem::take(&mut self.report), FindingsBuilder::new(spill), self.params.now.millis());
        let claims = || self.partitions.iter().flat_map(|partition| &partition.receipts.claims);
        let context = |group| GroupContext::new(group, &self.sessions, now).with_claims(claims(), &self.sessions);
        let contexts: Vec<GroupContext<'_>> = self.groups.iter().map(context).collect();
        self.groups.iter().for_each(|group| report.group(&group.id).before_start = 0);
        let concerned = self.sessions.iter().enumerate().filter(|(_, session)| self.concerns(session));
        report.clients = concerned.map(|(index, session)| (index, ClientReport::new(session))).collect();
        let receipt_gaps = producers_receipt_gaps(&self.sessions, now);
        let mut contents = Vec::new();
        for (id, partition) in (0..).zip(&self.partitions) {
            match &partition.log.bounds {
                Ok(bounds) => contents.extend(self.judge_partition(
                    (id, partition),
                    bounds,
                    &contexts,
                    &receipt_gaps,
                    &mut findings,
                    &mut report,
                )?),
                Err(why) => {
                    report.coverage.add(Gap::blocking(What::Offsets, format!("partition {id}: {why}")));
                    findings.add_offsets(&Finding::unknown(Cause::Unreadable), id, partition.read.clone());
                }
            }
        }
        report.content_checked = !contents.is_empty() && contents.iter().all(|checked| *checked);
        duplicates::find(occurrences, spill, &mut findings);
        findings.close();
        for (group, counts) in &findings.counts {
            report.counts.add(counts);
            *match group {
                Some(group) => &mut report.group(group).counts,
                None => &mut report.of_log,
            } = *counts;
        }
        remark(&self.groups, &self.params, self.needs_clients, &mut report);
        spill.check()?;
        Ok((report, findings.queue))
    }

    /// Returns whether the values were checked for all the partition's claims, or none if it has no claims.
    fn judge_partition(
        &self,
        (id, partition): (i32, &AuditedPartition),
        bounds: &Bounds,
        contexts: &[GroupContext<'_>],
        receipt_gaps: &[ReceiptGap],
        findings: &mut FindingsBuilder,
        report: &mut Report,
    ) -> Result<Option<bool>, AuditError> {
        let AuditedPartition { log, read, receipts, offset_runs, scanned, .. } = partition;
        let (params, sessions) = (&self.params, &self.sessions[..]);
        let joined = &JoinedLog::new(id, offset_runs, &receipts.claims, read, scanned.holes > 0)?;
        report.scanned.add(OffsetCounts { records: 0, aborted: 0, ..*scanned });
        for (run, start) in offset_runs.iter().filter_map(|run| Some((run, run.window?))) {
            let window = report.windows.entry(Timestamp::from_millis(start)).or_default();
            let (in_window, in_all) = match run.state {
                RecordState::Committed | RecordState::Replayed => (&mut window.logged, &mut report.scanned.records),
                RecordState::Aborted => (&mut window.aborted, &mut report.scanned.aborted),
                RecordState::Undecided => continue,
            };
            (*in_window, *in_all) = (*in_window + run.records, *in_all + run.records);
            report.replayed += if run.state == RecordState::Replayed { run.records } else { 0 };
        }
        let (high_watermark, log_end, leader_epoch) = (bounds.high_watermark, log.log_end, log.leadership.epoch);
        Production { joined, receipts, sessions, receipt_gaps, params, high_watermark, log_end, leader_epoch }
            .judge(findings, report);
        let uneven = scanned.is_uneven() || sessions.iter().any(|session| session.transactional && session.has_topic());
        let asks_for_deleted = log.first_at.is_none_or(|first| params.period.since <= Some(first));
        for group in contexts {
            let delivery = Delivery {
                joined,
                receipts,
                sessions,
                group,
                params,
                retained: bounds.start..bounds.high_watermark,
                uneven,
            };
            delivery.judge(asks_for_deleted, findings, report);
            if scanned.holes > 0 {
                report.group(&group.info.id).compacted_unreceived +=
                    delivery.compacted_unreceived(read.start).min(scanned.holes);
            }
        }
        if contexts.is_empty() {
            let has_receipts = !report.clients.is_empty();
            findings.walk(joined, |_, run| match run.state {
                _ if !has_receipts && self.needs_clients => Some(Finding::unknown(Cause::NoReceipts)),
                RecordState::Undecided => Some(Finding::of(Kind::Pending, Some(Cause::OpenTransaction))),
                _ => None,
            });
        }
        let of_clients =
            receipts.claims.iter().zip(&joined.checks).filter(|(claim, _)| report.clients.contains_key(&claim.session));
        let is_checked = |(claim, check): (&Claim, &ClaimCheck)| match check {
            ClaimCheck::Agrees { content } => Some(content.is_some()),
            _ => claim.content.is_none().then_some(false),
        };
        Ok(of_clients.filter_map(is_checked).reduce(|one, other| one && other))
    }

    fn concerns(&self, session: &Session) -> bool {
        !session.is_foreign
            && match session.role {
                Role::Producer => session.has_topic(),
                Role::Consumer => self.groups.iter().any(|group| group.id == session.group_id),
            }
    }
}
