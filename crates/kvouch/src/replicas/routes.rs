//! `/api/v1/partitions`.

use std::borrow::Cow;

use axum::extract::{FromRef, Query, State};
use axum::response::Response;
use kvouch_engine::runtime::SnapshotCache;

use super::json::LogJson;
use crate::http::list::{Asked, NowQuery, chosen, page, sweeps};
use crate::http::{Operation, Problem, RouteState, Routes, paging};

pub fn routes<S: RouteState>() -> Routes<S>
where
    SnapshotCache: FromRef<S>,
{
    Routes::default().get(
        "/api/v1/partitions",
        partitions,
        Operation::new("The latest report on each partition's replicas").query::<NowQuery>().lists::<LogJson<'_>>(),
    )
}

async fn partitions(State(snapshots): State<SnapshotCache>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    if query.group.is_some() {
        return Err(Problem::bad_request("partitions belong to no group: filter them by topic"));
    }
    let (swept, filter) =
        (chosen(snapshots.clusters(), query.cluster.as_deref())?, query.filter(&kvouch_core::replicas::words())?);
    let mut items = Vec::new();
    for (cluster, snapshot, stale) in sweeps(&swept) {
        for known in &snapshot.logs {
            let report = stale.as_ref().map_or(Cow::Borrowed(known), |why| Cow::Owned(known.gone_stale(why)));
            if filter.passes(None, Some(&known.topic), &[report.verdict.name(), report.status.name()]) {
                items.push(((cluster, &*known.topic, "", known.partition), (cluster, report)));
            }
        }
    }
    let (items, next) = paging::page(items, query.cursor.as_deref(), query.limit)?;
    Ok(page(&swept, items.iter().map(|(cluster, report)| LogJson::new(cluster, report)).collect(), next))
}
