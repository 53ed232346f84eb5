//! The routes about partitions' replicas.

use axum::extract::{FromRef, Query, State};
use axum::response::Response;
use kvouch_core::replicas::{LogReport, Status, Verdict};
use kvouch_engine::runtime::SnapshotCache;

use super::json::LogJson;
use super::overview::{TopicJson, worst_topics};
use crate::alert::overview::{OverviewJson, OverviewQuery};
use crate::http::list::{Asked, NowQuery, chosen, page, sweeps};
use crate::http::{Operation, Problem, RouteState, Routes, paging};

pub fn routes<S: RouteState>() -> Routes<S>
where
    SnapshotCache: FromRef<S>,
{
    Routes::default()
        .get(
            "/api/v1/partitions",
            partitions,
            Operation::new("The latest report on each partition's replicas").query::<NowQuery>().lists::<LogJson<'_>>(),
        )
        .get(
            "/api/v1/overview/topics",
            overview,
            Operation::new("The worst topics with partitions that are not ok, and totals of all such topics")
                .query::<OverviewQuery>()
                .answers::<OverviewJson<'_, TopicJson<'_>>>(),
        )
}

async fn partitions(State(snapshots): State<SnapshotCache>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    if query.group.is_some() {
        return Err(Problem::bad_request("partitions belong to no group: filter them by topic"));
    }
    let (swept, filter) =
        (chosen(snapshots.clusters(), query.cluster.as_deref())?, query.filter(&kvouch_core::replicas::words())?);
    let (sweeps, mut items) = (sweeps(&swept), Vec::new());
    for sweep in &sweeps {
        for report in &sweep.snapshot.logs {
            let (verdict, status) = sweep.fresh((report.verdict, report.status), (Verdict::Unknown, Status::Unknown));
            if filter.passes(None, Some(&report.topic), &[verdict.name(), status.name()]) {
                items.push(((sweep.cluster, &*report.topic, "", report.partition), (sweep, report)));
            }
        }
    }
    let (items, next) = paging::page(items, query.cursor.as_deref(), query.limit)?;
    let items: Vec<_> =
        items.iter().map(|(sweep, one)| (sweep.cluster, sweep.report(*one, LogReport::gone_stale))).collect();
    Ok(page(&swept, items.iter().map(|(cluster, report)| LogJson::new(cluster, report)).collect(), next))
}

async fn overview(State(snapshots): State<SnapshotCache>, query: Asked<OverviewQuery>) -> Result<Response, Problem> {
    query?.0.answer(snapshots.clusters(), worst_topics).await
}
