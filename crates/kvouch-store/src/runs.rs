//! Recovery runs and their cohorts. A change holds only if the run is still as its maker read it.

use kvouch_core::{Offset, Timestamp};

use crate::sql::{Row, Statement, Value};
use crate::{Store, StoreError};

/// A promise to watch that ends at 0 shows a clean stop. Any later time in the past shows a crash, or a backup.
const LAPSED_MILLIS: i64 = 1;

/// A run, at one revision.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RunKey {
    pub number: i64,
    pub revision: i64,
    /// Grows whenever the decision log or the replay may have changed.
    pub batches: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Planned,
    /// The only phase in which decisions are taken.
    Open,
    Closed,
}

#[derive(Debug, Clone, Copy)]
pub enum RunPart {
    Cohort,
    Evidence,
}

pub struct RunChange {
    pub topic: String,
    /// A run that is left `Planned` loses the rows of its cohort.
    pub phase: Phase,
    pub document: String,
    pub part: Option<(RunPart, Vec<u8>)>,
}

#[derive(Debug, Clone)]
pub struct CohortRow {
    pub partition: i32,
    pub offset: Offset,
    pub event_id: Option<String>,
    pub event_type: Option<String>,
    pub business_key_hash: Option<String>,
    pub at: Option<Timestamp>,
}

impl RunPart {
    fn name(self) -> Value {
        Value::Text(if matches!(self, Self::Cohort) { "cohort" } else { "evidence" }.into())
    }
}

fn key_and_text(row: &mut Row) -> Option<(RunKey, String)> {
    Some((RunKey { number: row[0].int()?, revision: row[1].int()?, batches: row[2].int()? }, row[3].take_text()?))
}

fn record_and_text(row: &mut Row) -> Option<((i32, Offset), String)> {
    Some(((row[0].int()?.try_into().ok()?, Offset::from_wire(row[1].int()?)?), row[2].take_text()?))
}

impl Store {
    /// The run of this id, with its document.
    pub async fn run(&self, id: &str) -> Result<Option<(RunKey, String)>, StoreError> {
        let sql = "SELECT number, revision, batches, document FROM kvouch_run WHERE id = $1";
        Ok(self.select(Statement::once(sql, [Value::Text(id.into())]), key_and_text).await?.pop())
    }

    /// The run's current revision.
    pub async fn revision(&self, run: RunKey) -> Result<Option<i64>, StoreError> {
        let sql = "SELECT revision FROM kvouch_run WHERE number = $1";
        Ok(self.select(Statement::once(sql, [Value::Int(run.number)]), |row| row[0].int()).await?.pop())
    }

    /// The runs that have started, oldest first, each with its id.
    pub async fn runs(&self) -> Result<Vec<(RunKey, String)>, StoreError> {
        let sql = "SELECT number, revision, batches, id FROM kvouch_run WHERE phase <> 'planned' ORDER BY number";
        self.select(Statement::once(sql, []), key_and_text).await
    }

    /// The ids of the runs on this topic that have started, oldest first.
    pub async fn runs_on(&self, topic: &str) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT id FROM kvouch_run WHERE phase <> 'planned' AND topic = $1 ORDER BY number";
        self.select(Statement::once(sql, [Value::Text(topic.into())]), |row| row[0].take_text()).await
    }

    /// Does nothing if a run has this id.
    pub async fn create_run(&self, id: &str, document: String) -> Result<(), StoreError> {
        let sql = "INSERT INTO kvouch_run (id, topic, phase, revision, batches, document) VALUES ($1, '', 'planned', 0, 0, $2) ON CONFLICT DO NOTHING";
        self.transact(vec![Statement::once(sql, [Value::Text(id.into()), Value::Text(document)])]).await.map(drop)
    }

    /// Returns the next revision. Fails as `Fenced` if another change has come first.
    pub async fn change_run(&self, run: RunKey, change: RunChange) -> Result<RunKey, StoreError> {
        let (number, phase) = (|| Value::Int(run.number), format!("{:?}", change.phase).to_lowercase());
        let sql = "UPDATE kvouch_run SET revision = revision + 1, topic = $3, phase = $4, document = $5 WHERE number = $1 AND revision = $2 RETURNING number";
        let values = [
            number(),
            Value::Int(run.revision),
            Value::Text(change.topic),
            Value::Text(phase),
            Value::Text(change.document),
        ];
        let part = change.part.map(|(part, content)| vec![number(), part.name(), Value::Bytes(content)]);
        let statements = vec![
            Statement { is_guard: true, ..Statement::once(sql, values) },
            Statement::each(
                "DELETE FROM kvouch_cohort WHERE run = $1",
                (change.phase == Phase::Planned).then(|| vec![number()]),
            ),
            Statement::each(
                "INSERT INTO kvouch_run_part VALUES ($1, $2, $3) ON CONFLICT (run, name) DO UPDATE SET content = excluded.content",
                part,
            ),
        ];
        self.transact(statements).await.map(|_| RunKey { revision: run.revision + 1, ..run })
    }

    pub async fn run_part(&self, run: RunKey, part: RunPart) -> Result<Option<Vec<u8>>, StoreError> {
        let sql = "SELECT content FROM kvouch_run_part WHERE run = $1 AND name = $2";
        let statement = Statement::once(sql, [Value::Int(run.number), part.name()]);
        Ok(self.select(statement, |row| row[0].take_bytes()).await?.pop())
    }

    pub async fn add_to_cohort(&self, run: RunKey, rows: Vec<CohortRow>) -> Result<(), StoreError> {
        let sql = "UPDATE kvouch_run SET revision = revision WHERE number = $1 AND revision = $2 RETURNING number";
        let fence = Statement::once(sql, [Value::Int(run.number), Value::Int(run.revision)]);
        let rows = rows.into_iter().map(|row| {
            let place = [run.number, row.partition.into(), row.offset.to_wire()].map(Value::Int);
            let texts = [row.event_id, row.event_type, row.business_key_hash].map(Value::from);
            place.into_iter().chain(texts).chain([row.at.map(Timestamp::millis).into()]).collect()
        });
        let insert = Statement::each("INSERT INTO kvouch_cohort VALUES ($1, $2, $3, $4, $5, $6, $7)", rows);
        self.transact(vec![Statement { is_guard: true, ..fence }, insert]).await.map(drop)
    }

    /// The first 10,000 records whose event id another record of the cohort has too, in the order of those ids.
    pub async fn duplicated_events(&self, run: RunKey) -> Result<Vec<((i32, Offset), String)>, StoreError> {
        let sql = "SELECT kafka_partition, kafka_offset, event_id FROM kvouch_cohort WHERE run = $1 AND event_id IN \
                   (SELECT event_id FROM kvouch_cohort WHERE run = $1 AND event_id IS NOT NULL GROUP BY event_id HAVING COUNT(*) > 1) \
                   ORDER BY event_id LIMIT 10000";
        self.select(Statement::once(sql, [Value::Int(run.number)]), record_and_text).await
    }

    /// Up to two records for each id.
    pub async fn find_events(
        &self,
        run: RunKey,
        ids: impl IntoIterator<Item = String>,
    ) -> Result<Vec<(String, i32, Offset)>, StoreError> {
        let sql = "SELECT event_id, kafka_partition, kafka_offset FROM kvouch_cohort WHERE run = $1 AND event_id = $2 LIMIT 2";
        let runs = ids.into_iter().map(|id| vec![Value::Int(run.number), Value::Text(id)]);
        self.select(Statement::each(sql, runs), |row| {
            Some((row[0].take_text()?, row[1].int()?.try_into().ok()?, Offset::from_wire(row[2].int()?)?))
        })
        .await
    }

    /// The event id of each of these records that has one, and of some between them. Both are in the order of their records.
    pub async fn event_ids(
        &self,
        run: RunKey,
        records: &[(i32, Offset)],
    ) -> Result<Vec<((i32, Offset), String)>, StoreError> {
        const NEAR: u64 = 8;
        let sql = "SELECT kafka_partition, kafka_offset, event_id FROM kvouch_cohort \
                   WHERE run = $1 AND kafka_partition = $2 AND kafka_offset BETWEEN $3 AND $4 AND event_id IS NOT NULL \
                   ORDER BY kafka_offset";
        let ranges = records.chunk_by(|one, next| one.0 == next.0 && next.1 <= one.1.plus(NEAR)).map(|near| {
            let ((partition, from), (_, to)) = (near[0], near[near.len() - 1]);
            Vec::from([run.number, partition.into(), from.to_wire(), to.to_wire()].map(Value::Int))
        });
        self.select(Statement::each(sql, ranges), record_and_text).await
    }

    /// Shows the first 16 digits of the hash of each record's business key, where it has one, a page at a time.
    pub async fn business_keys(
        &self,
        run: RunKey,
        mut visit: impl FnMut(&[((i32, Offset), String)]),
    ) -> Result<(), StoreError> {
        const PAGE: usize = 20_000;
        let sql = format!(
            "SELECT kafka_partition, kafka_offset, SUBSTR(business_key_hash, 1, 16) FROM kvouch_cohort \
             WHERE run = $1 AND (kafka_partition, kafka_offset) > ($2, $3) AND business_key_hash IS NOT NULL \
             ORDER BY kafka_partition, kafka_offset LIMIT {PAGE}"
        );
        let mut after = Some((-1, Offset::ZERO));
        while let Some((partition, offset)) = after {
            let values = [run.number, i64::from(partition), offset.to_wire()].map(Value::Int);
            let page = self.select(Statement::once(&sql, values), record_and_text).await?;
            after = page.get(PAGE - 1).map(|(record, _)| *record);
            visit(&page);
        }
        Ok(())
    }

    /// Says that a server watches these clusters' runs until then.
    pub async fn promise_to_watch(
        &self,
        clusters: impl Iterator<Item = &str>,
        until: Timestamp,
    ) -> Result<(), StoreError> {
        let sql = "INSERT INTO kvouch_watch VALUES ($1, $2) ON CONFLICT (cluster) DO UPDATE SET until_millis = excluded.until_millis";
        let promise = Statement::each(sql, clusters.map(|name| vec![Value::name(name), Value::Int(until.millis())]));
        self.transact(vec![promise]).await.map(drop)
    }

    /// Whether this cluster's last server fell silent without a clean stop.
    pub async fn has_lapsed_promise(&self, cluster: &str, now: Timestamp) -> Result<bool, StoreError> {
        let sql = "SELECT until_millis FROM kvouch_watch WHERE cluster = $1 AND until_millis BETWEEN $2 AND $3";
        let promises =
            Statement::once(sql, [Value::name(cluster), Value::Int(LAPSED_MILLIS), Value::Int(now.millis())]);
        Ok(!self.transact(vec![promises]).await?.is_empty())
    }

    pub(crate) async fn lapse_promises(&self) -> Result<(), StoreError> {
        self.transact(vec![Statement::once("UPDATE kvouch_watch SET until_millis = $1", [Value::Int(LAPSED_MILLIS)])])
            .await
            .map(drop)
    }

    pub async fn has_a_server(&self, now: Timestamp) -> Result<bool, StoreError> {
        let sql = "SELECT until_millis FROM kvouch_watch WHERE until_millis > $1";
        Ok(!self.transact(vec![Statement::once(sql, [Value::Int(now.millis())])]).await?.is_empty())
    }

    pub async fn is_watched(&self, cluster: &str, now: Timestamp) -> Result<bool, StoreError> {
        Ok(self.watched_until(cluster, now).await?.is_some())
    }

    /// The end of a server's promise to watch this cluster, unless that is past.
    pub async fn watched_until(&self, cluster: &str, now: Timestamp) -> Result<Option<Timestamp>, StoreError> {
        let sql = "SELECT until_millis FROM kvouch_watch WHERE cluster = $1 AND until_millis > $2";
        let promises = Statement::once(sql, [Value::name(cluster), Value::Int(now.millis())]);
        Ok(self.select(promises, |row| row[0].int().map(Timestamp::from_millis)).await?.pop())
    }
}
