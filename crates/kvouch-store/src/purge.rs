//! Deletes a closed run's rows, in steps that are short enough not to hold up other writers.

use crate::sql::{Statement, Value};
use crate::{RunKey, Store, StoreError};

const ROWS_A_STEP: usize = 10_000;

#[derive(Debug, Clone, Copy)]
pub enum RunRows {
    Cohort,
    Log,
    Doubts,
}

impl RunRows {
    /// The table, the columns of its key that follow the run, and as many parameters.
    fn table(self) -> [&'static str; 3] {
        match self {
            Self::Cohort => ["kvouch_cohort", "kafka_partition, kafka_offset", "$2, $3"],
            Self::Log => ["kvouch_decision", "kafka_partition, kafka_offset, digest", "$2, $3, $4"],
            Self::Doubts => ["kvouch_doubt", "record, outcome, reason", "$2, $3, $4"],
        }
    }
}

impl Store {
    /// The log's rows that only assign an owner are not counted.
    pub async fn count_rows(&self, run: RunKey, rows: RunRows) -> Result<u64, StoreError> {
        let sql = match rows {
            RunRows::Cohort => "SELECT COUNT(*) FROM kvouch_cohort WHERE run = $1",
            RunRows::Log => "SELECT COUNT(outcome) FROM kvouch_decision WHERE run = $1",
            RunRows::Doubts => "SELECT COUNT(*) FROM kvouch_doubt WHERE run = $1",
        };
        let counts = self.select(Statement::once(sql, [Value::Int(run.number)]), |row| row[0].int()).await?;
        Ok(counts.first().map_or(0, |count| count.unsigned_abs()))
    }

    /// Deletes the first rows, and returns whether there may be more. Fails as `Fenced` unless the run is closed.
    pub async fn purge_step(&self, run: RunKey, rows: RunRows) -> Result<bool, StoreError> {
        let ([table, key, parameters], number) = (rows.table(), Value::Int(run.number));
        // A range of the key costs both databases only the rows in it, which `IN (… LIMIT …)` does not promise.
        let sql = format!("SELECT {key} FROM {table} WHERE run = $1 ORDER BY {key} LIMIT 1 OFFSET {ROWS_A_STEP}");
        let next = self.transact(vec![Statement::once(sql, [number.clone()])]).await?.pop();
        let has_more = next.is_some();
        let range = if has_more { format!(" AND ({key}) < ({parameters})") } else { String::new() };
        let fence =
            Statement::once("SELECT number FROM kvouch_run WHERE number = $1 AND phase = 'closed'", [number.clone()]);
        // SQLite's text comes back as bytes, which it would not compare with text.
        let as_stored = |mut value: Value| value.int().map_or_else(|| value.take_text().into(), Value::Int);
        let values: Vec<Value> = [number].into_iter().chain(next.into_iter().flatten().map(as_stored)).collect();
        let delete = Statement::once(format!("DELETE FROM {table} WHERE run = $1{range}"), values);
        self.transact(vec![Statement { is_guard: true, ..fence }, delete]).await.map(|_| has_more)
    }
}
