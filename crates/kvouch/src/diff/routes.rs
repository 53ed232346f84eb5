//! `/api/v1/mirrors`.

use axum::extract::{FromRef, Query, State};
use axum::response::Response;
use kvouch_core::diff::MirrorStatus;
use kvouch_core::finding::Verdict;
use kvouch_engine::jobs::MirrorStatusReport;
use kvouch_engine::runtime::SnapshotCache;

use super::json::{MirrorJson, copy_verdict};
use crate::http::list::{Asked, NowQuery, chosen};
use crate::http::{Operation, Problem, RouteState, Routes};

pub fn routes<S: RouteState>() -> Routes<S>
where
    SnapshotCache: FromRef<S>,
{
    Routes::default().get(
        "/api/v1/mirrors",
        mirrors,
        Operation::new("The latest report on each mirror").query::<NowQuery>().lists::<MirrorJson<'_>>(),
    )
}

/// A cluster or a topic matches on either side.
async fn mirrors(State(snapshots): State<SnapshotCache>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    if query.group.is_some() {
        return Err(Problem::bad_request("mirrors belong to no group: filter them by topic"));
    }
    let verdicts = Verdict::ALL.map(copy_verdict);
    let filter = query.filter(&[&verdicts[..], &MirrorStatus::ALL.map(MirrorStatus::name)].concat())?;
    let mirrors: Vec<_> = snapshots
        .all::<MirrorStatusReport>(|_| true)
        .iter()
        .map(|mirror| (mirror.names.clone(), mirror.current()))
        .collect();
    let cluster = query.cluster.as_deref();
    let swept = chosen(
        snapshots.clusters(),
        cluster.filter(|name| mirrors.iter().all(|(names, _)| *names.clusters.source != **name)),
    )?;
    let mut items = Vec::new();
    for (names, report) in &mirrors {
        let words = [copy_verdict(report.verdict), report.status.name()];
        let on_cluster = cluster.is_none_or(|name| [&*names.clusters.source, &*names.clusters.target].contains(&name));
        if on_cluster
            && [&names.topics.source, &names.topics.target].iter().any(|topic| filter.passes(None, Some(topic), &words))
        {
            items.push(((&*names.clusters.target, &*names.topics.target, "", 0), MirrorJson::new(names, report)));
        }
    }
    query.answer(&swept, items)
}
