//! The result of comparing a topic with its copy, which the table and the JSON both render.

use serde::{Deserialize, Serialize};

use super::key_order::KeyPlaces;
use super::{Side, Sides};
use crate::coverage::Coverage;
use crate::finding::{Counts, Kind, OffsetCounts};
use crate::named_enum::named_enum;
use crate::spill::Queue;
use crate::{Offset, OffsetRange, Timestamp, words};

named_enum! {
    /// Stored by position: add new causes at the end.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
    pub enum Cause {
        Stalled => "stalled",
        OpenTransaction => "open_transaction",
        CopiedUncommitted => "copied_uncommitted",
        Aborted => "aborted",
        DeletedAtSource => "deleted_at_source",
        DeletedAtTarget => "deleted_at_target",
        Unreadable => "unreadable",
        CopiedLate => "copied_late",
        Headers => "headers",
        KeySplit => "key_split",
        RolledBack => "rolled_back",
        Undated => "undated",
    }
}

/// Neighbouring records with one fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub cause: Option<Cause>,
    /// The side that `range` refers to.
    pub side: Side,
    pub range: OffsetRange,
    /// The number of records, which leaves out the range's markers, aborted records and compacted offsets.
    pub count: u64,
    /// The timestamp and size of the first record, where it was read.
    pub first_at: Option<Timestamp>,
    pub first_bytes: Option<u32>,
}

impl Finding {
    pub(super) fn of_offsets(kind: Kind, cause: Option<Cause>, side: Side, range: OffsetRange) -> Self {
        Self { kind, cause, side, range, count: range.count(), first_at: None, first_bytes: None }
    }

    /// Whether the records may yet be copied.
    pub fn is_open(&self) -> bool {
        self.kind == Kind::Pending || self.cause == Some(Cause::Stalled)
    }

    pub fn reason(&self) -> String {
        let text = match (self.kind, self.cause) {
            (_, Some(Cause::Stalled)) => {
                let size =
                    self.first_bytes.map(|bytes| format!(", a record of {}", words::counted(bytes.into(), "byte")));
                return format!("the copy has stalled at offset {}{}", self.range.from, size.unwrap_or_default());
            }
            (_, Some(Cause::OpenTransaction)) => "an open transaction must end before this can be judged",
            (_, Some(Cause::CopiedUncommitted)) => "copied from behind an open transaction, which may yet abort",
            (_, Some(Cause::Aborted)) => "aborted at the source, and copied by a mirror that is not read_committed",
            (Kind::Expired, _) => "deleted at the source before it was copied",
            (_, Some(Cause::DeletedAtSource)) if self.side == Side::Target => {
                "older than all that the source retains, so whether it is a duplicate can't be told"
            }
            (_, Some(Cause::DeletedAtSource)) => "deleted at the source, so whether it was copied can't be told",
            (Kind::Missing, Some(Cause::DeletedAtTarget)) => {
                "this many records up to here were never copied; which ones can't be told, since the target has deleted its oldest"
            }
            (_, Some(Cause::DeletedAtTarget)) => "older than all that the target retains, so it may have been copied",
            (_, Some(Cause::Unreadable)) => "not compared, since a partition could not be read",
            (_, Some(Cause::Undated)) => "not copied, and its timestamp can't tell how long it has waited",
            (_, Some(Cause::CopiedLate)) => "copied after it had been reported as missing",
            (_, Some(Cause::Headers)) => "the copy lacks one of its headers, or has another value in it",
            (_, Some(Cause::KeySplit)) => "the target has its key in several partitions, so the key's order is lost",
            (_, Some(Cause::RolledBack)) => "the target got this last value, and an earlier one after it",
            (Kind::Missing, _) => "the copy has gone past it",
            (Kind::Unexpected, _) => "the source has no such record",
            (Kind::Altered, _) => "the target has other content under the same identity",
            (Kind::Reordered, _) => "the target has it in another place",
            (Kind::Duplicated, _) => "the target has more copies than the source",
            (Kind::Skipped, _) => "unread on the source, and behind the group's commit on the target",
            (Kind::Redelivered, _) => "read on the source, and ahead of the group's commit on the target",
            _ => "not copied yet, and not overdue",
        };
        text.into()
    }
}

/// Where a group stands on one partition of the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub partition: i32,
    /// The group's commits. The target's is given only if the mirror preserves partitions.
    pub commits: Sides<Option<Offset>>,
    /// The source's offset of the first record that the group would read on the target.
    pub resumes_at: Option<Offset>,
}

/// How far a comparison has got on one partition.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reached {
    pub end: Offset,
    /// Whether the comparison has met offsets without a record.
    pub uneven: bool,
    /// On the source, the last record that is surely copied.
    pub passed: Option<Offset>,
}

pub struct ComparisonResult {
    pub findings: Queue<Finding>,
    pub counts: Counts,
    /// What each side's offsets hold. `records` counts only those in the period.
    pub scanned: Sides<OffsetCounts>,
    /// The source's records whose copies were found.
    pub verified: u64,
    /// The records of both sides that were joined one by one.
    pub joined: u64,
    pub by_key: bool,
    pub coverage: Coverage,
    pub notes: Vec<String>,
    pub positions: Vec<Position>,
    /// How far each partition was compared; none for one that was left out.
    pub(super) reached: Sides<Vec<Option<Reached>>>,
    pub(super) records_move: bool,
    pub(super) key_places: KeyPlaces,
}
