//! CSV that a spreadsheet takes as text.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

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

/// A spreadsheet would run a name that begins like a formula.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text)
            if text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']) =>
        {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
