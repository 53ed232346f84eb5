//! Dates a gap in the reported offsets by the reports on either side of it. That shows which clients may have handled
//! its records unreported.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::session::{ReceiptGap, Span};
use crate::Offset;

/// Two clients' clocks may differ by this much.
pub(super) const SKEW_MILLIS: i64 = 1000;

/// Offsets that a session has reported, and when. They bound the time of a neighbouring gap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct GapBound {
    pub offsets: Range<Offset>,
    pub session: usize,
    pub span: Span,
}

/// All gap bounds of one partition, from the producers or from one group.
pub(super) struct GapBounds {
    by_start: Vec<GapBound>,
    by_end: Vec<GapBound>,
}

impl GapBounds {
    /// If several bounds share an offset, the order makes `around` choose the widest span of time, to be cautious.
    pub fn new(mut by_start: Vec<GapBound>) -> Self {
        let mut by_end = by_start.clone();
        by_start.sort_unstable_by_key(|one| (one.offsets.start, std::cmp::Reverse(one.span.until), one.session));
        by_end.sort_unstable_by_key(|one| (one.offsets.end, std::cmp::Reverse(one.span.from), one.session));
        Self { by_start, by_end }
    }

    pub fn first(&self) -> Option<&GapBound> {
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
        for bound in self.by_start.iter().take_while(|one| one.offsets.start < offsets.end) {
            gaps.push(next..bound.offsets.start);
            next = next.max(bound.offsets.end);
        }
        gaps.push(next..offsets.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}

/// The bounds on either side of a gap. Whoever handled its records did so between their times.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bracket<'a> {
    pub before: Option<&'a GapBound>,
    pub after: Option<&'a GapBound>,
}

impl Bracket<'_> {
    pub fn overlaps(&self, gap: &ReceiptGap) -> bool {
        self.meets(gap.span, Some(gap.session))
    }

    /// Whether `span` overlaps the time of the gap. `session` is the one whose clock measured it, if any.
    pub fn meets(&self, span: Span, session: Option<usize>) -> bool {
        // There is no clock skew between a session's own receipts.
        let skew = |bound: &GapBound| if Some(bound.session) == session { 0 } else { SKEW_MILLIS };
        self.before.is_none_or(|before| span.until > before.span.from - skew(before))
            && self.after.is_none_or(|after| span.from < after.span.until + skew(after))
    }

    /// The session that reported the offsets on both sides, and so jumped over the gap.
    pub fn session_on_both_sides(&self) -> Option<usize> {
        Some(self.before?.session).filter(|session| self.after.is_some_and(|after| after.session == *session))
    }
}
