//! Judges a table's row against the records of its key.
//!
//! The caller reads a group's commits, then the table in one snapshot, and then the log to its end. So the row should hold
//! the last record before the commit, or a later one. It compares each record with the row, and adds it to a [`KeyHistory`].

mod history;
mod table_alerts;
mod table_state;

use serde::{Deserialize, Serialize};

pub use self::history::{Content, KeyHistory, KeyRecord, Standing};
pub use self::table_alerts::TableAlerts;
pub use self::table_state::{FullPass, TableState, WrongRow, WrongRows};
use crate::Offset;
use crate::named_enum::named_enum;

/// A partition and an offset.
pub type Position = (i32, Offset);

named_enum! {
    /// How a table lays out a topic's records.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Mode {
        Latest => "latest",
        Append => "append",
        Multiset => "multiset",
    }
}

impl std::str::FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or("a mode is latest, append or multiset")
    }
}

named_enum! {
    /// Which side the other is written from.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub enum Truth {
        #[default]
        Topic => "topic",
        Table => "table",
    }
}

impl std::str::FromStr for Truth {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|side| side.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or("the truth is the topic or the table")
    }
}

named_enum! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    pub enum Kind {
        Missing => "missing",
        Different => "different",
        Stale => "stale",
        Unexpected => "unexpected",
        Repeated => "repeated",
        Returned => "returned",
    }
}

named_enum! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    pub enum Cause {
        Aborted => "aborted",
        Replayed => "replayed",
        NotDeleted => "not_deleted",
        SoftDeleted => "soft_deleted",
        Collation => "collation",
        Rounded => "rounded",
        Truncated => "truncated",
        Absent => "absent",
        Null => "null",
        LeadingZeros => "leading_zeros",
        Filtered => "filtered",
        DeadLettered => "dead_lettered",
        Placeholder => "placeholder",
        NotCaptured => "not_captured",
    }
}

/// Why a key can't be judged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// Its records are in several partitions, and nothing orders them.
    Partitions,
    /// The row holds a replay's copy, and nothing says how old that is.
    Copy,
    /// Its records have different Kafka keys, so the row may have taken the place of another.
    RecordKeys,
    /// Events with its id differ, and the table has only one of them.
    ReusedId,
    /// A table without a key has more rows of some values than the log still has records.
    Repeats,
    /// Its last record lacks a field that an earlier one has, and nothing says whether that clears the column.
    PartialUpdate,
    /// A column that looks like a version goes back, and nothing says whether the greatest wins.
    Version,
    /// A delete has an old version, or is followed by one.
    Recreated,
    /// The row has a greater version than any record that the log still has.
    LostVersion,
    /// Its row is gone, and its last record suggests a delete.
    PossibleDelete,
    /// Its last record is marked as deleted, and its row is gone or has other values.
    Marked,
    /// Its row's soft-delete column has a value that may or may not mean a delete.
    UnclearMark,
    /// Its row is gone, and the filter leaves out its last record.
    LeftFilter,
    /// It has a row, and the filter leaves out all its records that the log still has.
    Filtered,
    /// The row differs only in columns for which no record's value reads as the column's type.
    Spelling,
    /// It has a row and no record, and another topic is written to the table too.
    OtherTopic,
    /// The topic differs from its source table, and the connector may merely be behind.
    Unfenced,
    /// The topic differs from its source table while a snapshot is under way.
    Snapshot,
    /// It depends on a record that could not be read.
    Unreadable,
}

/// What holds for the whole topic.
#[derive(Debug, Clone, Copy)]
pub struct TopicFacts {
    pub mode: Mode,
    /// Whether retention has taken records, so that a row may be older than the log.
    pub has_lost_start: bool,
    /// Whether compaction may have taken a key's earlier records.
    pub is_compacted: bool,
    /// Whether some values, or some tombstones, have a key that could not be read.
    pub has_keyless_values: bool,
    pub has_keyless_tombstones: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Judgement {
    /// There is neither a row nor a record that counts.
    Nothing,
    Match,
    /// The row is right so far, and a later record waits for the consumer.
    Pending,
    /// The row may be older than the log.
    Unverifiable,
    Unknown(Doubt),
    /// `count` is of rows, which is more than one only for repeats and in a multiset.
    Fault {
        kind: Kind,
        cause: Option<Cause>,
        count: u64,
    },
}
