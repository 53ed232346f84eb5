//! The history of each group and topic.
//!
//! A row's `minute` is its minute since 1970. That of a point for less than a minute is far greater than any minute:
//! its start in milliseconds times 60,000, plus its width in milliseconds.

use std::time::Duration;

use kvouch_core::Timestamp;

use crate::sql::{Row, Statement, Value, series};
use crate::{Point, Store, StoreError};

const MINUTE_MILLIS: i64 = 60_000;
const LEAST_SHORT_KEY: i64 = 1_000_000_000_000;
/// After this, points are rolled up into one a quarter of an hour.
const FINE_MINUTES: i64 = 6 * 60;

pub(crate) fn row(cluster: &str, point: &Point) -> Row {
    let thousandths = |figure: Option<f64>| figure.map(|figure| (figure * 1000.0).round() as i64).into();
    let key = match i64::try_from(point.width.as_millis()) {
        Ok(width) if width < MINUTE_MILLIS => point.at.millis().saturating_mul(MINUTE_MILLIS).saturating_add(width),
        _ => point.at.millis() / MINUTE_MILLIS,
    };
    vec![
        series(cluster, &point.group_id, &point.topic),
        Value::Int(key),
        Value::Int(point.verdict.into()),
        point.lag.and_then(|lag| i64::try_from(lag).ok()).into(),
        thousandths(point.oldest_unread_age_seconds),
        thousandths(point.drain_eta_seconds),
        thousandths(point.remaining_budget_seconds),
        thousandths(point.consumed_per_second),
        thousandths(point.produced_per_second),
    ]
}

/// Rolls points up, and removes those from before `oldest`.
pub(crate) fn tidying(now: Timestamp, oldest: Timestamp) -> [Statement; 4] {
    let minute = format!(
        "(CASE WHEN minute < {LEAST_SHORT_KEY} THEN minute ELSE minute / {MINUTE_MILLIS} / {MINUTE_MILLIS} END)"
    );
    let fine_from = || [Value::Int((now.millis() / MINUTE_MILLIS - FINE_MINUTES) / 15 * 15)];
    let oldest = || [Value::Int(oldest.millis() / MINUTE_MILLIS)];
    let roll_up = format!(
        "INSERT INTO kvouch_point_quarter \
         SELECT series, {minute} / 15 * 15, MAX(verdict), MAX(lag), MAX(age), MAX(eta), MIN(budget), \
                CAST(AVG(consumed) AS BIGINT), CAST(AVG(produced) AS BIGINT) \
         FROM kvouch_point_minute WHERE {minute} < $1 GROUP BY 1, 2 ON CONFLICT DO NOTHING"
    );
    let removal = format!("DELETE FROM kvouch_point_minute WHERE {minute} < $1");
    [
        Statement::once(roll_up, fine_from()),
        Statement::once(&removal, fine_from()),
        Statement::once(removal, oldest()),
        Statement::once("DELETE FROM kvouch_point_quarter WHERE minute < $1", oldest()),
    ]
}

impl Store {
    /// Oldest first, each at the start of its span.
    pub async fn history(
        &self,
        cluster: &str,
        group: &str,
        topic: &str,
        since: Timestamp,
        until: Timestamp,
        limit: usize,
    ) -> Result<Vec<Point>, StoreError> {
        self.check_question(None, Some(since), Some(until)).await?;
        let part = |table: &str, start: &str, width: &str, keys: &str| {
            format!(
                "SELECT minute {start} {MINUTE_MILLIS} AS start_millis, CAST({width} AS BIGINT), \
                 verdict, lag, age, eta, budget, consumed, produced \
                 FROM kvouch_point_{table} WHERE series = $1 AND minute BETWEEN {keys}"
            )
        };
        let parts = [
            part("quarter", "*", &(15 * MINUTE_MILLIS).to_string(), "$2 AND $3"),
            part("minute", "*", &MINUTE_MILLIS.to_string(), "$2 AND $3"),
            part("minute", "/", &format!("minute % {MINUTE_MILLIS}"), "$4 AND $5"),
        ];
        let sql = format!("{} ORDER BY start_millis LIMIT {limit}", parts.join(" UNION ALL "));
        let short = |millis: i64| millis.saturating_mul(MINUTE_MILLIS).max(LEAST_SHORT_KEY);
        let (since, until) = (since.millis(), until.millis());
        let keys = [since / MINUTE_MILLIS, until / MINUTE_MILLIS, short(since), short(until + 1) - 1];
        let values: Row = [series(cluster, group, topic)].into_iter().chain(keys.map(Value::Int)).collect();
        self.select(Statement::once(sql, values), |row| {
            let figure = |column: usize| row[column].int().map(|thousandths| thousandths as f64 / 1000.0);
            Some(Point {
                group_id: group.into(),
                topic: topic.into(),
                at: Timestamp::from_millis(row[0].int()?),
                width: Duration::from_millis(row[1].int()?.try_into().ok()?),
                verdict: row[2].int()?.try_into().ok()?,
                lag: row[3].int().map(i64::unsigned_abs),
                oldest_unread_age_seconds: figure(4),
                drain_eta_seconds: figure(5),
                remaining_budget_seconds: figure(6),
                consumed_per_second: figure(7),
                produced_per_second: figure(8),
            })
        })
        .await
    }
}
