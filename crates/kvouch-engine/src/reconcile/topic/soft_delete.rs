//! Reads the column that marks a row as deleted.

use kvouch_sources::table::TableColumn;
use kvouch_sources::value::Packed;

use super::delete_signs::DeleteSign;
use super::origin::plain_name;

/// Such a value marks a row that is not deleted, and so does `true` in a column that is named so.
const LIVE_WORDS: [&str; 5] = ["active", "enabled", "live", "alive", "valid"];
/// What programs print for a null.
const NULL_WORDS: [&str; 4] = ["none", "null", "nil", "undefined"];
/// In a column of text whose name has one of these, any other word marks the row.
const DELETE_STEMS: [&str; 3] = ["del", "remov", "archiv"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    Live,
    Deleted,
    /// Such as the status `cancelled`.
    Unclear,
}

#[derive(Debug, Clone)]
pub struct SoftDelete {
    /// Among the mapping's columns.
    pub index: usize,
    column: TableColumn,
    /// The values that the user has said to mean a delete.
    given: Vec<String>,
    /// Packed. A column that can't be NULL has one for the rows that are not deleted.
    default: Option<Vec<u8>>,
    marks_live_rows: bool,
    /// Whether it is a column of text such as `status`, in which only some words mean a delete.
    is_status: bool,
}

/// The column and the values of a setting such as `status=cancelled,void`.
pub(super) fn column_and_values(setting: &str) -> (&str, Vec<String>) {
    let (column, values) = setting.split_once('=').unwrap_or((setting, ""));
    (column, values.split(',').map(str::trim).filter(|value| !value.is_empty()).map(String::from).collect())
}

impl SoftDelete {
    pub(super) fn new(index: usize, column: &TableColumn, given: Vec<String>) -> Self {
        let name = plain_name(&column.name);
        let is_named_as_mark = DELETE_STEMS.iter().any(|stem| name.contains(stem)) && !name.contains("deliver");
        Self {
            index,
            default: column.constant_default(),
            marks_live_rows: LIVE_WORDS.contains(&name.trim_start_matches("is")),
            is_status: !given.is_empty() || (column.declared.kind.is_text() && !is_named_as_mark),
            column: column.clone(),
            given,
        }
    }

    fn is_default(&self, value: Packed<'_>) -> bool {
        self.default.as_deref().and_then(|mut packed| Packed::take(&mut packed)) == Some(value)
    }

    fn is_given(&self, value: Packed<'_>) -> bool {
        let declared = &self.column.declared;
        let text = declared.text(value).unwrap_or("null".into());
        self.given.iter().any(|one| one.eq_ignore_ascii_case(&text) || one.as_bytes() == value.bytes)
    }

    pub(super) fn mark(&self, value: Packed<'_>) -> Mark {
        let (declared, text) = (&self.column.declared, str::from_utf8(value.bytes).unwrap_or_default());
        let deleted_if = |is_deleted| if is_deleted { Mark::Deleted } else { Mark::Live };
        match declared.is_set(value) {
            _ if !self.given.is_empty() => deleted_if(value != Packed::ABSENT && self.is_given(value)),
            _ if self.marks_live_rows && value.is_nothing() => Mark::Unclear,
            is_set if self.marks_live_rows => deleted_if(!is_set),
            false => Mark::Live,
            true if LIVE_WORDS.iter().chain(&NULL_WORDS).any(|word| word.eq_ignore_ascii_case(text)) => Mark::Live,
            true if !self.is_status => deleted_if(!(declared.kind.is_time() && self.is_default(value))),
            true if [DeleteSign::Flag, DeleteSign::EventType].iter().any(|sign| sign.is_in(text)) => Mark::Deleted,
            true if self.is_default(value) => Mark::Live,
            true => Mark::Unclear,
        }
    }

    /// Whether two values that agree on the delete must be equal too. A consumer may turn a flag into a time, but a
    /// query for the live rows misses one that has 1970 for null, or null for false.
    pub(super) fn compares(&self, record: Packed<'_>, row: Packed<'_>) -> bool {
        let is_time = self.column.declared.kind.is_time();
        match (record.is_nothing(), row.is_nothing()) {
            (true, _) => is_time && record != Packed::ABSENT && !self.is_default(row),
            (false, true) => !is_time,
            (false, false) => self.is_status && self.mark(record) != Mark::Deleted,
        }
    }
}
