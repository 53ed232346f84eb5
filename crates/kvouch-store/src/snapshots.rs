//! The latest answers of each duty, for the instances that don't have it. Ages are by PostgreSQL's clock alone,
//! so that no instance's clock can make old figures look fresh.

use std::collections::HashMap;
use std::time::Duration;

use crate::sql::{Statement, Value};
use crate::{Duty, Epoch, Store, StoreError};

pub(crate) const NOW_MILLIS: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

/// When each snapshot was taken, which tells a new one from one that was fetched already.
pub struct SnapshotTimes(HashMap<(i64, i64), i64>);

impl SnapshotTimes {
    pub fn of(&self, duty: &Duty, part: i64) -> Option<i64> {
        self.0.get(&(duty.id(), part)).copied()
    }
}

impl Store {
    /// Publishing takes no lock that a claim would wait for, since a large snapshot is long on its way.
    pub async fn publish(&self, epoch: Epoch, part: i64, age: Duration, state: Vec<u8>) -> Result<(), StoreError> {
        let sql = format!(
            "INSERT INTO kvouch_snapshot VALUES ($1, $2, $3, {NOW_MILLIS} - $4, $5) ON CONFLICT (duty, part) DO UPDATE \
             SET epoch = excluded.epoch, taken_millis = excluded.taken_millis, state = excluded.state \
             WHERE kvouch_snapshot.epoch <= excluded.epoch"
        );
        let numbers = [epoch.duty, part, epoch.number, age.as_millis() as i64].map(Value::Int);
        let row: Vec<Value> = numbers.into_iter().chain([Value::Bytes(state)]).collect();
        self.transact(vec![epoch.check(), Statement::once(sql, row)]).await.map(drop)
    }

    pub async fn snapshot_times(&self) -> Result<SnapshotTimes, StoreError> {
        let all = Statement::once("SELECT duty, part, taken_millis FROM kvouch_snapshot", []);
        let rows = self.select(all, |row| Some(((row[0].int()?, row[1].int()?), row[2].int()?))).await?;
        Ok(SnapshotTimes(rows.into_iter().collect()))
    }

    /// Returns a snapshot's age and its bytes.
    pub async fn snapshot(&self, duty: &Duty, part: i64) -> Result<Option<(Duration, Vec<u8>)>, StoreError> {
        let sql =
            format!("SELECT {NOW_MILLIS} - taken_millis, state FROM kvouch_snapshot WHERE duty = $1 AND part = $2");
        let found = self.select(Statement::once(sql, [Value::Int(duty.id()), Value::Int(part)]), |row| {
            // A time in the future means that the clock was set back, so the snapshot counts as that much out of date.
            Some((Duration::from_millis(row[0].int()?.unsigned_abs()), row[1].take_bytes()?))
        });
        Ok(found.await?.pop())
    }
}
