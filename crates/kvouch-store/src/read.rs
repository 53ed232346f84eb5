//! Every question to a store.

use std::ops::Range;

use kvouch_core::audit::continuous;
use kvouch_core::{Text, Timestamp, words};

use crate::sql::{Row, Statement, Value, series};
use crate::{Checkpoint, Notification, Store, StoreError, TrailQuery};

impl Store {
    /// The cluster and key of every checkpoint.
    pub async fn checkpoint_keys(&self) -> Result<Vec<(Text, String)>, StoreError> {
        let all = Statement::once("SELECT cluster, key FROM kvouch_checkpoint", []);
        self.select(all, |row| Some((row[0].take_text()?.into(), row[1].take_text()?))).await
    }

    /// Each cluster's checkpoint under this key.
    pub async fn checkpoint_of_each_cluster(&self, key: &str) -> Result<Vec<(Text, Vec<u8>)>, StoreError> {
        let all = Statement::once("SELECT cluster, state FROM kvouch_checkpoint WHERE key = $1", [Value::name(key)]);
        self.select(all, |row| Some((row[0].take_text()?.into(), row[1].take_bytes()?))).await
    }

    /// A cluster's checkpoints whose keys begin with `prefix`.
    pub async fn checkpoints(&self, cluster: &str, prefix: &str) -> Result<Vec<Checkpoint>, StoreError> {
        let sql = "SELECT key, version, state FROM kvouch_checkpoint WHERE cluster = $1 AND key >= $2 AND key < $3 ORDER BY key";
        // No text has this byte.
        let end = Value::Bytes([prefix.as_bytes(), &[0xff]].concat());
        self.select(Statement::once(sql, [Value::name(cluster), Value::name(prefix), end]), |row| {
            Some(Checkpoint {
                key: row[0].take_text()?,
                version: row[1].int()?.try_into().ok()?,
                state: row[2].take_bytes()?,
            })
        })
        .await
    }

    /// All rows of an audit's first `limit` windows that start in this span, in the order of time. The column `lane`
    /// names a row's group, and is empty for the log and its producers.
    pub async fn windows(
        &self,
        cluster: &str,
        topic: &str,
        starts: Range<i64>,
        limit: u32,
    ) -> Result<Vec<continuous::WindowRow>, StoreError> {
        let sql = format!(
            "SELECT start_millis, lane, state FROM kvouch_window WHERE series = $1 AND start_millis IN \
             (SELECT DISTINCT start_millis FROM kvouch_window WHERE series = $1 AND start_millis >= $2 AND start_millis < $3 \
              ORDER BY start_millis LIMIT {limit}) ORDER BY start_millis, lane"
        );
        self.select(
            Statement::once(sql, [series(cluster, "", topic), Value::Int(starts.start), Value::Int(starts.end)]),
            |row| {
                Some(continuous::WindowRow {
                    start_millis: row[0].int()?,
                    client: row[1].take_text()?.into(),
                    bytes: row[2].take_bytes()?,
                })
            },
        )
        .await
    }

    /// Each entry's position and JSON, in the order in which they were stored.
    pub async fn trail(&self, query: TrailQuery) -> Result<Vec<(i64, String)>, StoreError> {
        self.check_question(query.cluster.as_deref(), query.since, query.until).await?;
        let time = |at: Option<Timestamp>| at.map(|at| Value::Int(at.millis()));
        let conditions = [
            ("position >", Some(Value::Int(query.after.unwrap_or(0)))),
            ("cluster =", query.cluster.as_deref().map(Value::name)),
            ("kind =", query.kind.map(|kind| Value::Text(kind.name().into()))),
            ("group_id =", query.group_id.as_deref().map(Value::name)),
            ("topic =", query.topic.as_deref().map(Value::name)),
            ("at_millis >=", time(query.since)),
            ("at_millis <=", time(query.until)),
        ];
        let set = conditions.into_iter().filter_map(|(test, value)| Some((test, value?)));
        let (tests, values): (Vec<String>, Row) =
            (1..).zip(set).map(|(number, (test, value))| (format!("{test} ${number}"), value)).unzip();
        let sql = format!(
            "SELECT position, json FROM kvouch_trail WHERE {} ORDER BY position LIMIT {}",
            tests.join(" AND "),
            query.limit
        );
        self.select(Statement::once(sql, values), |row| Some((row[0].int()?, row[1].take_text()?))).await
    }

    /// The next notifications that are not settled, oldest first, each with the position to go on `after`.
    pub async fn waiting(&self, after: i64, limit: usize) -> Result<Vec<(i64, Notification)>, StoreError> {
        let sql = format!(
            "SELECT position, id, receiver, at_millis, json, fingerprint FROM kvouch_outbox \
             WHERE settled = 0 AND position > $1 ORDER BY position LIMIT {limit}"
        );
        self.select(Statement::once(sql, [Value::Int(after)]), |row| {
            let (id, receiver, at) = (row[1].take_text()?, row[2].take_text()?.into(), row[3].int()?);
            Some((
                row[0].int()?,
                Notification {
                    id,
                    receiver,
                    fingerprint: row[5].int()? as u64,
                    at: Timestamp::from_millis(at),
                    json: row[4].take_text()?,
                },
            ))
        })
        .await
    }

    /// Each receiver for which one of these notifications was stored: the notification's id, and the receiver's name and fingerprint.
    pub async fn recipients(&self, ids: Vec<String>) -> Result<Vec<(String, Text, u64)>, StoreError> {
        let asking = Statement::each(
            "SELECT id, receiver, fingerprint FROM kvouch_outbox WHERE id = $1",
            ids.into_iter().map(|id| vec![Value::Text(id)]),
        );
        self.select(asking, |row| Some((row[0].take_text()?, row[1].take_text()?.into(), row[2].int()? as u64))).await
    }

    /// A question that can only have an empty answer would tell an auditor that nothing happened.
    pub(crate) async fn check_question(
        &self,
        cluster: Option<&str>,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
    ) -> Result<(), StoreError> {
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
            return Err(StoreError::BadInput(format!(
                "the range begins at {since}, which is after its end at {until}"
            )));
        }
        let Some(cluster) = cluster else { return Ok(()) };
        let known = self
            .select(Statement::once("SELECT name FROM kvouch_cluster ORDER BY name", []), |row| row[0].take_text())
            .await?;
        match known.iter().any(|name| name == cluster) {
            true => Ok(()),
            false => Err(StoreError::BadInput(format!(
                "the store has no cluster {cluster:?}: it has {}",
                words::list_all(known)
            ))),
        }
    }

    pub(crate) async fn select<T>(
        &self,
        statement: Statement,
        read: impl Fn(&mut Row) -> Option<T>,
    ) -> Result<Vec<T>, StoreError> {
        let rows: Option<Vec<T>> = self.transact(vec![statement]).await?.iter_mut().map(read).collect();
        rows.ok_or_else(|| self.failed("a row is damaged".into()))
    }
}
