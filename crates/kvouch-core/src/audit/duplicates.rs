//! Finds the events that are in the log more than once.

use serde::{Deserialize, Serialize};

use super::Finding;
use super::findings::FindingsBuilder;
use crate::finding::Kind;
use crate::spill::Spill;
use crate::{Offset, Timestamp};

/// A committed record with an event id. The records of one event sort together, the earliest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EventOccurrence {
    /// A hash of the event id. For a replayed record it also covers the recovery run and the record's origin, so that a
    /// replay is no duplicate of its original, but a second copy of the replay is.
    pub id_hash: [u8; 16],
    pub at: Option<Timestamp>,
    pub partition: i32,
    pub offset: Offset,
}

pub(super) fn find(sorted: impl Iterator<Item = EventOccurrence>, spill: &Spill, findings: &mut FindingsBuilder) {
    let (mut repeats, mut last) = (spill.sorter(), None);
    for occurrence in sorted.filter(|one| last.replace(one.id_hash) == Some(one.id_hash)) {
        repeats.push((occurrence.partition, occurrence.offset));
    }
    let duplicated = Finding::of(Kind::Duplicated, None);
    repeats
        .sorted()
        .for_each(|(partition, offset)| findings.add_offsets(&duplicated, partition, offset..offset.plus(1)));
}
