//! SQLite in WAL mode, so that reads go on during a write. Writes take turns on one connection.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, params_from_iter};
use tokio::task::spawn_blocking;

use crate::error::StoreError;
use crate::sql::{Failure, Outcome, Row, Statement, Value};

const LOCK_WAIT: Duration = Duration::from_secs(5);
const MOST_IDLE_READERS: usize = 2;
const PRIVATE: u32 = 0o600;

pub(crate) struct Sqlite {
    pub name: String,
    inode: Option<u64>,
    writer: Arc<tokio::sync::Mutex<Connection>>,
    idle_readers: Arc<parking_lot::Mutex<Vec<Connection>>>,
}

fn connect(path: &str, create: bool) -> rusqlite::Result<Connection> {
    let create = if create { OpenFlags::SQLITE_OPEN_CREATE } else { OpenFlags::empty() };
    // Rust lets only one thread use a connection, and SQLite's own lock would cost a tenth of a large read.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX | create;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(LOCK_WAIT).map(|()| connection)
}

/// A file that only its group may read was set so on purpose, and stays so. Only its owner can change another.
fn hide_from_others(path: &str) {
    if fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o007 != 0) {
        fs::set_permissions(path, Permissions::from_mode(PRIVATE)).ok();
    }
}

fn inode(path: &str) -> Option<u64> {
    fs::metadata(path).ok().map(|file| file.ino())
}

impl Sqlite {
    pub fn open(path: &str, create: bool) -> Result<Self, StoreError> {
        // SQLite takes these two for a database that is gone when it is closed.
        if path.trim().is_empty() || path == ":memory:" || (!create && !std::path::Path::new(path).exists()) {
            return Err(StoreError::BadInput(format!("there is no store at {path:?}")));
        }
        let failed = |error: rusqlite::Error| StoreError::Failed { store: path.into(), cause: error.to_string() };
        if create {
            // SQLite gives its log the mode of this file. If the file can't be made, SQLite says why.
            File::options().write(true).create_new(true).mode(PRIVATE).open(path).ok();
        }
        let writer = connect(path, create).map_err(failed)?;
        // A file that is no database fails each request, as any broken store does. It may be another's, so it keeps its mode.
        let unreadable = writer.query_row("PRAGMA schema_version", [], |_| Ok(())).err();
        if unreadable.and_then(|error| error.sqlite_error_code()) != Some(ErrorCode::NotADatabase) {
            ["", "-wal", "-shm"].iter().for_each(|suffix| hide_from_others(&format!("{path}{suffix}")));
        }
        Ok(Self {
            name: path.into(),
            inode: inode(path),
            writer: Arc::new(writer.into()),
            idle_readers: Arc::default(),
        })
    }

    pub async fn transact(&self, statements: Vec<Statement>) -> Outcome {
        // SQLite would go on writing to a file that has been deleted, also once another has its name.
        if inode(&self.name) != self.inode {
            return Err("its file is gone or replaced, and only a restart opens another".into());
        }
        let working = if statements.iter().all(Statement::only_reads) {
            let (path, idle) = (self.name.clone(), self.idle_readers.clone());
            spawn_blocking(move || {
                let found = idle.lock().pop();
                let mut reader = found.map_or_else(|| connect(&path, false), Ok)?;
                let rows = transact(&mut reader, statements);
                let mut idle = idle.lock();
                idle.push(reader);
                idle.truncate(MOST_IDLE_READERS);
                rows
            })
        } else {
            let mut writer = self.writer.clone().lock_owned().await;
            spawn_blocking(move || transact(&mut writer, statements))
        };
        Ok(working.await??)
    }

    /// Moves the write-ahead log into the file, so that a copy of the file alone is whole.
    pub async fn merge_log(&self) -> Result<(), Failure> {
        let writer = self.writer.clone().lock_owned().await;
        let merging = spawn_blocking(move || writer.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)));
        let is_busy = merging.await??;
        if is_busy { Err("another process is reading its write-ahead log".into()) } else { Ok(()) }
    }
}

fn transact(connection: &mut Connection, statements: Vec<Statement>) -> rusqlite::Result<Option<Vec<Row>>> {
    let writes = !statements.iter().all(Statement::only_reads);
    // The mode is set only now, so that a store which we refuse stays as it was.
    if writes {
        connection.pragma_update(None, "journal_mode", "WAL")?;
    }
    let transaction = connection.transaction_with_behavior(if writes {
        TransactionBehavior::Immediate
    } else {
        TransactionBehavior::Deferred
    })?;
    let mut found = Vec::new();
    for statement in statements {
        let mut prepared = transaction.prepare_cached(&statement.sql.replace('$', "?"))?;
        let columns = prepared.column_count();
        found.clear();
        let before = transaction.total_changes();
        for run in statement.runs {
            let mut rows = prepared.query(params_from_iter(run.iter().map(parameter)))?;
            while let Some(row) = rows.next()? {
                found.push((0..columns).map(|column| value(row.get_ref_unwrap(column))).collect());
            }
        }
        found.extend(statement.is_counted.then(|| vec![Value::Int((transaction.total_changes() - before) as i64)]));
        if statement.is_guard && found.is_empty() {
            return Ok(None);
        }
    }
    transaction.commit()?;
    Ok(Some(found))
}

pub(crate) fn value(stored: ValueRef<'_>) -> Value {
    match stored {
        ValueRef::Null | ValueRef::Real(_) => Value::Null,
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
    }
}

fn parameter(value: &Value) -> ValueRef<'_> {
    match value {
        Value::Null => ValueRef::Null,
        Value::Int(number) => ValueRef::Integer(*number),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    }
}
