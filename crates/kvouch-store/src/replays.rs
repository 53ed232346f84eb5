//! A run's replay: its checkpoint, and where each batch was put.

use std::ops::RangeInclusive;

use kvouch_core::recovery::replay::Placement;
use kvouch_core::{Offset, checkpoint};

use crate::sql::{Row, Statement, Value};
use crate::{RunKey, Store, StoreError};

const PAGE: usize = 1000;
const PLACEMENTS: &str = "SELECT topic, kafka_partition, first_offset, sources, number FROM kvouch_replay_batch";

/// The right to write a replay's checkpoint, until somebody else claims the replay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReplayClaim {
    run: i64,
    number: i64,
}

/// A replay's latest claim, and its checkpoint.
pub type StoredReplay = (ReplayClaim, String);

fn stored(row: &mut Row) -> Option<StoredReplay> {
    Some((ReplayClaim { run: row[0].int()?, number: row[1].int()? }, row[2].take_text()?))
}

fn placement(row: &mut Row) -> Option<(Placement, i64)> {
    let placement = Placement {
        topic: row[0].take_text()?,
        partition: row[1].int()?.try_into().ok()?,
        first: Offset::from_wire(row[2].int()?)?,
        sources: checkpoint::read(&row[3].take_bytes()?).ok()?,
    };
    Some((placement, row[4].int()?))
}

impl Store {
    pub async fn replay(&self, run: RunKey) -> Result<Option<StoredReplay>, StoreError> {
        let sql = "SELECT run, driver, document FROM kvouch_replay WHERE run = $1";
        Ok(self.select(Statement::once(sql, [Value::Int(run.number)]), stored).await?.pop())
    }

    /// The ids of the runs on a topic that have a replay.
    pub async fn replays_of(&self, topic: &str) -> Result<Vec<String>, StoreError> {
        let sql =
            "SELECT id FROM kvouch_run r JOIN kvouch_replay p ON p.run = r.number WHERE topic = $1 ORDER BY number";
        self.select(Statement::once(sql, [Value::Text(topic.into())]), |row| row[0].take_text()).await
    }

    /// Takes the replay from whoever has it, at once. Its checkpoint is `first` if it had none.
    pub async fn claim_replay(&self, run: RunKey, first: String) -> Result<StoredReplay, StoreError> {
        let sql = "INSERT INTO kvouch_replay VALUES ($1, 1, $2) \
                   ON CONFLICT (run) DO UPDATE SET driver = kvouch_replay.driver + 1 RETURNING run, driver, document";
        let statement = Statement::once(sql, [Value::Int(run.number), Value::Text(first)]);
        self.select(statement, stored).await?.pop().ok_or(StoreError::Fenced)
    }

    /// Takes the replay only if nobody has claimed or saved it since it was read.
    pub async fn claim_idle_replay(
        &self,
        (claim, checkpoint): StoredReplay,
    ) -> Result<Option<StoredReplay>, StoreError> {
        let sql = "UPDATE kvouch_replay SET driver = driver + 1 \
                   WHERE run = $1 AND driver = $2 AND document = $3 RETURNING run, driver, document";
        let values = [Value::Int(claim.run), Value::Int(claim.number), Value::Text(checkpoint)];
        Ok(self.select(Statement::once(sql, values), stored).await?.pop())
    }

    /// Fails as `Fenced` if somebody else has claimed the replay.
    pub async fn save_replay(&self, claim: ReplayClaim, state: String, placed: &[Placement]) -> Result<(), StoreError> {
        let run = || Value::Int(claim.run);
        let sql = "UPDATE kvouch_replay SET document = $3 WHERE run = $1 AND driver = $2 RETURNING run";
        let fence = Statement::once(sql, [run(), Value::Int(claim.number), Value::Text(state)]);
        let row = |one: &Placement| {
            let place = [one.partition.into(), one.first.to_wire(), one.end().to_wire()].map(Value::Int);
            let sources = Value::Bytes(checkpoint::to_bytes(&one.sources));
            [run(), Value::Text(one.topic.clone())].into_iter().chain(place).chain([sources]).collect()
        };
        let insert = "INSERT INTO kvouch_replay_batch VALUES \
                      ($1, (SELECT COALESCE(MAX(number), 0) + 1 FROM kvouch_replay_batch WHERE run = $1), $2, $3, $4, $5, $6)";
        let statements = vec![
            Statement { is_guard: true, ..fence },
            Statement::each(insert, placed.iter().map(row)),
            // A decision that was outside the cohort may be for one of these copies.
            Statement::once("UPDATE kvouch_run SET batches = batches + 1 WHERE number = $1", [run()]),
        ];
        self.transact(statements).await.map(drop)
    }

    /// Shows each of a run's batches, oldest first.
    pub async fn each_placement(&self, run: RunKey, mut visit: impl FnMut(Placement)) -> Result<(), StoreError> {
        let mut after = Some(0);
        while let Some(number) = after {
            let sql = format!("{PLACEMENTS} WHERE run = $1 AND number > $2 ORDER BY number LIMIT {PAGE}");
            let page = self.select(Statement::once(sql, [run.number, number].map(Value::Int)), placement).await?;
            after = page.get(PAGE - 1).map(|(_, number)| *number);
            page.into_iter().for_each(|(placement, _)| visit(placement));
        }
        Ok(())
    }

    /// The batches that have one of these offsets, oldest first.
    pub async fn placements_at(
        &self,
        run: RunKey,
        (topic, partition): (&str, i32),
        offsets: RangeInclusive<Offset>,
    ) -> Result<Vec<Placement>, StoreError> {
        let sql = format!(
            "{PLACEMENTS} WHERE run = $1 AND topic = $2 AND kafka_partition = $3 AND end_offset > $4 AND first_offset <= $5 ORDER BY number"
        );
        let place = [partition.into(), offsets.start().to_wire(), offsets.end().to_wire()].map(Value::Int);
        let values: Row = [Value::Int(run.number), Value::Text(topic.into())].into_iter().chain(place).collect();
        self.select(Statement::once(sql, values), |row| Some(placement(row)?.0)).await
    }
}
