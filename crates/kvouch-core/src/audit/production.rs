//! Judges the producers on one partition: finds records that were acknowledged and are not in the log, and records that
//! no producer claims.

use std::ops::Range;

use super::claims::{ClaimCheck, JoinedLog};
use super::evidence::PartitionReceipts;
use super::findings::{Cause, FindingsBuilder};
use super::gap_bound::GapBounds;
use super::offset_run::{OffsetRun, RecordState, window_of};
use super::session::{ReceiptGap, Role, Session};
use super::{AuditParams, Finding, Report};
use crate::Offset;
use crate::finding::Kind;
use crate::offset::{length, overlap};

pub(super) struct Production<'a> {
    pub joined: &'a JoinedLog<'a>,
    pub receipts: &'a PartitionReceipts,
    pub sessions: &'a [Session],
    /// The gaps in the receipts of all producers that may write to the topic.
    pub receipt_gaps: &'a [ReceiptGap],
    pub params: &'a AuditParams,
    pub high_watermark: Offset,
    /// The leader's log end offset, if the leader reveals it.
    pub log_end: Option<Offset>,
    pub leader_epoch: Option<i32>,
}

/// The claimed offsets at which the log has other records, as after an unclean leader election.
#[derive(Default)]
struct Replaced {
    offsets: Vec<Range<Offset>>,
    /// Whether only some of `offsets` may have been replaced.
    upper_bound: bool,
    /// Later offsets, which may hold what the same producer wrote after the loss.
    doubtful: Vec<Range<Offset>>,
}

impl Production<'_> {
    pub fn judge(&self, findings: &mut FindingsBuilder, report: &mut Report) {
        self.judge_claims(findings, report);
        let gap_bounds = self.gap_bounds();
        findings.walk(self.joined, |index, run| {
            let is_claimed = self.joined.claims_on(index).any(|(claim, _)| self.is_producers(claim));
            if is_claimed || run.state == RecordState::Replayed {
                return None;
            }
            let finding = self.unclaimed(run, &gap_bounds);
            report.unattributed += if finding.is_none() { run.records } else { 0 };
            finding
        });
    }

    pub fn judge_claims(&self, findings: &mut FindingsBuilder, report: &mut Report) {
        let mut claims: Vec<usize> = (0..self.joined.claims.len()).filter(|claim| self.is_producers(*claim)).collect();
        claims.sort_by_key(|claim| self.joined.claims[*claim].extent().start);
        let created_by = self.created_again_by(&claims);
        for index in claims {
            let claim = &self.joined.claims[index];
            if created_by.is_some_and(|at| claim.span.from < at) && self.is_contradicted(index) {
                let finding = Finding::unknown(Cause::Recreated).by(&self.sessions[claim.session]);
                claim
                    .runs
                    .iter()
                    .for_each(|run| findings.add_offsets(&finding, self.joined.partition, run.offsets.clone()));
            } else {
                self.judge_claim(index, findings, report);
            }
        }
    }

    fn is_contradicted(&self, claim: usize) -> bool {
        self.joined.checks[claim] == ClaimCheck::Differs
            || self.joined.claims[claim].extent().end > self.log_end.unwrap_or(self.high_watermark)
    }

    /// If the topic has been deleted and created again: the time of the first claim on the new one.
    ///
    /// Receipts name a topic and not its id. But a log loses records only in an election, so a claim that its very first
    /// leader contradicts is about an earlier topic.
    fn created_again_by(&self, claims: &[usize]) -> Option<i64> {
        let (joined, epoch) = (self.joined, self.leader_epoch?);
        let agreeing = claims.iter().filter(|claim| matches!(joined.checks[**claim], ClaimCheck::Agrees { .. }));
        let existed_by = agreeing.map(|claim| joined.claims[*claim].span.until).min().unwrap_or(i64::MAX);
        let is_of_first_leader = |claim: usize| {
            let mut runs = joined.claims[claim].runs.iter().flat_map(|run| joined.within(&run.offsets));
            let is_beyond = joined.claims[claim].extent().end > self.high_watermark;
            let is_later = |run: usize| joined.offset_runs[run].stamped.0 > joined.claims[claim].stamped.1;
            // Under one leader no truncation can have replaced a record. So if the claim or the records at its offsets are
            // of the first epoch, only a new topic explains why they differ.
            match (epoch, is_beyond) {
                (0, _) => true,
                (_, true) => runs.any(|run| joined.offset_runs[run].epoch == 0 && is_later(run)),
                (_, false) => runs.all(|run| joined.offset_runs[run].epoch == 0),
            }
        };
        let is_earlier = |claim: &usize| {
            joined.claims[*claim].span.from < existed_by && self.is_contradicted(*claim) && is_of_first_leader(*claim)
        };
        claims.iter().any(is_earlier).then_some(existed_by)
    }

    pub fn gap_bounds(&self) -> GapBounds {
        self.receipts.gap_bounds(self.joined.claims, |session| self.sessions[session].role == Role::Producer)
    }

    /// The finding for records that no producer claims. None if no producer with receipts can have written them.
    pub fn unclaimed(&self, run: &OffsetRun, gap_bounds: &GapBounds) -> Option<Finding> {
        let gap = self.receipt_gap_for(run, gap_bounds)?;
        let (kind, cause) =
            if gap.is_fresh { (Kind::Pending, Cause::ReceiptDue) } else { (Kind::Unknown, Cause::ReceiptMissing) };
        Some(Finding::of(kind, Some(cause)).by(&self.sessions[gap.session]))
    }

    fn is_producers(&self, claim: usize) -> bool {
        self.sessions[self.joined.claims[claim].session].role == Role::Producer
    }

    fn judge_claim(&self, index: usize, findings: &mut FindingsBuilder, report: &mut Report) {
        let (joined, claim) = (self.joined, &self.joined.claims[index]);
        let session = &self.sessions[claim.session];
        let window = window_of(claim.stamped.0, self.params.window_millis);
        let of = |kind, cause| Finding { window: Some(window), ..Finding::of(kind, cause).by(session) };
        report.add_latency(None, window, claim);
        // An idempotent producer uses acks=all, so whatever it had acknowledged must be below the high watermark.
        let end = self.log_end.or(session.idempotent.then_some(self.high_watermark)).unwrap_or(Offset::new(u64::MAX));
        let offset_runs: Vec<usize> = claim.runs.iter().flat_map(|run| joined.within(&run.offsets)).collect();
        let Replaced { offsets: replaced, upper_bound, doubtful } = self.replaced(index, &offset_runs, end);
        let own = offset_runs.iter().map(|run| &joined.offset_runs[*run]);
        for run in own.filter(|run| {
            run.state != RecordState::Aborted && !replaced.iter().any(|gone| gone.contains(&run.offsets.start))
        }) {
            run.window.into_iter().for_each(|window| report.add_produced(window, claim.session, run.records));
        }
        let beyond = end..Offset::new(u64::MAX);
        let lost = replaced.iter().map(|offsets| (offsets, Cause::Replaced)).chain([(&beyond, Cause::BeyondEnd)]);
        for (offsets, cause) in lost {
            let finding =
                Finding { upper_bound: upper_bound && cause == Cause::Replaced, ..of(Kind::Lost, Some(cause)) };
            for offsets in
                claim.runs.iter().map(|run| overlap(&run.offsets, offsets)).filter(|offsets| !offsets.is_empty())
            {
                report.add_produced(window, claim.session, length(&offsets));
                findings.add_offsets(&finding, joined.partition, offsets);
            }
        }
        let unknown = of(Kind::Unknown, Some(Cause::Differs));
        for (offsets, run) in doubtful.iter().flat_map(|offsets| claim.runs.iter().map(move |run| (offsets, run))) {
            findings.add_offsets(&unknown, joined.partition, overlap(&run.offsets, offsets));
        }
        let is_unseen = replaced.is_empty()
            && claim.extent().end > self.high_watermark
            && self.log_end.is_none()
            && !session.idempotent;
        let check = match joined.checks[index] {
            ClaimCheck::OnlyTimestampsDiffer { content }
                if replaced.is_empty() && self.was_retried(index, &offset_runs) =>
            {
                ClaimCheck::Agrees { content }
            }
            check => check,
        };
        let doubt = match check {
            ClaimCheck::OnlyTimestampsDiffer { .. } if replaced.is_empty() => {
                (Kind::Unknown, Some(Cause::Differs), claim.extent())
            }
            ClaimCheck::Agrees { content: Some(false) } => (Kind::Altered, None, claim.extent()),
            _ if is_unseen => (Kind::Unknown, Some(Cause::Unreplicated), self.high_watermark..end),
            _ => (Kind::Pending, Some(Cause::Unreplicated), self.high_watermark..end),
        };
        let finding = Finding { upper_bound: doubt.0 == Kind::Altered && claim.count > 1, ..of(doubt.0, doubt.1) };
        claim
            .runs
            .iter()
            .for_each(|run| findings.add_offsets(&finding, joined.partition, overlap(&run.offsets, &doubt.2)));
    }

    /// Whether a retry explains why the claim's timestamps differ from the log's. A broker answers a retried batch with
    /// the batch's greatest timestamp for every record, so the claim's greatest still equals the log's. That record is
    /// then the client's own, and so are all with the same producer id.
    fn was_retried(&self, index: usize, offset_runs: &[usize]) -> bool {
        let own = || offset_runs.iter().map(|run| &self.joined.offset_runs[*run]);
        own().max_by_key(|one| one.stamped.1).is_some_and(|latest| {
            latest.stamped.1 == self.joined.claims[index].stamped.1
                && latest.producer_id >= 0
                && own().all(|one| one.producer_id == latest.producer_id)
        })
    }

    /// Finds which of a claim's offsets below `end` hold other records.
    fn replaced(&self, index: usize, offset_runs: &[usize], end: Offset) -> Replaced {
        let (joined, claim) = (self.joined, &self.joined.claims[index]);
        let idempotent = self.sessions[claim.session].idempotent;
        let differs = match joined.checks[index] {
            ClaimCheck::Agrees { .. } => return Replaced::default(),
            ClaimCheck::Differs => true,
            // Only an idempotent producer's retry is answered with other timestamps.
            ClaimCheck::OnlyTimestampsDiffer { .. } => !idempotent,
            ClaimCheck::Partial => false,
        };
        let is_newer = |other: usize| {
            let (rival, check) = (&joined.claims[other], joined.checks[other]);
            let is_later = (rival.span.until, rival.sequence, other) > (claim.span.until, claim.sequence, index);
            // An interceptor that is listed twice reports each record twice.
            let is_echo = !differs
                && rival.session != claim.session
                && self.sessions[rival.session].client_id == self.sessions[claim.session].client_id;
            other != index
                && !is_echo
                && self.is_producers(other)
                && (matches!(check, ClaimCheck::Agrees { .. }) || is_later)
        };
        let is_foreign = |run: &usize| {
            let (least, greatest) = joined.offset_runs[*run].stamped;
            least > claim.stamped.1
                || (greatest < claim.stamped.0 && !idempotent)
                || joined.claims_on(*run).any(|(other, _)| is_newer(other))
        };
        let at = |position: usize| &joined.offset_runs[offset_runs[position]];
        // A truncation shows as a change of leader epoch, where the new leader began to write.
        let new_leader_before =
            |end: usize| (1..end).rev().find(|position| at(*position).epoch != at(position - 1).epoch);
        match (offset_runs.iter().position(is_foreign), new_leader_before(offset_runs.len())) {
            (Some(first), _) => {
                let from = new_leader_before(first + 1).unwrap_or(0);
                let (foreign, rest) = (from..offset_runs.len())
                    .partition(|position| *position < first || is_foreign(&offset_runs[*position]));
                let until = |position: usize| {
                    offset_runs.get(position + 1).map_or(end, |next| joined.offset_runs[*next].offsets.start)
                };
                let ranges = |positions: Vec<usize>| {
                    positions.into_iter().map(|position| at(position).offsets.start..until(position).min(end)).collect()
                };
                Replaced { offsets: ranges(foreign), upper_bound: false, doubtful: ranges(rest) }
            }
            (None, Some(cut)) if differs || claim.extent().end > end => {
                let from = at(cut).offsets.start;
                // If the producer wrote on under the new leader, the claim has a timestamp as late as the log's.
                let upper_bound = (cut..offset_runs.len()).any(|position| at(position).stamped.1 == claim.stamped.1);
                Replaced { offsets: Vec::from([from..end]), upper_bound, doubtful: Vec::new() }
            }
            _ => Replaced {
                offsets: Vec::from_iter(differs.then(|| claim.extent().start..end)),
                upper_bound: claim.count > 1,
                doubtful: Vec::new(),
            },
        }
    }

    /// A gap in a producer's receipts that may hide the unclaimed records. A lasting gap is preferred to a fresh one,
    /// which the next receipt may fill.
    fn receipt_gap_for(&self, run: &OffsetRun, gap_bounds: &GapBounds) -> Option<&ReceiptGap> {
        let bracket = gap_bounds.around(&run.offsets);
        let may_hide = |gap: &&ReceiptGap| {
            let (least, greatest) = run.stamped;
            let was_stamped_then = least <= gap.span.until && greatest >= gap.span.from;
            // A backfill's timestamps say nothing of when it was written.
            let session = &self.sessions[gap.session];
            let may_backfill =
                session.has_topic() && (!gap.is_fresh || (session.backfills && bracket.before.is_some()));
            bracket.overlaps(gap) && (was_stamped_then || may_backfill)
        };
        self.receipt_gaps.iter().filter(may_hide).min_by_key(|gap| gap.is_fresh)
    }
}
