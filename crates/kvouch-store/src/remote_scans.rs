//! Scans that one instance asks of another, and their answers. None need last: the asker can scan by itself.
//!
//! The tables call a reading instance a runner, and a scan an errand.

use std::hash::{BuildHasher, RandomState};

use kvouch_core::Text;

use crate::snapshots::NOW_MILLIS;
use crate::sql::{Statement, Value};
use crate::{Store, StoreError};

/// A reader or an asker that is silent for longer is taken to be gone.
const SILENCE_MILLIS: i64 = 10_000;
const FORGOTTEN_AFTER_MILLIS: i64 = 60_000;

/// Names a reader or a scan. It is random, since a crash empties these tables and would start a sequence over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RandomId(i64);

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Awaited,
    Given(Vec<u8>),
    /// The reader is gone, or the request is.
    Never,
}

impl RandomId {
    pub fn random() -> Self {
        Self(RandomState::new().hash_one(()) as i64)
    }

    fn value(self) -> Value {
        Value::Int(self.0)
    }
}

fn within(millis: i64, column: &str) -> String {
    format!("abs({NOW_MILLIS} - {column}) <= {millis}")
}

/// A row that a paused instance has locked is passed over, so that it holds up no other.
fn unlocked(table: &str, condition: &str) -> String {
    format!("id IN (SELECT id FROM {table} WHERE {condition} FOR UPDATE SKIP LOCKED)")
}

fn delete(table: &str, condition: &str, parameters: impl Into<Vec<Value>>) -> Statement {
    Statement::once(format!("DELETE FROM {table} WHERE {}", unlocked(table, condition)), parameters)
}

impl Store {
    /// Says which partitions of each cluster's topics a reader is assigned, and deletes the rows of dead instances.
    pub async fn register_reader(
        &self,
        reader: RandomId,
        assigned: Vec<(Text, Text, Vec<u8>)>,
    ) -> Result<(), StoreError> {
        let row = |(cluster, topic, partitions): (Text, Text, _)| {
            vec![Value::name(&cluster), Value::name(&topic), reader.value(), Value::Bytes(partitions)]
        };
        let is_forgotten = |column| format!("NOT {}", within(FORGOTTEN_AFTER_MILLIS, column));
        let statements = vec![
            delete("kvouch_errand", &is_forgotten("asked_millis"), []),
            delete("kvouch_runner", &format!("id = $1 OR {}", is_forgotten("heard_millis")), [reader.value()]),
            Statement::once(format!("INSERT INTO kvouch_runner VALUES ($1, {NOW_MILLIS})"), [reader.value()]),
            Statement::each("INSERT INTO kvouch_dealt VALUES ($1, $2, $3, $4)", assigned.into_iter().map(row)),
        ];
        self.transact(statements).await.map(drop)
    }

    pub async fn remove_reader(&self, reader: RandomId) -> Result<(), StoreError> {
        self.transact(vec![delete("kvouch_runner", "id = $1", [reader.value()])]).await.map(drop)
    }

    /// The live readers of a topic, each with its partitions.
    pub async fn readers(&self, cluster: &str, topic: &str) -> Result<Vec<(RandomId, Vec<u8>)>, StoreError> {
        let sql = format!(
            "SELECT runner, partitions FROM kvouch_dealt JOIN kvouch_runner ON id = runner \
             WHERE cluster = $1 AND topic = $2 AND {} ORDER BY runner",
            within(SILENCE_MILLIS, "heard_millis")
        );
        let asking = Statement::once(sql, [Value::name(cluster), Value::name(topic)]);
        self.select(asking, |row| Some((RandomId(row[0].int()?), row[1].take_bytes()?))).await
    }

    /// The scans that wait for a reader. The call is also its heartbeat, and is `Fenced` if it must register again.
    pub async fn requested_scans(&self, reader: RandomId) -> Result<Vec<RandomId>, StoreError> {
        let heard = format!("UPDATE kvouch_runner SET heard_millis = {NOW_MILLIS} WHERE id = $1 RETURNING id");
        let open = format!(
            "SELECT id FROM kvouch_errand WHERE runner = $1 AND answer IS NULL AND {}",
            within(SILENCE_MILLIS, "asked_millis")
        );
        let [heard, open] = [heard, open].map(|sql| Statement::once(sql, [reader.value()]));
        let rows = self.transact(vec![Statement { is_guard: true, ..heard }, open]).await?;
        Ok(rows.iter().filter_map(|row| row[0].int()).map(RandomId).collect())
    }

    pub async fn request_scan(&self, reader: RandomId, question: Vec<u8>) -> Result<RandomId, StoreError> {
        let (scan, sql) =
            (RandomId::random(), format!("INSERT INTO kvouch_errand VALUES ($1, $2, {NOW_MILLIS}, $3, NULL)"));
        self.transact(vec![Statement::once(sql, [scan.value(), reader.value(), Value::Bytes(question)])]).await?;
        Ok(scan)
    }

    pub async fn scan_request(&self, scan: RandomId) -> Result<Option<Vec<u8>>, StoreError> {
        let asking = Statement::once("SELECT question FROM kvouch_errand WHERE id = $1", [scan.value()]);
        Ok(self.select(asking, |row| row[0].take_bytes()).await?.pop())
    }

    pub async fn answer_scan(&self, scan: RandomId, answer: Vec<u8>) -> Result<(), StoreError> {
        let sql = "UPDATE kvouch_errand SET answer = $2 WHERE id = $1";
        self.transact(vec![Statement::once(sql, [scan.value(), Value::Bytes(answer)])]).await.map(drop)
    }

    /// The call is also the asker's heartbeat. An answer is given once.
    pub async fn scan_reply(&self, scan: RandomId) -> Result<Reply, StoreError> {
        let sql = format!(
            "WITH given AS (DELETE FROM kvouch_errand WHERE id = $1 AND answer IS NOT NULL RETURNING answer), \
             awaited AS (UPDATE kvouch_errand SET asked_millis = {NOW_MILLIS} WHERE id = $1 AND NOT EXISTS (SELECT FROM given) \
             AND runner IN (SELECT id FROM kvouch_runner WHERE {}) RETURNING NULL::bytea) \
             SELECT * FROM given UNION ALL SELECT * FROM awaited",
            within(SILENCE_MILLIS, "heard_millis")
        );
        let row = self.transact(vec![Statement::once(sql, [scan.value()])]).await?.pop();
        Ok(row.map_or(Reply::Never, |mut row| row[0].take_bytes().map_or(Reply::Awaited, Reply::Given)))
    }
}
