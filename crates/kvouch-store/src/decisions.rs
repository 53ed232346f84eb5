//! The decision log. Until a purge rows are only added, and one that is there already is passed over.

use std::hash::Hasher;

use kvouch_core::recovery::{Decision, Entry, Outcome};
use kvouch_core::{Offset, Timestamp};
use xxhash_rust::xxh3::Xxh3Default;

use crate::sql::{Row, Statement, Value};
use crate::{RunKey, Store, StoreError};

const PAGE: usize = 20_000;
const COLUMNS: usize = 17;

/// A row, ready to be stored.
pub struct LogRow(Row);

/// Where a reading of the log has got to.
#[derive(Debug, Clone, Copy)]
pub struct LogCursor([i64; 3]);

impl LogCursor {
    pub const START: Self = Self([i64::MIN; 3]);
}

/// These are stored, so the way in which they are made must never change.
fn digest(values: &[&Value]) -> u64 {
    let mut hasher = Xxh3Default::new();
    for value in values {
        let (tag, number, bytes) = match value {
            Value::Null => (0, 0, &[][..]),
            Value::Int(number) => (1, *number, &[][..]),
            Value::Text(text) => (2, text.len() as i64, text.as_bytes()),
            Value::Bytes(bytes) => (2, bytes.len() as i64, &bytes[..]),
        };
        [&[tag][..], &number.to_le_bytes(), bytes].into_iter().for_each(|part| hasher.update(part));
    }
    hasher.finish()
}

impl LogRow {
    /// `record` is the cohort's record that it is about, and `logged_at` the place that it names where that is another.
    pub fn new(
        run: RunKey,
        record: Option<(i32, Offset)>,
        logged_at: Option<String>,
        decision: Decision,
        (now, arrival): (Timestamp, i64),
    ) -> Self {
        let Decision {
            outcome,
            consumer_group,
            owner,
            decided_at,
            event_id,
            reason,
            attempt,
            business_key_hash,
            event_type,
            schema_version,
            ..
        } = decision;
        let texts = [Some(outcome.name().into()), consumer_group, owner, event_id, reason, logged_at];
        let [outcome, group, owner, event_id, reason, logged_at] = texts.map(Value::from);
        let [decided_at, attempt] = [decided_at.map(Timestamp::millis), attempt].map(Value::from);
        let stray = || (-1, (digest(&[&event_id, &logged_at]) >> 1) as i64);
        let (partition, offset) = record.map_or_else(stray, |(partition, offset)| (partition, offset.to_wire()));
        // The first half tells one decision from another, and the second only what is said of it.
        let both =
            digest(&[&outcome, &decided_at, &attempt, &logged_at]) << 32 | digest(&[&group, &owner, &reason]) >> 32;
        let mut row = Vec::with_capacity(COLUMNS);
        row.extend([run.number, partition.into(), offset, both as i64].map(Value::Int));
        row.extend([outcome, group, owner, decided_at, Value::Int(now.millis()), event_id, reason, attempt]);
        row.extend([
            business_key_hash.into(),
            event_type.into(),
            schema_version.into(),
            logged_at,
            Value::Int(arrival),
        ]);
        Self(row)
    }

    pub fn assignment(run: RunKey, (partition, offset): (i32, Offset), owner: &str, now: Timestamp) -> Self {
        let (owner, at) = (Value::Text(owner.into()), Value::Int(now.millis()));
        let mut row =
            Vec::from([run.number, partition.into(), offset.to_wire(), digest(&[&owner, &at]) as i64].map(Value::Int));
        row.extend([Value::Null, Value::Null, owner, Value::Null, at]);
        row.resize(COLUMNS, Value::Null);
        Self(row)
    }
}

impl Store {
    /// Returns how many were new. It is `Deposed` unless the run is open.
    pub async fn add_to_log(&self, run: RunKey, rows: Vec<LogRow>) -> Result<u64, StoreError> {
        let sql = "UPDATE kvouch_run SET batches = batches + 1 WHERE number = $1 AND phase = 'open' RETURNING number";
        let fence = Statement::once(sql, [Value::Int(run.number)]);
        let sql = "INSERT INTO kvouch_decision VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17) ON CONFLICT DO NOTHING";
        let insert = Statement::each(sql, rows.into_iter().map(|row| row.0));
        let counted = self
            .transact(vec![Statement { is_guard: true, ..fence }, Statement { is_counted: true, ..insert }])
            .await?;
        Ok(counted.first().and_then(|row| row[0].int()).unwrap_or(0).unsigned_abs())
    }

    /// The next rows in the order of their records, and where those after them begin.
    pub async fn read_log(&self, run: RunKey, after: LogCursor) -> Result<(Vec<Entry>, Option<LogCursor>), StoreError> {
        let sql = format!(
            "SELECT kafka_partition, kafka_offset, digest, outcome, consumer_group, owner, decided_at_millis, received_at_millis, arrival \
             FROM kvouch_decision WHERE run = $1 AND (kafka_partition, kafka_offset, digest) > ($2, $3, $4) \
             ORDER BY kafka_partition, kafka_offset, digest LIMIT {PAGE}"
        );
        let values: Row = [run.number].into_iter().chain(after.0).map(Value::Int).collect();
        let read = |row: &mut Row| {
            let key @ [partition, offset, digest] = [row[0].int()?, row[1].int()?, row[2].int()?];
            let entry = Entry {
                record: i32::try_from(partition)
                    .ok()
                    .filter(|partition| *partition >= 0)
                    .zip(Offset::from_wire(offset)),
                occasion: digest >> 32,
                outcome: row[3].take_text().map_or(Some(None), |name| Outcome::from_name(&name).map(Some))?,
                group: row[4].take_text(),
                owner: row[5].take_text(),
                decided_at: row[6].int().map(Timestamp::from_millis),
                received_at: Timestamp::from_millis(row[7].int()?),
                arrival: row[8].int().unwrap_or(0),
            };
            Some((entry, key))
        };
        let rows = self.select(Statement::once(sql, values), read).await?;
        let next = rows.get(PAGE - 1).map(|(_, key)| LogCursor(*key));
        Ok((rows.into_iter().map(|(entry, _)| entry).collect(), next))
    }
}
