//! `/api/v1/lag` and `/api/v1/history`.

use std::borrow::Cow;
use std::time::Duration;

use axum::extract::{FromRef, Query, State};
use axum::response::Response;
use kvouch_core::Timestamp;
use kvouch_engine::runtime::SnapshotCache;
use kvouch_store::Store;
use schemars::JsonSchema;
use serde::Deserialize;

use super::json::LagJson;
use super::point_json::PointJson;
use crate::http::list::{Asked, HISTORY_SECONDS, NowQuery, chosen, page, sweeps};
use crate::http::{Operation, Problem, RouteState, Routes, paging};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LagQuery {
    /// A cluster's name.
    cluster: Option<String>,
    /// A name, or a glob with * and ?.
    group: Option<String>,
    /// A name, or a glob with * and ?.
    topic: Option<String>,
    /// Verdicts or statuses, with commas between. Any one must match.
    is: Option<String>,
    /// With false, each item's `partitions` is left empty.
    partitions: Option<bool>,
    /// From 1 to 1000. The default is 100.
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HistoryQuery {
    /// A cluster's name. It may be left out where only one is watched.
    cluster: Option<String>,
    /// An exact name.
    group: String,
    /// An exact name.
    topic: String,
    /// RFC 3339. The default is an hour before `until`.
    since: Option<Timestamp>,
    /// RFC 3339. The default is now.
    until: Option<Timestamp>,
    /// From 1 to 1000. The default is 100.
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// The time between sweeps, as the config in force has it.
pub struct PollInterval(pub Duration);

pub fn routes<S: RouteState>() -> Routes<S>
where
    SnapshotCache: FromRef<S>,
    Store: FromRef<S>,
    PollInterval: FromRef<S>,
{
    Routes::default()
        .get(
            "/api/v1/lag",
            lag,
            Operation::new("The latest report for each group and topic").query::<LagQuery>().lists::<LagJson<'_>>(),
        )
        .get(
            "/api/v1/history",
            history,
            Operation::new("One group and topic over time").query::<HistoryQuery>().lists::<PointJson<'_>>(),
        )
}

async fn lag(State(snapshots): State<SnapshotCache>, query: Asked<LagQuery>) -> Result<Response, Problem> {
    let Query(LagQuery { cluster, group, topic, is, partitions, limit, cursor }) = query?;
    let query = NowQuery { cluster, group, topic, is, limit, cursor };
    let (swept, filter) =
        (chosen(snapshots.clusters(), query.cluster.as_deref())?, query.filter(&kvouch_core::lag::words())?);
    let mut items = Vec::new();
    for (cluster, snapshot, stale) in sweeps(&swept) {
        for known in &snapshot.lag {
            let report = stale.as_ref().map_or(Cow::Borrowed(known), |why| Cow::Owned(known.gone_stale(why)));
            if filter.passes(
                Some(&known.group_id),
                known.topic.as_deref(),
                &[report.verdict.name(), report.status.name()],
            ) {
                items.push((
                    (cluster, &*known.group_id, known.topic.as_deref().unwrap_or_default(), 0),
                    (cluster, report),
                ));
            }
        }
    }
    let (items, next) = paging::page(items, query.cursor.as_deref(), query.limit)?;
    let json = if partitions == Some(false) { LagJson::without_partitions } else { LagJson::new };
    Ok(page(&swept, items.iter().map(|(cluster, report)| json(cluster, report)).collect(), next))
}

async fn history(
    State(snapshots): State<SnapshotCache>,
    State(store): State<Store>,
    State(PollInterval(poll_interval)): State<PollInterval>,
    query: Asked<HistoryQuery>,
) -> Result<Response, Problem> {
    let Query(query) = query?;
    let swept = chosen(snapshots.clusters(), query.cluster.as_deref())?;
    let [(cluster, _)] = &swept[..] else {
        return Err(Problem::bad_request("several clusters are watched: name one with `cluster`"));
    };
    let until = query.until.unwrap_or_else(|| jiff::Timestamp::now().into());
    let cursor = paging::decode(query.cursor.as_deref())?;
    let since = cursor.or(query.since).unwrap_or(until.plus(-HISTORY_SECONDS));
    let limit = paging::limit(query.limit)?;
    let mut points = store.history(cluster, &query.group, &query.topic, since, until, limit + 2).await?;
    // After a change of the poll interval, a cursor can lie inside a minute whose point has been given.
    points.retain(|point| Some(point.at) >= cursor);
    let next = points.get(limit).and_then(|point| paging::encode(&point.at));
    Ok(page(
        &swept,
        points.iter().take(limit).map(|point| PointJson::new(cluster, point, poll_interval)).collect(),
        next,
    ))
}
