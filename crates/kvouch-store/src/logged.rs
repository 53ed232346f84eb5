//! Reads a decision log for people, with all that each decision says.

use kvouch_core::recovery::Outcome;
use kvouch_core::{Offset, Timestamp};

use crate::decisions::record;
use crate::sql::{Row, Statement, Value};
use crate::{RunKey, Store, StoreError};

/// A row's place in its log. Decisions outside the cohort come last.
pub type LogKey = [i64; 3];

#[derive(Debug, Clone)]
pub struct Logged {
    pub key: LogKey,
    /// None outside the cohort.
    pub record: Option<(i32, Offset)>,
    pub event_id: Option<String>,
    /// None for a row that only assigns an owner.
    pub outcome: Option<Outcome>,
    pub reason: Option<String>,
    pub owner: Option<String>,
    pub consumer_group: Option<String>,
    pub attempt: Option<i64>,
    pub decided_at: Option<Timestamp>,
    pub received_at: Timestamp,
    pub logged_at: Option<String>,
}

impl Store {
    /// The next rows. There are fewer than `limit` only at the end.
    pub async fn logged(&self, run: RunKey, after: Option<LogKey>, limit: usize) -> Result<Vec<Logged>, StoreError> {
        let (mut rows, mut after) = (Vec::new(), after.unwrap_or([0, i64::MIN, i64::MIN]));
        if after[0] >= 0 {
            rows = self.logged_where(run, after, "", limit).await?;
            after = [i64::MIN; 3];
        }
        if rows.len() < limit {
            rows.extend(self.logged_where(run, after, "AND kafka_partition < 0", limit - rows.len()).await?);
        }
        Ok(rows)
    }

    async fn logged_where(
        &self,
        run: RunKey,
        after: LogKey,
        condition: &str,
        limit: usize,
    ) -> Result<Vec<Logged>, StoreError> {
        let sql = format!(
            "SELECT kafka_partition, kafka_offset, digest, \
             COALESCE((SELECT c.event_id FROM kvouch_cohort c \
                 WHERE c.run = d.run AND c.kafka_partition = d.kafka_partition AND c.kafka_offset = d.kafka_offset), event_id), \
             outcome, reason, owner, consumer_group, attempt, decided_at_millis, received_at_millis, logged_at \
             FROM kvouch_decision d WHERE run = $1 AND (kafka_partition, kafka_offset, digest) > ($2, $3, $4) \
             {condition} ORDER BY kafka_partition, kafka_offset, digest LIMIT {limit}"
        );
        let values: Row = [run.number].into_iter().chain(after).map(Value::Int).collect();
        self.select(Statement::once(sql, values), |row| {
            let key @ [partition, offset, _] = [row[0].int()?, row[1].int()?, row[2].int()?];
            Some(Logged {
                key,
                record: record(partition, offset),
                event_id: row[3].take_text(),
                outcome: row[4].take_text().map_or(Some(None), |name| Outcome::from_name(&name).map(Some))?,
                reason: row[5].take_text(),
                owner: row[6].take_text(),
                consumer_group: row[7].take_text(),
                attempt: row[8].int(),
                decided_at: row[9].int().map(Timestamp::from_millis),
                received_at: Timestamp::from_millis(row[10].int()?),
                logged_at: row[11].take_text(),
            })
        })
        .await
    }
}
