//! SQLite in WAL mode, so that a command can read while a server writes. One thread owns the connection.

use std::sync::mpsc;
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, TransactionBehavior, params_from_iter};
use tokio::sync::oneshot;

use crate::StoreError;
use crate::sql::{Outcome, Row, Statement, Value};

pub(crate) struct Sqlite {
    pub name: String,
    jobs: mpsc::Sender<(Vec<Statement>, oneshot::Sender<Outcome>)>,
}

impl Sqlite {
    pub fn open(path: &str, create: bool) -> Result<Self, StoreError> {
        // SQLite takes these two for a database that is gone when it is closed.
        if path.trim().is_empty() || path == ":memory:" || (!create && !std::path::Path::new(path).exists()) {
            return Err(StoreError::BadInput(format!("there is no store at {path:?}")));
        }
        let flags =
            OpenFlags::SQLITE_OPEN_READ_WRITE | if create { OpenFlags::SQLITE_OPEN_CREATE } else { OpenFlags::empty() };
        let opened = Connection::open_with_flags(path, flags)
            .and_then(|one| one.busy_timeout(Duration::from_secs(5)).map(|()| one));
        let mut connection =
            opened.map_err(|error| StoreError::Failed { store: path.into(), cause: error.to_string() })?;
        let (jobs, queue) = mpsc::channel::<(Vec<Statement>, oneshot::Sender<Outcome>)>();
        std::thread::spawn(move || {
            // Whoever gave up waiting will send the same again.
            for (statements, reply) in queue.into_iter().filter(|(_, reply)| !reply.is_closed()) {
                reply.send(transact(&mut connection, statements).map_err(|error| error.to_string())).ok();
            }
        });
        Ok(Self { name: path.into(), jobs })
    }

    pub async fn transact(&self, statements: Vec<Statement>) -> Outcome {
        // SQLite would go on writing to a file that has been deleted.
        if !std::path::Path::new(&self.name).exists() {
            return Err("its file is gone".into());
        }
        let (reply, replied) = oneshot::channel();
        self.jobs.send((statements, reply)).ok();
        replied.await.map_err(|_| "its thread has ended".to_owned())?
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
                found.push((0..columns).map(|column| row.get_ref(column).map(value)).collect::<Result<_, _>>()?);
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
