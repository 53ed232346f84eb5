//! Checks each claim (an entry of a receipt) against the log.

use std::ops::Range;

use super::evidence::{Claim, Run};
use super::stretch::Stretch;
use super::{AuditError, Sums};
use crate::Offset;
use crate::offset::{length, overlap};

pub(super) const MOST_COVERS: usize = 30_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Check {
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
struct Cover {
    stretch: u32,
    claim: u32,
    run: u32,
}

/// One partition's log, with the claims on it.
pub(super) struct Joined<'a> {
    pub partition: i32,
    pub stretches: &'a [Stretch],
    pub claims: &'a [Claim],
    /// The result for each claim, in the order of `claims`.
    pub checks: Vec<Check>,
    covers: Vec<Cover>,
    /// For each offset run, the index of its first overlap.
    firsts: Vec<u32>,
}

impl<'a> Joined<'a> {
    /// `read` is the part of the log that the offset runs were made from.
    pub fn new(
        partition: i32,
        stretches: &'a [Stretch],
        claims: &'a [Claim],
        read: &Range<Offset>,
        has_holes: bool,
    ) -> Result<Self, AuditError> {
        let mut joined = Self { claims, ..Self::unclaimed(partition, stretches) };
        for (index, claim) in claims.iter().enumerate() {
            let (mut found, mut expected, mut sums) = (0, 0, Sums::default());
            for (run, Run { offsets, .. }) in claim.runs.iter().enumerate() {
                expected += length(&overlap(offsets, read));
                for stretch in joined.within(offsets) {
                    found += stretches[stretch].records;
                    sums.add(stretches[stretch].sums);
                    joined.covers.push(Cover { stretch: stretch as u32, claim: index as u32, run: run as u32 });
                }
                if joined.covers.len() > MOST_COVERS {
                    return Err(AuditError::too_many(MOST_COVERS, "overlaps of receipts with a partition's log"));
                }
            }
            let content = claim.content.map(|content| content == sums.content);
            joined.checks.push(match (sums.places == claim.places, sums.positions == claim.positions) {
                // Without compaction, an offset that holds no record holds a marker, so the claimed record is not
                // there.
                _ if found < expected && !has_holes => Check::Differs,
                _ if found < claim.count => Check::Partial,
                (true, true) => Check::Agrees { content },
                (true, false) => Check::OnlyTimestampsDiffer { content },
                (false, _) => Check::Differs,
            });
        }
        joined.covers.sort_unstable();
        let first = |stretch: usize| joined.covers.partition_point(|cover| (cover.stretch as usize) < stretch) as u32;
        joined.firsts = (0..=stretches.len()).map(first).collect();
        Ok(joined)
    }

    pub fn unclaimed(partition: i32, stretches: &'a [Stretch]) -> Self {
        Self {
            partition,
            stretches,
            claims: &[],
            checks: Vec::new(),
            covers: Vec::new(),
            firsts: vec![0; stretches.len() + 1],
        }
    }

    /// The indexes of the offset runs in `offsets`. The log must have been cut at both ends of that range.
    pub fn within(&self, offsets: &Range<Offset>) -> Range<usize> {
        let index = |offset: Offset| self.stretches.partition_point(|stretch| stretch.offsets.start < offset);
        index(offsets.start)..index(offsets.end)
    }

    /// The index of each claim that covers an offset run, with the claim's run that does.
    pub fn claims_on(&self, stretch: usize) -> impl Iterator<Item = (usize, &'a Run)> + Clone {
        let (claims, covers) =
            (self.claims, &self.covers[self.firsts[stretch] as usize..self.firsts[stretch + 1] as usize]);
        covers.iter().map(move |cover| (cover.claim as usize, &claims[cover.claim as usize].runs[cover.run as usize]))
    }
}
