//! The parts into which a server's work falls, and the right to store the results of each.

use std::fmt;
use std::time::SystemTime;

use kvouch_core::Text;
use xxhash_rust::xxh3::xxh3_64;

use crate::sql::{Statement, Value};
use crate::{Store, StoreError};

/// What one instance holds at a time. The names are stored, and shown in metrics.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Duty {
    /// A cluster's lag and replicas, and its recovery runs.
    Sweep(Text),
    /// An audit and a mirror have a cluster and a topic: for a mirror, its target's.
    Audit(Text, Text),
    Mirror(Text, Text),
    /// The checks of one topic against its tables.
    Reconcile(Text, Text),
    /// The removal of old history and notifications.
    Tidy,
}

/// The right to write a duty's results. A later claim takes it away.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Epoch {
    pub(crate) duty: i64,
    pub(crate) number: i64,
}

impl Duty {
    /// Its kind, cluster and topic, each empty where it has none.
    pub fn names(&self) -> [&str; 3] {
        match self {
            Self::Sweep(cluster) => ["sweep", cluster, ""],
            Self::Audit(cluster, topic) => ["audit", cluster, topic],
            Self::Mirror(cluster, topic) => ["mirror", cluster, topic],
            Self::Reconcile(cluster, topic) => ["reconcile", cluster, topic],
            Self::Tidy => ["deliver", "", ""],
        }
    }

    /// The cluster and topic that it reads, if it is a scan.
    pub fn scanned(&self) -> Option<(&Text, &Text)> {
        match self {
            Self::Audit(cluster, topic) | Self::Mirror(cluster, topic) | Self::Reconcile(cluster, topic) => {
                Some((cluster, topic))
            }
            Self::Sweep(_) | Self::Tidy => None,
        }
    }

    pub(crate) fn id(&self) -> i64 {
        xxh3_64(self.names().join("\0").as_bytes()) as i64
    }

    pub(crate) fn claim(&self) -> Vec<Statement> {
        let swept = matches!(self, Self::Sweep(_)).then(|| vec![Value::name(self.names()[1])]);
        // Epochs follow the clock, so that a claim is the latest also in a store that was restored from a backup.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let claim = "INSERT INTO kvouch_duty VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET epoch = \
                     CASE WHEN excluded.epoch > kvouch_duty.epoch THEN excluded.epoch ELSE kvouch_duty.epoch + 1 END \
                     RETURNING id, epoch";
        vec![
            Statement::each("INSERT INTO kvouch_cluster VALUES ($1) ON CONFLICT DO NOTHING", swept),
            Statement::once(claim, [Value::Int(self.id()), Value::Int(now)]),
        ]
    }
}

impl fmt::Display for Duty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.names().join(" ").trim_end())
    }
}

impl Epoch {
    pub(crate) fn of(row: &[Value]) -> Option<Self> {
        Some(Self { duty: row.first()?.int()?, number: row.get(1)?.int()? })
    }

    fn guard(self, sql: &str) -> Statement {
        Statement { is_guard: true, ..Statement::once(sql, [Value::Int(self.duty), Value::Int(self.number)]) }
    }

    /// The fence is a write, since that also makes a claim wait until the transaction is done. An older epoch in the
    /// store is that of a restored backup, and fences nobody.
    pub(crate) fn fence(self) -> Statement {
        self.guard(
            "INSERT INTO kvouch_duty VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET epoch = excluded.epoch \
             WHERE kvouch_duty.epoch <= excluded.epoch RETURNING epoch",
        )
    }

    pub(crate) fn check(self) -> Statement {
        self.guard("SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM kvouch_duty WHERE id = $1 AND epoch > $2)")
    }
}

impl Store {
    /// Takes the right to write this duty's results from whoever had it.
    pub async fn claim(&self, duty: &Duty) -> Result<Epoch, StoreError> {
        self.transact(duty.claim()).await?.first().and_then(|row| Epoch::of(row)).ok_or(StoreError::Fenced)
    }

    /// Fails if there has been a later claim.
    pub async fn confirm(&self, epoch: Epoch) -> Result<(), StoreError> {
        self.transact(vec![epoch.check()]).await.map(drop)
    }
}
