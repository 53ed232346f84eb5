//! Reads the column that marks a row as deleted.

use kvouch_sources::table::TableColumn;
use kvouch_sources::value::Packed;

use super::delete_signs::DeleteSign;
use super::origin::plain_name;

/// The plain names of columns that mark the rows which are not deleted.
const LIVE_MARKS: [&str; 5] = ["active", "enabled", "live", "alive", "valid"];

pub(super) struct SoftDelete {
    /// Among the mapping's columns.
    pub index: usize,
    column: TableColumn,
    /// Packed. A column that can't be NULL has one for the rows that are not deleted.
    default: Option<Vec<u8>>,
    marks_live_rows: bool,
    /// Whether it is a column of text such as `status`, unlike `deleted_by`, in which only some words mean a delete.
    is_status: bool,
}

impl SoftDelete {
    pub fn new(index: usize, column: &TableColumn) -> Self {
        let name = plain_name(&column.name);
        Self {
            index,
            default: column.constant_default(),
            marks_live_rows: LIVE_MARKS.contains(&name.trim_start_matches("is")),
            is_status: column.declared.kind.is_text() && !["by", "reason"].iter().any(|ending| name.ends_with(ending)),
            column: column.clone(),
        }
    }

    fn is_default(&self, value: Packed<'_>) -> bool {
        self.default.as_deref().and_then(|mut packed| Packed::take(&mut packed)) == Some(value)
    }

    pub fn is_deleted(&self, value: Packed<'_>) -> bool {
        let (declared, text) = (&self.column.declared, || str::from_utf8(value.bytes).unwrap_or_default());
        match declared.is_set(value) {
            is_set if self.marks_live_rows => !is_set && !value.is_nothing(),
            true if self.is_status => [DeleteSign::Flag, DeleteSign::EventType].iter().any(|sign| sign.is_in(text())),
            is_set => is_set && !(declared.kind.is_time() && self.is_default(value)),
        }
    }

    /// Whether two values that agree on the delete must be equal too. A consumer may turn a flag into a time, but a
    /// query for the live rows misses one that has 1970 for null, or null for false.
    pub fn compares(&self, record: Packed<'_>, row: Packed<'_>) -> bool {
        let is_time = self.column.declared.kind.is_time();
        match (record.is_nothing(), row.is_nothing()) {
            (true, _) => is_time && record != Packed::ABSENT && !self.is_default(row),
            (false, true) => !is_time,
            (false, false) => self.is_status && !self.is_deleted(record),
        }
    }
}
