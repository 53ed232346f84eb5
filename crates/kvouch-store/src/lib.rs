//! What a server keeps: checkpoints, history, the trail, the outbox and recovery runs, in SQLite or PostgreSQL.
//!
//! Both databases run the same statements, so a backend knows only how to execute them. Names are stored as bytes: a
//! group may be called anything, and PostgreSQL's text can't hold a NUL.

mod copy;
mod database;
mod decisions;
mod duty;
mod errands;
mod error;
mod locks;
mod logged;
mod migrations;
mod points;
mod postgres;
mod purge;
mod read;
mod replays;
mod rows;
mod runs;
mod snapshots;
mod sql;
mod sqlite;
mod write;

use std::sync::Arc;

pub use database::{Database, Parameters, Rows};
pub use decisions::{LogCursor, LogRow, Stray};
pub use duty::{Duty, Epoch};
pub use errands::{Reply, Token};
pub use error::StoreError;
pub use locks::{Locks, Survey};
pub use logged::{LogKey, Logged};
pub use purge::RunRows;
pub use replays::Driver;
pub use rows::{Batch, Checkpoint, Notification, Point, TrailEntry, TrailKind, TrailQuery};
pub use runs::{CohortRow, Phase, RunChange, RunKey, RunPart};
pub use snapshots::Stamps;

use self::sql::{Row, Statement};

#[derive(Clone)]
pub struct Store(Arc<Backend>);

enum Backend {
    Sqlite(sqlite::Sqlite),
    Postgres(Box<postgres::Postgres>),
}

/// A mistyped URL or a list of settings must not become a file's name, since it may hold a password.
fn is_path(location: &str) -> bool {
    let location = location.to_ascii_lowercase();
    !["://", "postgres:", "postgresql:", "password=", "dbname="].iter().any(|sign| location.contains(sign))
}

impl Store {
    /// Opens a SQLite path or a `postgres://` URL, creating and migrating it as needed.
    pub async fn open(location: &str) -> Result<Self, StoreError> {
        let store = Self::connect(location, true)?;
        store.migrate().await?;
        Ok(store)
    }

    /// Opens a store that must be there already, and changes nothing in it.
    pub async fn open_existing(location: &str) -> Result<Self, StoreError> {
        let store = Self::connect(location, false)?;
        match store.checked_version().await? {
            0 => Err(StoreError::BadInput(format!("{} holds no kvouch store", store.name()))),
            _ => Ok(store),
        }
    }

    fn connect(location: &str, create: bool) -> Result<Self, StoreError> {
        let backend = match location.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Backend::Postgres(Box::new(postgres::Postgres::new(location)?)),
            _ if !is_path(location) => {
                return Err(StoreError::BadInput(
                    "a store is a SQLite path, or a URL that starts with postgres://".into(),
                ));
            }
            _ => Backend::Sqlite(sqlite::Sqlite::open(location.strip_prefix("sqlite:").unwrap_or(location), create)?),
        };
        Ok(Self(Arc::new(backend)))
    }

    fn postgres(&self) -> Result<&postgres::Postgres, StoreError> {
        match &*self.0 {
            Backend::Postgres(postgres) => Ok(postgres),
            Backend::Sqlite(_) => Err(StoreError::BadInput("only a PostgreSQL store can be shared".into())),
        }
    }

    fn failure(&self, error: &dyn std::error::Error) -> StoreError {
        StoreError::Failed { store: self.name().into(), cause: postgres::with_cause(error) }
    }

    /// For messages. It holds no password.
    pub fn name(&self) -> &str {
        match &*self.0 {
            Backend::Sqlite(sqlite) => &sqlite.name,
            Backend::Postgres(postgres) => &postgres.name,
        }
    }

    /// Runs the statements in one transaction, and returns the rows of the last.
    async fn transact(&self, statements: Vec<Statement>) -> Result<Vec<Row>, StoreError> {
        let done = match &*self.0 {
            Backend::Sqlite(sqlite) => sqlite.transact(statements).await,
            Backend::Postgres(postgres) => postgres.transact(statements).await,
        };
        done.map_err(|cause| StoreError::Failed { store: self.name().into(), cause })?.ok_or(StoreError::Deposed)
    }
}
