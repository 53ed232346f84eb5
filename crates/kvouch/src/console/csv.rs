//! CSV that a spreadsheet takes as text.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

use crate::display::printable;

pub fn header(out: impl Write, columns: &[&str]) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(columns)?;
    writer.flush()
}

/// One row for each object, with those of its JSON fields that `columns` names.
pub fn rows<T: Serialize>(out: impl Write, columns: &[&str], objects: impl Iterator<Item = T>) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    for object in objects {
        let object = serde_json::to_value(object)?;
        writer.write_record(columns.iter().map(|column| cell(&object[column]))).map_err(|error| {
            match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            }
        })?;
    }
    writer.flush()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => guarded(text),
        Value::Array(names) => guarded(&Vec::from_iter(names.iter().filter_map(Value::as_str)).join(" ")),
        Value::Object(_) => guarded(&value.to_string()),
        other => other.to_string(),
    }
}

fn is_formula(text: &str) -> bool {
    text.trim_start_matches(|c: char| c.is_whitespace() || c == '"').starts_with(['=', '+', '-', '@'])
}

/// A spreadsheet would run a name that begins like a formula. In many countries it splits a line at each semicolon,
/// whatever the quotes, so each part may begin a cell. A terminal would obey a control character.
fn guarded(text: &str) -> String {
    let guard = |part: &str| if is_formula(part) { format!("'{part}") } else { part.into() };
    Vec::from_iter(printable(text).split(';').map(guard)).join(";")
}

/// A cell without the guards that we have put in it.
pub fn unguarded(cell: &str) -> String {
    Vec::from_iter(cell.split(';').map(|part| part.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(part)))
        .join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_name_is_a_formula_or_a_control_character() {
        let names = ["a;=2+2;b", " -1", "a;\"@x", "orders-eu;b"];
        assert_eq!(names.map(guarded), ["a;'=2+2;b", "' -1", "a;'\"@x", "orders-eu;b"]);
        assert_eq!(names.map(|name| unguarded(&guarded(name))), names);
        assert_eq!(guarded("\x1b[2J\t=1\n"), "\\u{1b}[2J\\t=1\\n");
    }
}
