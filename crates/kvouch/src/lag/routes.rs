//! The routes about groups' backlogs.

use std::time::Duration;

use axum::extract::{FromRef, Query, State};
use axum::response::Response;
use kvouch_core::Timestamp;
use kvouch_core::lag::{Status, TopicReport, Verdict};
use kvouch_engine::runtime::SnapshotCache;
use kvouch_store::Store;
use schemars::JsonSchema;
use serde::Deserialize;

use super::overview::worst_groups;
use super::point_json::PointJson;
use crate::alert::overview::{OverviewJson, OverviewQuery};
use crate::http::list::{Asked, HISTORY_SECONDS, NowQuery, chosen, page, sweeps};
use crate::http::{Operation, Problem, RouteState, Routes, paging};
use kvouch_engine::json::LagJson;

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
        .get(
            "/api/v1/overview/groups",
            overview,
            Operation::new("The worst pairs of group and topic, and totals of all")
                .query::<OverviewQuery>()
                .answers::<OverviewJson<'_, LagJson<'_>>>(),
        )
}

async fn lag(State(snapshots): State<SnapshotCache>, query: Asked<LagQuery>) -> Result<Response, Problem> {
    let Query(LagQuery { cluster, group, topic, is, partitions, limit, cursor }) = query?;
    let query = NowQuery { cluster, group, topic, is, limit, cursor };
    let (swept, filter) =
        (chosen(snapshots.clusters(), query.cluster.as_deref())?, query.filter(&kvouch_core::lag::words())?);
    let (sweeps, mut items) = (sweeps(&swept), Vec::new());
    for sweep in &sweeps {
        for report in &sweep.snapshot.lag {
            let (verdict, status) = sweep.fresh((report.verdict, report.status), (Verdict::Unknown, Status::Unknown));
            let (group, topic) = (&*report.group_id, report.topic.as_deref());
            if filter.passes(Some(group), topic, &[verdict.name(), status.name()]) {
                items.push(((sweep.cluster, group, topic.unwrap_or_default(), 0), (sweep, report)));
            }
        }
    }
    let (items, next) = paging::page(items, query.cursor.as_deref(), query.limit)?;
    let items: Vec<_> =
        items.iter().map(|(sweep, one)| (sweep.cluster, sweep.report(*one, TopicReport::gone_stale))).collect();
    let json = if partitions == Some(false) { LagJson::without_partitions } else { LagJson::new };
    Ok(page(&swept, items.iter().map(|(cluster, report)| json(cluster, report)).collect(), next))
}

async fn overview(State(snapshots): State<SnapshotCache>, query: Asked<OverviewQuery>) -> Result<Response, Problem> {
    query?.0.answer(snapshots.clusters(), worst_groups).await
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
