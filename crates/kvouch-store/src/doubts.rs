//! The decisions of a run that were rejected, and the records that may have been applied twice.

use kvouch_core::Offset;
use kvouch_core::recovery::{Outcome, Rejections, Traces};

use crate::decisions::while_open;
use crate::sql::{Row, Statement, Value};
use crate::{RunKey, Store, StoreError};

/// The reason of a record that may have been applied twice. No later decision lifts that doubt.
const TWICE: &str = "twice";

/// What a batch of lines changes.
#[derive(Default)]
pub struct Doubts {
    /// Each with the reason.
    pub rejected: Vec<(Traces, String)>,
    pub applied_twice: Vec<(i32, Offset)>,
    /// Sound decisions, which lift the rejections that had their record and outcome.
    pub sent_again: Vec<Traces>,
}

fn place((partition, offset): (i32, Offset)) -> String {
    format!("at {partition}:{offset}")
}

/// The ways in which a line names its record, the surest first.
fn names(traces: &Traces) -> impl Iterator<Item = String> {
    traces.position.map(place).into_iter().chain(traces.event_id.as_ref().map(|id| format!("id {id}")))
}

impl Store {
    /// Fails as `Fenced` unless the run is open.
    pub async fn note_doubts(&self, run: RunKey, doubts: Doubts) -> Result<(), StoreError> {
        if doubts.rejected.is_empty() && doubts.applied_twice.is_empty() && doubts.sent_again.is_empty() {
            return Ok(());
        }
        let row = |record: String, outcome: Option<Outcome>| {
            vec![Value::Int(run.number), Value::Text(record), Value::Text(outcome.map_or("", Outcome::name).into())]
        };
        let rejected = doubts.rejected.into_iter().map(|(traces, reason)| {
            let record = names(&traces).next().unwrap_or_else(|| format!("line {:016x}", traces.digest));
            [row(record, traces.outcome), vec![Value::Text(reason)]].concat()
        });
        let twice = doubts
            .applied_twice
            .into_iter()
            .map(|record| [row(place(record), None), vec![Value::Text(TWICE.into())]].concat());
        let again = doubts.sent_again.iter().flat_map(|traces| names(traces).map(|record| row(record, traces.outcome)));
        let lift = format!(
            "UPDATE kvouch_doubt SET is_open = 0 WHERE run = $1 AND record = $2 AND outcome IN ($3, '') AND reason <> '{TWICE}'"
        );
        let add = Statement::each(
            "INSERT INTO kvouch_doubt VALUES ($1, $2, $3, $4, 1) ON CONFLICT DO NOTHING",
            rejected.chain(twice),
        );
        self.transact(vec![while_open(run), add, Statement::each(lift, again)]).await.map(drop)
    }

    pub async fn has_open_rejections(&self, run: RunKey) -> Result<bool, StoreError> {
        let sql =
            format!("SELECT run FROM kvouch_doubt WHERE run = $1 AND is_open = 1 AND reason <> '{TWICE}' LIMIT 1");
        Ok(!self.transact(vec![Statement::once(sql, [Value::Int(run.number)])]).await?.is_empty())
    }

    /// The rejections by their reason, and how many records may have been applied twice.
    pub async fn doubts(&self, run: RunKey) -> Result<(Vec<Rejections>, u64), StoreError> {
        let sql = "SELECT reason, outcome, COUNT(*), COUNT(NULLIF(is_open, 0)), \
                   MIN(CASE WHEN is_open = 1 AND record LIKE 'at %' THEN record END) \
                   FROM kvouch_doubt WHERE run = $1 GROUP BY reason, outcome ORDER BY reason, outcome";
        let read = |row: &mut Row| {
            Some(Rejections {
                reason: row[0].take_text()?,
                outcome: row[1].take_text().as_deref().and_then(Outcome::from_name),
                count: row[2].int()?.unsigned_abs(),
                open: row[3].int()?.unsigned_abs(),
                example: row[4].take_text().map(|record| record.trim_start_matches("at ").into()),
            })
        };
        let all = self.select(Statement::once(sql, [Value::Int(run.number)]), read).await?;
        let (twice, rejections): (Vec<_>, _) = all.into_iter().partition(|some| some.reason == TWICE);
        Ok((rejections, twice.iter().map(|some| some.count).sum()))
    }
}
