//! How far a database's log of changes has got, and whether a connector has read it that far.

use std::time::Duration;

use super::Table;
use crate::database::Kind;
use crate::{Query, Single, SourceError};

const TIMEOUT: Duration = Duration::from_secs(30);
const POSTGRES: &str = "SELECT ceil(extract(epoch FROM clock_timestamp()) * 1000)::int8 || ' '
    || CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END";
const MYSQL: &str = "SELECT CAST(CEIL(UNIX_TIMESTAMP(NOW(6)) * 1000) AS CHAR)";
/// A slot is not active while its connector takes a snapshot.
const SLOTS: &str =
    "SELECT bool_and(active AND confirmed_flush_lsn >= CAST(:lsn AS pg_lsn))::int FROM pg_replication_slots
    WHERE database = current_database() AND slot_name = coalesce(CAST(:slot AS text), slot_name)";

#[derive(Debug, Clone, Default)]
pub struct DatabasePosition {
    /// By the database's own clock. None for SQLite.
    pub millis: Option<i64>,
    lsn: Option<String>,
}

impl Table {
    pub async fn position(&self) -> Result<DatabasePosition, SourceError> {
        let sql = match self.database.kind() {
            Ok(Kind::Postgres(_)) => POSTGRES,
            Ok(Kind::Mysql(_)) => MYSQL,
            _ => return Ok(DatabasePosition::default()),
        };
        let answer = self.ask(sql, Vec::new()).await?.unwrap_or_default();
        let mut parts = answer.split(' ');
        Ok(DatabasePosition {
            millis: parts.next().and_then(|millis| millis.parse().ok()),
            lsn: parts.next().map(String::from),
        })
    }

    /// Whether a replication slot of PostgreSQL, or without a name each of the database's, has confirmed all up to there.
    pub async fn has_slot_passed(&self, slot: Option<&str>, position: &DatabasePosition) -> Result<bool, SourceError> {
        let Some(lsn) = position.lsn.clone() else { return Ok(false) };
        Ok(self.ask(SLOTS, vec![("lsn", Some(lsn)), ("slot", slot.map(String::from))]).await?.as_deref() == Some("1"))
    }

    async fn ask(&self, sql: &str, parameters: crate::Parameters) -> Result<Option<String>, SourceError> {
        let query =
            Query { name: self.name.clone(), database: self.database.clone(), sql: sql.into(), timeout: TIMEOUT };
        Ok(query.read(&parameters, Single::default()).await?.first)
    }
}
