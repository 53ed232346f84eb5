//! The tables, as a list of steps. A step that has been released never changes.

use crate::sql::{Statement, Value};
use crate::{Backend, Store, StoreError};

/// `SERIAL_KEY`, `BYTES`, `CLUSTERED` and `UNLOGGED` stand for what the two databases spell differently.
const MIGRATIONS: [&str; 6] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
    include_str!("migrations/5.sql"),
    include_str!("migrations/6.sql"),
];
/// Any number that no other program uses for an advisory lock.
const LOCK: i64 = 0x6b76_6f75_6368;

/// Those that a store of this version has, but for any whose rows need not last.
pub(crate) fn tables(version: usize) -> Vec<&'static str> {
    let definitions = MIGRATIONS.iter().take(version).flat_map(|script| script.split("CREATE TABLE ").skip(1));
    definitions.filter_map(|definition| definition.split_whitespace().next()).collect()
}

impl Store {
    /// 0 for a database without our tables.
    pub(crate) async fn checked_version(&self) -> Result<usize, StoreError> {
        let exists = match &*self.0 {
            Backend::Sqlite(_) => "SELECT 1 FROM sqlite_master WHERE name = 'kvouch_schema'",
            Backend::Postgres(_) => "SELECT 1 WHERE to_regclass('kvouch_schema') IS NOT NULL",
        };
        if self.transact(vec![Statement::once(exists, [])]).await?.is_empty() {
            return Ok(0);
        }
        let rows = self.transact(vec![Statement::once("SELECT MAX(version) FROM kvouch_schema", [])]).await?;
        let found = rows.first().and_then(|row| row[0].int()).unwrap_or(0);
        let known = usize::try_from(found).ok().filter(|found| *found <= MIGRATIONS.len());
        known.ok_or_else(|| StoreError::TooNew { store: self.name().into(), found, known: MIGRATIONS.len() })
    }

    pub(crate) async fn migrate(&self) -> Result<(), StoreError> {
        self.migrate_to(MIGRATIONS.len()).await
    }

    pub(crate) async fn migrate_to(&self, last: usize) -> Result<(), StoreError> {
        for (version, script) in (1..).zip(MIGRATIONS).take(last).skip(self.checked_version().await?) {
            let (spellings, lock) = match &*self.0 {
                Backend::Sqlite(_) => (["INTEGER PRIMARY KEY AUTOINCREMENT", "BLOB", "WITHOUT ROWID", ""], None),
                Backend::Postgres(_) => {
                    let lock = Statement::once("SELECT pg_advisory_xact_lock($1)", [Value::Int(LOCK)]);
                    (["BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "BYTEA", "", "UNLOGGED"], Some(lock))
                }
            };
            let script = ["SERIAL_KEY", "BYTES", "CLUSTERED", "UNLOGGED"]
                .iter()
                .zip(spellings)
                .fold(script.to_owned(), |script, (word, own)| script.replace(word, own));
            let claim = Statement::once(
                "INSERT INTO kvouch_schema VALUES ($1) ON CONFLICT DO NOTHING RETURNING version",
                [Value::Int(version)],
            );
            let mut statements = Vec::from_iter(lock);
            statements
                .push(Statement::once("CREATE TABLE IF NOT EXISTS kvouch_schema (version BIGINT PRIMARY KEY)", []));
            statements.push(Statement { is_guard: true, ..claim });
            statements.extend(
                script.split(';').map(str::trim).filter(|sql| !sql.is_empty()).map(|sql| Statement::once(sql, [])),
            );
            match self.transact(statements).await {
                // The guard stops us where another process has just made this step.
                Ok(_) | Err(StoreError::Deposed) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
