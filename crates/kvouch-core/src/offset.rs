//! Positions in a log, and the identity of the log itself.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A position in a log. Markers and compaction mean that a distance is not a count of records.
// Held as position + 1, so that `Option<Offset>` takes eight bytes: a sweep holds hundreds of thousands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(NonZeroU64);

impl Offset {
    pub const ZERO: Self = Self::new(0);

    /// Kafka's offsets end at `i64::MAX`; a larger number is taken as that.
    pub const fn new(position: u64) -> Self {
        let position = if position > i64::MAX as u64 { i64::MAX as u64 } else { position };
        Self(NonZeroU64::MIN.saturating_add(position))
    }

    /// Kafka sends a negative number for "no offset".
    pub fn from_wire(raw: i64) -> Option<Self> {
        u64::try_from(raw).ok().map(Self::new)
    }

    pub const fn get(self) -> u64 {
        self.0.get() - 1
    }

    pub const fn to_wire(self) -> i64 {
        self.get() as i64
    }

    /// The distance from `earlier` to this offset, or 0 if `earlier` is in fact later.
    pub const fn past(self, earlier: Self) -> u64 {
        self.get().saturating_sub(earlier.get())
    }

    pub const fn plus(self, distance: u64) -> Self {
        Self::new(self.get().saturating_add(distance))
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl fmt::Debug for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl Serialize for Offset {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.get())
    }
}

impl<'de> Deserialize<'de> for Offset {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u64::deserialize(deserializer).map(Self::new)
    }
}

/// Offsets of one partition, inclusive at both ends, as users see them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetRange {
    pub partition: i32,
    pub from: Offset,
    pub to: Offset,
}

impl OffsetRange {
    /// The offsets from `from` up to, but without, `end`; none where that is empty.
    pub fn until(partition: i32, from: Offset, end: Offset) -> Option<Self> {
        (end > from).then(|| Self { partition, from, to: Offset::new(end.get() - 1) })
    }

    pub fn count(&self) -> u64 {
        self.to.past(self.from) + 1
    }
}

impl fmt::Display for OffsetRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.from == self.to {
            write!(f, "offset {} of partition {}", self.from, self.partition)
        } else {
            write!(f, "offsets {}-{} of partition {}", self.from, self.to, self.partition)
        }
    }
}

/// Tells a topic from an earlier one of the same name. Holds the id as Kafka's tools print it.
pub type TopicId = crate::Text;

/// Sorts ranges, and merges those that overlap or touch.
pub(crate) fn joined(ranges: Vec<Range<Offset>>) -> Vec<Range<Offset>> {
    joined_across(ranges, 0)
}

/// Sorts ranges, and merges those that are at most `gap` offsets apart.
pub(crate) fn joined_across(mut ranges: Vec<Range<Offset>>, gap: u64) -> Vec<Range<Offset>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end.plus(gap);
        kept.end = if touches { kept.end.max(next.end) } else { kept.end };
        touches
    });
    ranges
}

/// Whether `offsets` overlaps any of `ranges`, which must be sorted and merged.
pub(crate) fn meets(ranges: &[Range<Offset>], offsets: &Range<Offset>) -> bool {
    ranges
        .get(ranges.partition_point(|range| range.end <= offsets.start))
        .is_some_and(|range| range.start < offsets.end)
}

pub(crate) fn overlap(one: &Range<Offset>, other: &Range<Offset>) -> Range<Offset> {
    one.start.max(other.start)..one.end.min(other.end)
}

pub(crate) fn length(offsets: &Range<Offset>) -> u64 {
    offsets.end.past(offsets.start)
}
