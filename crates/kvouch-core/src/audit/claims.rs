//! Checks each claim (an entry of a receipt) against the log.

use std::ops::Range;

use super::evidence::{Claim, ClaimedRun};
use super::offset_run::OffsetRun;
use super::{AuditError, Sums};
use crate::Offset;
use crate::offset::{length, overlap};

pub(super) const MOST_OVERLAPS: usize = 30_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ClaimCheck {
    /// The log has exactly the claimed records. `content` says whether their values agree, if the client summed those.
    Agrees {
        content: Option<bool>,
    },
    OnlyTimestampsDiffer {
        content: Option<bool>,
    },
    Differs,
    /// Some claimed offsets are deleted, compacted, unread or beyond the end, so the checksums can't be compared.
    Partial,
}

/// Says that one run of a claim covers one offset run of the log. All three are indexes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Overlap {
    offset_run: u32,
    claim: u32,
    run: u32,
}

/// One partition's log, with the claims on it.
pub(super) struct JoinedLog<'a> {
    pub partition: i32,
    pub offset_runs: &'a [OffsetRun],
    pub claims: &'a [Claim],
    /// The result for each claim, in the order of `claims`.
    pub checks: Vec<ClaimCheck>,
    overlaps: Vec<Overlap>,
    /// For each offset run, the index of its first overlap.
    firsts: Vec<u32>,
}

impl<'a> JoinedLog<'a> {
    /// `read` is the part of the log that the offset runs were made from.
    pub fn new(
        partition: i32,
        offset_runs: &'a [OffsetRun],
        claims: &'a [Claim],
        read: &Range<Offset>,
        has_holes: bool,
    ) -> Result<Self, AuditError> {
        let mut joined = Self { claims, ..Self::unclaimed(partition, offset_runs) };
        for (index, claim) in claims.iter().enumerate() {
            let (mut found, mut expected, mut sums) = (0, 0, Sums::default());
            for (run, ClaimedRun { offsets, .. }) in claim.runs.iter().enumerate() {
                expected += length(&overlap(offsets, read));
                for offset_run in joined.within(offsets) {
                    found += offset_runs[offset_run].records;
                    sums.add(offset_runs[offset_run].sums);
                    joined.overlaps.push(Overlap {
                        offset_run: offset_run as u32,
                        claim: index as u32,
                        run: run as u32,
                    });
                }
                if joined.overlaps.len() > MOST_OVERLAPS {
                    return Err(AuditError::too_many(MOST_OVERLAPS, "overlaps of receipts with a partition's log"));
                }
            }
            let content = claim.content.map(|content| content == sums.content);
            joined.checks.push(match (sums.places == claim.places, sums.positions == claim.positions) {
                // Without compaction, an offset without a record holds a marker, not the claimed record.
                _ if found < expected && !has_holes => ClaimCheck::Differs,
                _ if found < claim.count => ClaimCheck::Partial,
                (true, true) => ClaimCheck::Agrees { content },
                (true, false) => ClaimCheck::OnlyTimestampsDiffer { content },
                (false, _) => ClaimCheck::Differs,
            });
        }
        joined.overlaps.sort_unstable();
        let first = |offset_run: usize| {
            joined.overlaps.partition_point(|overlap| (overlap.offset_run as usize) < offset_run) as u32
        };
        joined.firsts = (0..=offset_runs.len()).map(first).collect();
        Ok(joined)
    }

    pub fn unclaimed(partition: i32, offset_runs: &'a [OffsetRun]) -> Self {
        Self {
            partition,
            offset_runs,
            claims: &[],
            checks: Vec::new(),
            overlaps: Vec::new(),
            firsts: vec![0; offset_runs.len() + 1],
        }
    }

    /// The indexes of the offset runs in `offsets`. The log must have been cut at both ends of that range.
    pub fn within(&self, offsets: &Range<Offset>) -> Range<usize> {
        let index = |offset: Offset| self.offset_runs.partition_point(|offset_run| offset_run.offsets.start < offset);
        index(offsets.start)..index(offsets.end)
    }

    /// The index of each claim that covers an offset run, with the claim's run that does.
    pub fn claims_on(&self, offset_run: usize) -> impl Iterator<Item = (usize, &'a ClaimedRun)> + Clone {
        let (claims, overlaps) =
            (self.claims, &self.overlaps[self.firsts[offset_run] as usize..self.firsts[offset_run + 1] as usize]);
        overlaps
            .iter()
            .map(move |overlap| (overlap.claim as usize, &claims[overlap.claim as usize].runs[overlap.run as usize]))
    }
}
