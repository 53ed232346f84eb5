//! Reads a result from a SQLite file.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use kvouch_core::recovery::reconcile::{Cell, CellKind};
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, InterruptHandle, OpenFlags};

use super::{Parameters, Rows, value_of};

/// Ends the query when whoever waits for it gives up.
struct Leash(InterruptHandle);

impl Drop for Leash {
    fn drop(&mut self) {
        self.0.interrupt();
    }
}

pub(super) async fn query<R: Rows>(path: &Path, sql: String, parameters: Parameters, mut rows: R) -> Result<R, String> {
    if !path.is_file() {
        return Err(format!("there is no database at {}", path.display()));
    }
    let opened = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX);
    let connection = opened.map_err(|error| error.to_string())?;
    let _leash = Leash(connection.get_interrupt_handle());
    let reading = tokio::task::spawn_blocking(move || read(&connection, &sql, &parameters, &mut rows).map(|()| rows));
    reading.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

fn explain(error: rusqlite::Error) -> String {
    match error {
        // The whole of it would repeat the query.
        rusqlite::Error::SqlInputError { msg, .. } => msg,
        error => error.to_string(),
    }
}

fn read(connection: &Connection, sql: &str, parameters: &Parameters, rows: &mut impl Rows) -> Result<(), String> {
    connection.busy_timeout(Duration::from_secs(5)).map_err(explain)?;
    // Otherwise a misspelt column in double quotes is taken for a text, and a check passes.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false).map_err(explain)?;
    let mut statement = connection.prepare(sql).map_err(explain)?;
    if !statement.readonly() || statement.column_count() == 0 {
        return Err("it is not a query that only reads".into());
    }
    for index in 1..=statement.parameter_count() {
        let value = value_of(parameters, statement.parameter_name(index).unwrap_or("?").trim_start_matches(':'))?;
        statement.raw_bind_parameter(index, value).map_err(explain)?;
    }
    let columns: Vec<String> = statement.column_names().map(String::from).collect();
    rows.begin(&columns)?;
    let (mut result, mut text, mut ends) = (statement.raw_query(), Vec::new(), Vec::new());
    while let Some(row) = result.next().map_err(explain)? {
        text.clear();
        ends.clear();
        for index in 0..columns.len() {
            let start = text.len();
            let (kind, _) = match row.get_ref(index).map_err(explain)? {
                ValueRef::Null => (CellKind::Null, Ok(())),
                ValueRef::Integer(number) => (CellKind::Number, write!(text, "{number}")),
                ValueRef::Real(number) => (CellKind::Number, write!(text, "{number}")),
                ValueRef::Text(bytes) => (CellKind::Loose, text.write_all(bytes)),
                // As PostgreSQL writes them.
                ValueRef::Blob(bytes) => (
                    CellKind::Text,
                    text.write_all(b"\\x").and(bytes.iter().try_for_each(|byte| write!(text, "{byte:02x}"))),
                ),
            };
            ends.push((kind, start..text.len()));
        }
        rows.row(
            &ends.iter().map(|(kind, range)| Cell { kind: *kind, bytes: &text[range.clone()] }).collect::<Vec<_>>(),
        );
    }
    Ok(())
}
