//! Reads a result from a SQLite file.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, InterruptHandle, OpenFlags};

use crate::rows::{off_thread, value_of};
use crate::value::{Cell, CellKind, Column, Heading, Type};
use crate::{Parameters, QueryError, Rows};

/// Ends the query when whoever waits for it gives up.
struct InterruptOnDrop(InterruptHandle);

impl Drop for InterruptOnDrop {
    fn drop(&mut self) {
        self.0.interrupt();
    }
}

pub(crate) async fn read<R: Rows>(
    path: &Path,
    sql: String,
    parameters: Parameters,
    mut rows: R,
) -> Result<R, QueryError> {
    with_connection(path, move |connection| read_blocking(connection, &sql, &parameters, &mut rows).map(|()| rows))
        .await
}

/// The connection can't write, and `work` runs where it holds up no task.
pub(crate) async fn with_connection<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Connection) -> Result<T, QueryError> + Send + 'static,
) -> Result<T, QueryError> {
    if !path.is_file() {
        return Err(QueryError::NoFile(path.into()));
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    // Otherwise a misspelt column in double quotes is taken for a text, and a check passes.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    let _interrupt = InterruptOnDrop(connection.get_interrupt_handle());
    off_thread(move || work(&connection)).await
}

impl From<rusqlite::Error> for QueryError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(match error {
            // The whole message would repeat the query.
            rusqlite::Error::SqlInputError { msg, .. } => msg,
            error => error.to_string(),
        })
    }
}

/// SQLite enforces no type, so numbers are known by their cells, and only these two by their column.
fn declared(name: Option<&str>) -> Type {
    match name.unwrap_or_default().to_uppercase() {
        name if name.contains("BOOL") => Type::Boolean,
        name if ["CHAR", "CLOB", "TEXT"].iter().any(|word| name.contains(word)) => Type::SqliteText,
        _ => Type::Undeclared,
    }
}

fn read_blocking(
    connection: &Connection,
    sql: &str,
    parameters: &Parameters,
    rows: &mut impl Rows,
) -> Result<(), QueryError> {
    let mut statement = connection.prepare(sql)?;
    if !statement.readonly() || statement.column_count() == 0 {
        return Err(QueryError::NotAQuery);
    }
    for index in 1..=statement.parameter_count() {
        let value = value_of(parameters, statement.parameter_name(index).unwrap_or("?").trim_start_matches(':'))?;
        statement.raw_bind_parameter(index, value)?;
    }
    let column = |one: rusqlite::Column<'_>| Column { name: one.name().into(), declared: declared(one.decl_type()) };
    let heading = Heading { columns: statement.columns().map(column).collect(), ..Heading::default() };
    rows.begin(&heading)?;
    let (mut result, mut text, mut ends) = (statement.raw_query(), Vec::new(), Vec::new());
    while let Some(row) = result.next()? {
        text.clear();
        ends.clear();
        for index in 0..heading.columns.len() {
            let start = text.len();
            let (kind, _) = match row.get_ref(index)? {
                ValueRef::Null => (CellKind::Null, Ok(())),
                ValueRef::Integer(number) => (CellKind::Number, write!(text, "{number}")),
                ValueRef::Real(number) => (CellKind::Number, write!(text, "{number}")),
                ValueRef::Text(bytes) => (CellKind::Value, text.write_all(bytes)),
                // Bytes are written as PostgreSQL writes them, so that the two compare.
                ValueRef::Blob(bytes) => (
                    CellKind::Value,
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
