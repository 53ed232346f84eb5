//! Dates a gap in the receipts by what was reported on either side of it, and finds who may have filled it unseen.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::session::{Hole, Span};
use crate::Offset;

/// Two clients' clocks may differ by this much.
pub(super) const SKEW_MILLIS: i64 = 1000;

/// Offsets that a session has reported, and when.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Witness {
    pub offsets: Range<Offset>,
    pub session: usize,
    pub span: Span,
}

/// Of one partition, from the producers or from one group.
pub(super) struct Witnesses {
    by_start: Vec<Witness>,
    by_end: Vec<Witness>,
}

impl Witnesses {
    /// Of several for one offset, those are taken that date a gap most widely.
    pub fn new(mut by_start: Vec<Witness>) -> Self {
        let mut by_end = by_start.clone();
        by_start.sort_unstable_by_key(|one| (one.offsets.start, std::cmp::Reverse(one.span.until), one.session));
        by_end.sort_unstable_by_key(|one| (one.offsets.end, std::cmp::Reverse(one.span.from), one.session));
        Self { by_start, by_end }
    }

    pub fn first(&self) -> Option<&Witness> {
        self.by_start.first()
    }

    pub fn around(&self, gap: &Range<Offset>) -> Bracket<'_> {
        let before = self.by_end.partition_point(|one| one.offsets.end <= gap.start).checked_sub(1);
        let after = self.by_start.get(self.by_start.partition_point(|one| one.offsets.start < gap.end));
        Bracket { before: before.map(|index| &self.by_end[index]), after }
    }

    /// The parts of `offsets` that nobody has reported.
    pub fn gaps(&self, offsets: Range<Offset>) -> Vec<Range<Offset>> {
        let (mut gaps, mut next) = (Vec::new(), offsets.start);
        for witness in self.by_start.iter().take_while(|one| one.offsets.start < offsets.end) {
            gaps.push(next..witness.offsets.start);
            next = next.max(witness.offsets.end);
        }
        gaps.push(next..offsets.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}

/// Whoever handled the records of a gap did so after the one and before the other.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bracket<'a> {
    pub before: Option<&'a Witness>,
    pub after: Option<&'a Witness>,
}

impl Bracket<'_> {
    pub fn overlaps(&self, hole: &Hole) -> bool {
        self.meets(hole.span, Some(hole.session))
    }

    /// Whether something in this span, on a session's clock or some other, may have come between the two.
    pub fn meets(&self, span: Span, session: Option<usize>) -> bool {
        // A session's own receipts follow each other exactly.
        let skew = |witness: &Witness| if Some(witness.session) == session { 0 } else { SKEW_MILLIS };
        self.before.is_none_or(|before| span.until > before.span.from - skew(before))
            && self.after.is_none_or(|after| span.from < after.span.until + skew(after))
    }

    /// The session that is on both sides.
    pub fn crosser(&self) -> Option<usize> {
        Some(self.before?.session).filter(|session| self.after.is_some_and(|after| after.session == *session))
    }
}
