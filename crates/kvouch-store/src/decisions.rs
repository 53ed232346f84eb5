//! The decision log. Until a purge rows are only added, and one that is there already is passed over.
//! A decision that had no record may be matched to one later.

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

/// A decision that names a place in a log, and has not been matched to a record of the cohort.
#[derive(Debug, Clone)]
pub struct Unmatched {
    key: [i64; 2],
    pub logged_at: String,
    pub event_id: Option<String>,
}

/// Digests are stored, so the way in which they are made must never change.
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
    /// `record` is the cohort's record that the decision is about, and `logged_at` the place that it names, if that differs.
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
        let unmatched = || (-1, (digest(&[&event_id, &logged_at]) >> 1) as i64);
        let (partition, offset) = record.map_or_else(unmatched, |(partition, offset)| (partition, offset.to_wire()));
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

/// None for a decision outside the cohort.
pub(crate) fn record(partition: i64, offset: i64) -> Option<(i32, Offset)> {
    i32::try_from(partition).ok().filter(|partition| *partition >= 0).zip(Offset::from_wire(offset))
}

/// The guard of each change to a log.
pub(crate) fn while_open(run: RunKey) -> Statement {
    let sql = "UPDATE kvouch_run SET batches = batches + 1 WHERE number = $1 AND phase = 'open' RETURNING number";
    Statement { is_guard: true, ..Statement::once(sql, [Value::Int(run.number)]) }
}

impl Store {
    /// Returns how many rows were new. Fails as `Fenced` unless the run is open.
    pub async fn add_to_log(&self, run: RunKey, rows: Vec<LogRow>) -> Result<u64, StoreError> {
        let sql = "INSERT INTO kvouch_decision VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17) ON CONFLICT DO NOTHING";
        let insert = Statement::each(sql, rows.into_iter().map(|row| row.0));
        let counted = self.transact(vec![while_open(run), Statement { is_counted: true, ..insert }]).await?;
        Ok(counted.first().and_then(|row| row[0].int()).unwrap_or(0).unsigned_abs())
    }

    /// Whether a decision has found its record with no event id to confirm it. With `only_copies`, by where a copy lies.
    pub async fn has_match_by_offset(&self, run: RunKey, only_copies: bool) -> Result<bool, StoreError> {
        let copies = if only_copies { "AND d.logged_at IS NOT NULL" } else { "" };
        let sql = format!(
            "SELECT d.run FROM kvouch_decision d JOIN kvouch_cohort c \
             ON c.run = d.run AND c.kafka_partition = d.kafka_partition AND c.kafka_offset = d.kafka_offset \
             WHERE d.run = $1 AND d.outcome IS NOT NULL AND (d.event_id IS NULL OR c.event_id IS NULL) {copies} LIMIT 1"
        );
        Ok(!self.transact(vec![Statement::once(sql, [Value::Int(run.number)])]).await?.is_empty())
    }

    /// How many records have a decision that names another place than their own, such as that of a replay's copy.
    pub async fn count_decided_at_copies(&self, run: RunKey) -> Result<u64, StoreError> {
        let sql = "SELECT COUNT(*) FROM (SELECT DISTINCT kafka_partition, kafka_offset FROM kvouch_decision \
                   WHERE run = $1 AND kafka_partition >= 0 AND logged_at IS NOT NULL) AS records";
        let counts = self.select(Statement::once(sql, [Value::Int(run.number)]), |row| row[0].int()).await?;
        Ok(counts.first().map_or(0, |count| *count as u64))
    }

    /// The next page of unmatched decisions.
    pub async fn unmatched(&self, run: RunKey, after: Option<&Unmatched>) -> Result<Vec<Unmatched>, StoreError> {
        let sql = format!(
            "SELECT kafka_offset, digest, logged_at, event_id FROM kvouch_decision \
             WHERE run = $1 AND kafka_partition = -1 AND (kafka_offset, digest) > ($2, $3) AND logged_at IS NOT NULL \
             ORDER BY kafka_offset, digest LIMIT {PAGE}"
        );
        let values: Row =
            [run.number].into_iter().chain(after.map_or([-1; 2], |one| one.key)).map(Value::Int).collect();
        let read = |row: &mut Row| {
            Some(Unmatched {
                key: [row[0].int()?, row[1].int()?],
                logged_at: row[2].take_text()?,
                event_id: row[3].take_text(),
            })
        };
        self.select(Statement::once(sql, values), read).await
    }

    /// Gives each decision its record, unless the record has the same decision already. Fails as `Fenced` unless the run is open.
    pub async fn set_matches(&self, run: RunKey, found: Vec<(&Unmatched, (i32, Offset))>) -> Result<(), StoreError> {
        const UNMATCHED: &str = "run = $1 AND kafka_partition = -1 AND kafka_offset = $2 AND digest = $3";
        let key = |unmatched: &Unmatched| [run.number].into_iter().chain(unmatched.key).map(Value::Int);
        let moved = format!(
            "UPDATE kvouch_decision SET kafka_partition = $4, kafka_offset = $5 WHERE {UNMATCHED} AND NOT EXISTS \
             (SELECT 1 FROM kvouch_decision d WHERE d.run = $1 AND d.kafka_partition = $4 AND d.kafka_offset = $5 AND d.digest = $3)"
        );
        let to = |(unmatched, (partition, offset)): &(&Unmatched, (i32, Offset))| {
            key(unmatched).chain([(*partition).into(), offset.to_wire()].map(Value::Int)).collect()
        };
        let repeated = format!("DELETE FROM kvouch_decision WHERE {UNMATCHED}");
        let statements = vec![
            while_open(run),
            Statement::each(moved, found.iter().map(to)),
            Statement::each(repeated, found.iter().map(|(unmatched, _)| key(unmatched).collect())),
        ];
        self.transact(statements).await.map(drop)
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
                record: record(partition, offset),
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
