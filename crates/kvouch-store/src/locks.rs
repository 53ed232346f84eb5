//! PostgreSQL's advisory locks, which pick the instance that may claim a duty. They end with their session.

use std::collections::HashSet;

use tokio_postgres::Client;

use crate::postgres::{self, SILENCE};
use crate::sql::{Row, Statement, Value};
use crate::store::Backend;
use crate::{Duty, Epoch, Store, StoreError};

/// Sets the key of a bid for a duty apart from the key of its lock.
const BID: i64 = 0x0b1d << 48;

pub struct Locks {
    client: Client,
    store: String,
    /// Locks belong to the database, whose schemas may each hold a store.
    salt: i64,
}

/// The locks, bids and epochs of all instances.
pub struct LockTable {
    salt: i64,
    locked: HashSet<i64>,
    epochs: HashSet<Epoch>,
    /// How many different configs the instances have declared.
    pub fingerprints: usize,
    /// How many instances have a session.
    pub instances: usize,
}

impl Store {
    /// A session of its own, which PostgreSQL ends once it falls silent.
    pub async fn locks(&self) -> Result<Locks, StoreError> {
        let Backend::Postgres(postgres) = &*self.backend else {
            return Err(StoreError::BadInput("only a PostgreSQL store can be shared".into()));
        };
        self.ready().await?;
        let client = postgres.endpoint.connect().await.map_err(|error| self.failure(&error))?;
        let settings = format!(
            "SET idle_session_timeout = '{SILENCE}'; SET idle_in_transaction_session_timeout = '{SILENCE}'; \
             SET lock_timeout = '1s'"
        );
        client.batch_execute(&settings).await.map_err(|error| self.failure(&error))?;
        let mut locks = Locks { client, store: self.name().into(), salt: 0 };
        let table = locks.ask(vec![Statement::once("SELECT 'kvouch_duty'::regclass::oid::bigint", [])]).await?;
        locks.salt = table.first().and_then(|row| row[0].int()).unwrap_or_default();
        Ok(locks)
    }
}

impl Locks {
    /// Returns false if another session has it.
    pub async fn try_take(&mut self, duty: &Duty) -> Result<bool, StoreError> {
        self.call("pg_try_advisory_lock", duty.id()).await
    }

    pub async fn release(&mut self, duty: &Duty) -> Result<bool, StoreError> {
        self.call("pg_advisory_unlock", duty.id()).await
    }

    /// Tells the holder of a duty that Kafka has assigned it to this instance. Several may bid at once.
    pub async fn bid(&mut self, duty: &Duty) -> Result<bool, StoreError> {
        self.call("pg_try_advisory_lock_shared", duty.id() ^ BID).await
    }

    pub async fn withdraw(&mut self, duty: &Duty) -> Result<bool, StoreError> {
        self.call("pg_advisory_unlock_shared", duty.id() ^ BID).await
    }

    /// Shows the other instances a fingerprint of our config, for as long as this session lasts.
    pub async fn declare(&mut self, before: Option<u32>, fingerprint: u32) -> Result<(), StoreError> {
        let call = |function: &str, fingerprint: u32| {
            let keys = [self.salt as i32, fingerprint as i32].map(|key| Value::Int(key.into()));
            Statement::once(format!("SELECT 1 WHERE {function}($1::bigint::int, $2::bigint::int)"), keys)
        };
        let withdrawn = before.map(|before| call("pg_advisory_unlock_shared", before));
        let calls = [call("pg_try_advisory_lock_shared", fingerprint)].into_iter().chain(withdrawn).collect();
        self.ask(calls).await.map(drop)
    }

    /// The claim is made in the session that holds the lock, so a process that wakes from a pause can't fence its successor.
    pub async fn claim(&mut self, duty: &Duty) -> Result<Epoch, StoreError> {
        self.ask(duty.claim()).await?.first().and_then(|row| Epoch::of(row)).ok_or(StoreError::Fenced)
    }

    pub async fn lock_table(&mut self) -> Result<LockTable, StoreError> {
        let held = "SELECT objsubid::bigint, classid::bigint << 32 | objid::bigint FROM pg_locks \
                    WHERE locktype = 'advisory' AND granted \
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        let held = self.ask(vec![Statement::once(held, [])]).await?;
        let with_keys = |keys| held.iter().filter(move |row| row[0].int() == Some(keys)).filter_map(|row| row[1].int());
        let epochs = self.ask(vec![Statement::once("SELECT id, epoch FROM kvouch_duty", [])]).await?;
        let declared: Vec<i64> = with_keys(2).filter(|key| (key >> 32) as i32 == self.salt as i32).collect();
        Ok(LockTable {
            salt: self.salt,
            locked: with_keys(1).collect(),
            instances: declared.len(),
            fingerprints: HashSet::<i64>::from_iter(declared).len(),
            epochs: epochs.iter().filter_map(|row| Epoch::of(row)).collect(),
        })
    }

    async fn call(&mut self, function: &str, key: i64) -> Result<bool, StoreError> {
        let call = Statement::once(format!("SELECT 1 WHERE {function}($1)"), [Value::Int(key ^ self.salt)]);
        Ok(!self.ask(vec![call]).await?.is_empty())
    }

    async fn ask(&mut self, statements: Vec<Statement>) -> Result<Vec<Row>, StoreError> {
        let rows = postgres::transact(&mut self.client, statements).await;
        rows.map(Option::unwrap_or_default)
            .map_err(|error| StoreError::Failed { store: self.store.clone(), cause: kvouch_net::with_causes(&error) })
    }
}

impl LockTable {
    pub fn has_bid(&self, duty: &Duty) -> bool {
        self.locked.contains(&(duty.id() ^ BID ^ self.salt))
    }

    pub fn is_held(&self, duty: &Duty) -> bool {
        self.locked.contains(&(duty.id() ^ self.salt))
    }

    pub fn is_current(&self, epoch: &Epoch) -> bool {
        !self.epochs.iter().any(|other| other.duty == epoch.duty && other.number > epoch.number)
    }
}
