//! A handle on a store: opens it, and runs transactions on whichever database it is in.

use std::sync::Arc;

use kvouch_net::postgres::is_path;
use tokio::sync::{OnceCell, Semaphore};

use crate::error::StoreError;
use crate::migrations::{self, Dialect};
use crate::postgres::Postgres;
use crate::sql::{Row, Statement};
use crate::sqlite::Sqlite;

#[derive(Clone)]
pub struct Store {
    pub(crate) backend: Arc<Backend>,
    /// Set once the tables are known to be there.
    migrated: Arc<OnceCell<()>>,
    turns: Arc<Semaphore>,
}

pub(crate) enum Backend {
    Sqlite(Sqlite),
    Postgres(Box<Postgres>),
}

impl Store {
    /// Opens a SQLite path or a `postgres://` URL, creating and migrating it as needed.
    pub async fn open(location: &str) -> Result<Self, StoreError> {
        let store = Self::open_lazily(location)?;
        store.ready().await.map(|()| store)
    }

    /// As [`Self::open`], but the database need not answer yet: the first transaction that reaches it migrates it.
    pub fn open_lazily(location: &str) -> Result<Self, StoreError> {
        Ok(Self { migrated: Arc::default(), ..Self::connect(location, true)? })
    }

    /// Opens a store that must be there already, and changes nothing in it.
    pub async fn open_existing(location: &str) -> Result<Self, StoreError> {
        let store = Self::connect(location, false)?;
        match store.checked_version().await? {
            0 => Err(StoreError::BadInput(format!("{} holds no kvouch store", store.name()))),
            _ => Ok(store),
        }
    }

    /// A handle that migrates nothing by itself.
    pub(crate) fn connect(location: &str, create: bool) -> Result<Self, StoreError> {
        let backend = match location.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Backend::Postgres(Box::new(Postgres::new(location)?)),
            _ if !is_path(location) => {
                return Err(StoreError::BadInput(
                    "a store is a SQLite path, or a URL that starts with postgres://".into(),
                ));
            }
            _ => Backend::Sqlite(Sqlite::open(location.strip_prefix("sqlite:").unwrap_or(location), create)?),
        };
        let turns = Arc::new(Semaphore::new(Semaphore::MAX_PERMITS));
        Ok(Self { backend: Arc::new(backend), migrated: Arc::new(OnceCell::from(())), turns })
    }

    /// A handle whose clones run at most so many transactions at once, and so leave connections for other handles.
    pub fn limited_to(&self, transactions: usize) -> Self {
        Self { turns: Arc::new(Semaphore::new(transactions)), ..self.clone() }
    }

    /// Fails until the database has answered once, and has the tables of this release.
    pub async fn ready(&self) -> Result<(), StoreError> {
        self.migrated.get_or_try_init(|| self.migrate_to(migrations::LATEST)).await.copied()
    }

    /// Leaves a SQLite store whole in its one file.
    pub async fn close(&self) -> Result<(), StoreError> {
        let Backend::Sqlite(sqlite) = &*self.backend else { return Ok(()) };
        sqlite.merge_log().await.map_err(|error| self.failure(&*error))
    }

    /// For messages. It holds no password.
    pub fn name(&self) -> &str {
        match &*self.backend {
            Backend::Sqlite(sqlite) => &sqlite.name,
            Backend::Postgres(postgres) => &postgres.endpoint.name,
        }
    }

    pub fn failure(&self, error: &dyn std::error::Error) -> StoreError {
        self.failed(kvouch_net::with_causes(error))
    }

    pub(crate) fn failed(&self, cause: String) -> StoreError {
        StoreError::Failed { store: self.name().into(), cause }
    }

    /// Runs the statements in one transaction, and returns the rows of the last.
    pub(crate) async fn transact(&self, statements: Vec<Statement>) -> Result<Vec<Row>, StoreError> {
        let _turn = self.turns.acquire().await;
        self.ready().await?;
        self.execute(statements).await
    }

    async fn execute(&self, statements: Vec<Statement>) -> Result<Vec<Row>, StoreError> {
        let done = match &*self.backend {
            Backend::Sqlite(sqlite) => sqlite.transact(statements).await,
            Backend::Postgres(postgres) => postgres.transact(statements).await,
        };
        done.map_err(|error| self.failure(&*error))?.ok_or(StoreError::Fenced)
    }

    fn dialect(&self) -> Dialect {
        if matches!(*self.backend, Backend::Sqlite(_)) { Dialect::Sqlite } else { Dialect::Postgres }
    }

    /// 0 for a database without our tables.
    pub(crate) async fn checked_version(&self) -> Result<usize, StoreError> {
        if self.execute(vec![self.dialect().has_schema()]).await?.is_empty() {
            return Ok(0);
        }
        let rows = self.execute(vec![Statement::once("SELECT MAX(version) FROM kvouch_schema", [])]).await?;
        let found = rows.first().and_then(|row| row[0].int()).unwrap_or(0);
        let known = usize::try_from(found).ok().filter(|found| *found <= migrations::LATEST);
        known.ok_or_else(|| StoreError::TooNew { store: self.name().into(), found, known: migrations::LATEST })
    }

    pub(crate) async fn migrate_to(&self, last: usize) -> Result<(), StoreError> {
        for version in self.checked_version().await? + 1..=last {
            match self.execute(self.dialect().migration(version)).await {
                // The guard stops us where another process has just made this step.
                Ok(_) | Err(StoreError::Fenced) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
