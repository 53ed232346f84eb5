//! Finds copies that a mirror's target has deleted although the source still has their records. A server reads each copy
//! once, so no comparison would show that.

use std::sync::Arc;

use super::entry::EntryClass;
use super::progress::SourceProgress;
use super::{Log, Progress, Side, Sides};
use crate::finding::Kind;
use crate::lag::Mark;
use crate::offset::length;
use crate::{Offset, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeletedCopies {
    /// The oldest record of a source partition whose copy is gone, if that is known.
    first: Option<(usize, Offset)>,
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
            (is_settled && lacks(partition, first.at))
                .then_some(Self { first: Some((partition, first.offset)), may_be_harmless })
        })
    }

    /// For topics whose timestamps or retention can't tell: the source has deleted nothing, and the target has deleted so
    /// much that it has fewer offsets left than there are copies.
    pub fn by_count(logs: &Sides<Vec<Log>>, progress: &Progress) -> Option<Self> {
        let bounds = |side: Side| logs[side].iter().flat_map(|log| &log.bounds);
        let has_deleted = |side: Side| bounds(side).any(|one| one.start > Offset::ZERO);
        let left: u64 = bounds(Side::Target).map(|one| one.high_watermark.past(one.start)).sum();
        let copied =
            |one: &Arc<SourceProgress>| one.read_until.get() - one.owed(one.read_until).iter().map(length).sum::<u64>();
        let is_read = logs.target.iter().all(|log| log.bounds.is_ok());
        (is_read
            && has_deleted(Side::Target)
            && !has_deleted(Side::Source)
            && left < progress.source.iter().map(copied).sum())
        .then_some(Self { first: None, may_be_harmless: true })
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
            "the target has deleted copies of records that the source still keeps{}: {cause}",
            self.first
                .map(|(partition, offset)| format!(", from offset {offset} of partition {partition}"))
                .unwrap_or_default()
        )
    }
}
