//! Finds copies that a mirror's target has deleted although the source still has their records. A server reads each copy
//! once, so no comparison would show that.

use super::entry::EntryClass;
use super::{Log, Progress, Sides};
use crate::finding::Kind;
use crate::lag::Mark;
use crate::{Offset, Timestamp};

/// The oldest record of a source partition whose copy is gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeletedCopies {
    partition: usize,
    from: Offset,
    /// Whether the target's own retention, or a marker that was taken for a record, may explain it.
    may_be_harmless: bool,
}

impl DeletedCopies {
    /// `firsts` has each partition's first record from one time on. `is_within_retention` says that the target's own
    /// retention keeps all records since then.
    pub fn find(
        firsts: &Sides<Vec<Option<Mark>>>,
        logs: &Sides<Vec<Log>>,
        progress: &Progress,
        is_within_retention: bool,
    ) -> Option<Self> {
        let is_aligned = logs.source.len() == logs.target.len() && !progress.records_move;
        // Where records change partitions, their order does too, and only an empty target shows a loss.
        let lacks = |partition: usize, stamped: Timestamp| {
            let places = || {
                logs.target
                    .iter()
                    .zip(&firsts.target)
                    .enumerate()
                    .filter(|(index, _)| !is_aligned || *index == partition)
            };
            places().any(|(_, (log, _))| log.bounds.as_ref().is_ok_and(|bounds| bounds.start > Offset::ZERO))
                && places().all(|(_, (_, first))| first.is_none_or(|first| is_aligned && first.at > stamped))
        };
        firsts.source.iter().zip(&progress.source).enumerate().find_map(|(partition, (first, progress))| {
            let first = (*first)?;
            let is_settled = progress.class_of(first.offset, EntryClass::Committed).0 == EntryClass::Settled;
            let may_be_harmless = !is_within_retention || progress.uneven;
            (is_settled && lacks(partition, first.at)).then_some(Self {
                partition,
                from: first.offset,
                may_be_harmless,
            })
        })
    }

    pub(super) fn kind(&self) -> Kind {
        if self.may_be_harmless { Kind::Unknown } else { Kind::Missing }
    }

    pub(super) fn reason(&self) -> String {
        let cause = match self.may_be_harmless {
            true => "it may keep records for less time, or these may be a transaction's markers",
            false => "they were too young for its retention",
        };
        format!(
            "the target has deleted copies of records that the source still keeps, from offset {} of partition {}: {cause}",
            self.from, self.partition
        )
    }
}
