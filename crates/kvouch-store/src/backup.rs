//! Copies a whole store, as of one moment, into an empty one of either kind.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use kvouch_net::postgres::is_path;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::mpsc;
use tokio_postgres::IsolationLevel;

use crate::postgres::{self, Postgres};
use crate::sql::{Failure, Row, Statement, Value};
use crate::store::Backend;
use crate::{Store, StoreError, migrations, sqlite};

const CHUNK_ROWS: usize = 2000;
const CHUNK_BYTES: usize = 8 << 20;

type Table = &'static str;
/// None says that the source is through. Without it, the copy is given up.
type Chunk = Option<(Table, Vec<Row>)>;

impl Store {
    /// Returns the name of the copy, and the number of rows. All are copied, or none.
    pub async fn copy_to(&self, location: &str) -> Result<(String, u64), StoreError> {
        if is_path(location) {
            return self.copy_to_file(location).await;
        }
        let target = Self::connect(location, true)?;
        Ok((target.name().into(), self.fill(&target).await?))
    }

    /// The source stays in use, so the copy is marked as one that will be out of date when it is restored.
    pub async fn back_up_to(&self, file: &str) -> Result<(String, u64), StoreError> {
        let (copied, backup) = (self.copy_to(file).await?, Self::connect(file, false)?);
        backup.lapse_promises().await?;
        backup.close().await.map(|()| copied)
    }

    async fn copy_to_file(&self, location: &str) -> Result<(String, u64), StoreError> {
        let path = Path::new(location.strip_prefix("sqlite:").unwrap_or(location));
        let refused = |why: &dyn std::fmt::Display| StoreError::BadInput(format!("cannot make {location}: {why}"));
        if path.exists() {
            return Err(refused(&"it is there already, and is never written over"));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let folder = tempfile::Builder::new().prefix(".kvouch").tempdir_in(folder).map_err(|error| refused(&error))?;
        let draft = folder.path().join("copy");
        let mut private = File::options();
        private.write(true).create_new(true).mode(0o600).open(&draft).map_err(|error| refused(&error))?;
        let target = Self::connect(&draft.to_string_lossy(), true)?;
        let rows = self.fill(&target).await?;
        target.close().await?;
        std::fs::rename(&draft, path).map(|()| (location.into(), rows)).map_err(|error| target.failure(&error))
    }

    async fn fill(&self, target: &Self) -> Result<u64, StoreError> {
        let (version, found) = (self.checked_version().await?, target.checked_version().await?);
        let refused = |why: &str| Err(StoreError::BadInput(format!("{} {why}; nothing was copied", target.name())));
        for table in migrations::tables(found) {
            if !target.transact(vec![Statement::once(format!("SELECT 1 FROM {table} LIMIT 1"), [])]).await?.is_empty() {
                return refused("already holds a store with data");
            }
        }
        if found > version {
            return refused("has the tables of a later release than the source: use an empty database");
        }
        target.migrate_to(version).await?;
        let ((sender, chunks), tables) = (mpsc::channel(2), migrations::tables(version));
        let (read, written) = tokio::join!(self.read_all(tables, sender), target.write_all(chunks));
        let rows = written.map_err(|error| target.failure(&*error))?;
        read.map_err(|error| self.failure(&*error))?;
        target.migrate_to(migrations::LATEST).await.map(|()| rows)
    }

    async fn read_all(&self, tables: Vec<Table>, sender: mpsc::Sender<Chunk>) -> Result<(), Failure> {
        match &*self.backend {
            Backend::Postgres(source) => read_postgres(source, &tables, sender).await,
            Backend::Sqlite(source) => {
                let path = source.name.clone();
                tokio::task::spawn_blocking(move || read_sqlite(&path, &tables, &sender)).await?
            }
        }
    }

    async fn write_all(&self, mut chunks: mpsc::Receiver<Chunk>) -> Result<u64, Failure> {
        if let Backend::Postgres(target) = &*self.backend {
            return write_postgres(target, chunks).await;
        }
        let mut count = 0;
        while let Some((table, rows)) = chunks.recv().await.flatten() {
            count += rows.len() as u64;
            self.transact(vec![Statement::each(insert(table, "", &rows), rows)]).await?;
        }
        Ok(count)
    }
}

fn insert(table: Table, how: &str, rows: &[Row]) -> String {
    let places: Vec<_> = (1..=rows.first().map_or(0, Vec::len)).map(|number| format!("${number}")).collect();
    format!("INSERT INTO {table} {how} VALUES ({})", places.join(", "))
}

#[derive(Default)]
struct Gathered {
    rows: Vec<Row>,
    bytes: usize,
}

impl Gathered {
    /// Returns a chunk once there is one. No row says that the table has ended.
    fn add(&mut self, row: Option<Row>) -> Option<Vec<Row>> {
        let has_ended = row.is_none();
        self.bytes += row.iter().flatten().map(Value::size).sum::<usize>();
        self.rows.extend(row);
        let is_due = has_ended || self.rows.len() >= CHUNK_ROWS || self.bytes >= CHUNK_BYTES;
        (is_due && !self.rows.is_empty()).then(|| std::mem::take(self).rows)
    }
}

fn read_sqlite(path: &str, tables: &[Table], sender: &mpsc::Sender<Chunk>) -> Result<(), Failure> {
    let mut connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let (transaction, mut gathered) = (connection.transaction()?, Gathered::default());
    let value = |stored: ValueRef<'_>| match stored {
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
        other => sqlite::value(other),
    };
    for table in tables {
        let mut all = transaction.prepare(&format!("SELECT * FROM {table}"))?;
        let columns = all.column_count();
        let rows = all.query_map([], |row| (0..columns).map(|column| row.get_ref(column).map(value)).collect())?;
        for row in rows.map(Some).chain([None]) {
            if let Some(rows) = gathered.add(row.transpose()?) {
                sender.blocking_send(Some((table, rows)))?;
            }
        }
    }
    Ok(sender.blocking_send(None)?)
}

async fn read_postgres(source: &Postgres, tables: &[Table], sender: mpsc::Sender<Chunk>) -> Result<(), Failure> {
    let (mut client, mut gathered) = (source.endpoint.connect().await?, Gathered::default());
    let transaction = client.build_transaction().isolation_level(IsolationLevel::RepeatableRead).start().await?;
    for table in tables {
        let mut rows = std::pin::pin!(transaction.query_raw(&format!("SELECT * FROM {table}"), [0; 0]).await?);
        let mut has_more = true;
        while has_more {
            let row = rows.try_next().await?.as_ref().map(postgres::values).transpose()?;
            has_more = row.is_some();
            if let Some(rows) = gathered.add(row) {
                sender.send(Some((table, rows))).await?;
            }
        }
    }
    Ok(sender.send(None).await?)
}

async fn write_postgres(target: &Postgres, mut chunks: mpsc::Receiver<Chunk>) -> Result<u64, Failure> {
    let (mut client, mut count) = (target.endpoint.connect().await?, 0);
    let transaction = client.transaction().await?;
    loop {
        let (table, rows) = match chunks.recv().await {
            Some(Some(chunk)) => chunk,
            Some(None) => break,
            None => return Ok(0),
        };
        let insert = transaction.prepare(&insert(table, "OVERRIDING SYSTEM VALUE", &rows)).await?;
        try_join_all(rows.iter().map(|row| transaction.execute_raw(&insert, row))).await?;
        count += rows.len() as u64;
    }
    let counters = "SELECT table_name::text, column_name::text FROM information_schema.columns \
                    WHERE is_identity = 'YES' AND table_schema = current_schema() AND starts_with(table_name, 'kvouch_')";
    for counter in transaction.query(counters, &[]).await? {
        let (table, column): (&str, &str) = (counter.try_get(0)?, counter.try_get(1)?);
        let advance =
            format!("SELECT setval(pg_get_serial_sequence('{table}', '{column}'), MAX({column})) FROM {table}");
        transaction.batch_execute(&advance).await?;
    }
    transaction.commit().await?;
    Ok(count)
}
