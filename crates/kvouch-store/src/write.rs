//! Every change to a store. Each is one transaction.

use std::collections::BTreeMap;
use std::time::Duration;

use kvouch_core::{Text, Timestamp, checkpoint};
use xxhash_rust::xxh3::xxh3_128;

use crate::sql::{Row, Statement, Value, series};
use crate::{Batch, Epoch, Store, StoreError, TrailEntry, TrailKind, points};

/// A notification that has not been delivered is kept for at least this long, however short the retention.
pub const UNDELIVERED_KEPT: Duration = Duration::from_secs(30 * 86_400);

impl Store {
    /// Stores all of a batch or none. Storing it twice adds nothing.
    pub async fn commit(&self, cluster: &str, epoch: Epoch, batch: Batch) -> Result<(), StoreError> {
        let name = || Value::name(cluster);
        let key_hash = |key: &str| Value::Bytes(xxh3_128(key.as_bytes()).to_be_bytes().into());
        // Of several checkpoints under one key, the last counts.
        let latest: BTreeMap<_, _> = batch.checkpoints.into_iter().map(|one| (one.key.clone(), one)).collect();
        let removal = Statement::each(
            "DELETE FROM kvouch_checkpoint WHERE cluster = $1 AND key_hash = $2",
            latest.values().filter(|one| one.state.is_empty()).map(|one| vec![name(), key_hash(&one.key)]),
        );
        let checkpoints = latest.into_values().filter(|one| !one.state.is_empty()).map(|one| {
            vec![
                name(),
                key_hash(&one.key),
                Value::name(&one.key),
                Value::Int(one.version.into()),
                Value::Bytes(one.state),
            ]
        });
        let notifications = (batch.notifications.into_iter()).map(|one| {
            vec![
                Value::Text(one.id),
                Value::name(&one.receiver),
                Value::Int(one.at.millis()),
                Value::Text(one.json),
                Value::Int(one.fingerprint as i64),
            ]
        });
        let window_key = |(topic, row): &(Text, kvouch_core::audit::continuous::WindowRow)| {
            vec![series(cluster, "", topic), Value::Int(row.start_millis), Value::name(&row.client)]
        };
        let windows = (batch.windows.iter().filter(|(_, row)| !row.bytes.is_empty())).map(|one| {
            [window_key(one), vec![Value::Int(checkpoint::VERSION.into()), Value::Bytes(one.1.bytes.clone())]].concat()
        });
        let statements = vec![
            epoch.fence(),
            removal,
            Statement::each(
                "DELETE FROM kvouch_window WHERE series = $1 AND start_millis = $2 AND lane = $3",
                batch.windows.iter().map(window_key),
            ),
            Statement::each("INSERT INTO kvouch_window VALUES ($1, $2, $3, $4, $5)", windows),
            Statement::each(
                "INSERT INTO kvouch_checkpoint VALUES ($1, $2, $3, $4, $5) \
                 ON CONFLICT (cluster, key_hash) DO UPDATE SET version = excluded.version, state = excluded.state",
                checkpoints,
            ),
            Statement::each(
                "INSERT INTO kvouch_point_minute VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
                batch.points.iter().map(|point| points::row(cluster, point)),
            ),
            Statement::each(
                "INSERT INTO kvouch_trail (id, cluster, at_millis, kind, group_id, topic, json) \
                 VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
                batch.trail.into_iter().map(|entry| trail_row(cluster, entry)),
            ),
            Statement::each(
                "INSERT INTO kvouch_outbox (id, receiver, at_millis, json, fingerprint) \
                 VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
                notifications,
            ),
        ];
        self.transact(statements).await.map(drop)
    }

    /// Notes that these notifications, each named by its receiver and its id, need no further try.
    pub async fn settle(&self, sent: Vec<(Text, String)>) -> Result<(), StoreError> {
        let sql = "UPDATE kvouch_outbox SET settled = 1 WHERE receiver = $1 AND id = $2";
        let rows = sent.into_iter().map(|(receiver, id)| vec![Value::name(&receiver), Value::Text(id)]);
        self.transact(vec![Statement::each(sql, rows)]).await.map(drop)
    }

    /// Rolls history up, and removes all that is older than `retention`, but for lasting events.
    pub async fn tidy(&self, now: Timestamp, retention: Duration) -> Result<(), StoreError> {
        let oldest = now.plus(-retention.as_secs_f64());
        let (history, oldest) = (points::tidying(now, oldest), oldest.millis());
        let others = [
            Statement::once("DELETE FROM kvouch_trail WHERE at_millis < $1 AND kind <> 'event'", [Value::Int(oldest)]),
            // The window at 0 has the records whose timestamps are out of range.
            Statement::once(
                "DELETE FROM kvouch_window WHERE start_millis > 0 AND start_millis < $1",
                [Value::Int(oldest)],
            ),
            Statement::once(
                "DELETE FROM kvouch_outbox WHERE at_millis < $1 AND (settled = 1 OR at_millis < $2)",
                [Value::Int(oldest), Value::Int(now.plus(-UNDELIVERED_KEPT.as_secs_f64()).millis())],
            ),
        ];
        self.transact(history.into_iter().chain(others).collect()).await.map(drop)
    }
}

fn trail_row(cluster: &str, entry: TrailEntry) -> Row {
    let name = |name: Option<String>| name.as_deref().map_or(Value::Null, Value::name);
    let (at, kind) = (Value::Int(entry.at.millis()), Value::Text(entry.kind.name().into()));
    vec![
        Value::Text(entry.id),
        Value::name(cluster),
        at,
        kind,
        name(entry.group_id),
        name(entry.topic),
        Value::Text(entry.json),
    ]
}

impl TrailKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Lag => "lag",
            Self::Alert => "alert",
            Self::Event => "event",
            Self::Finding => "finding",
        }
    }
}
