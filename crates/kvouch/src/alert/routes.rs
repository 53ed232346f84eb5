//! `/api/v1/alerts`.

use axum::extract::{FromRef, Query, State};
use axum::response::Response;
use kvouch_engine::runtime::SnapshotCache;

use super::json::AlertJson;
use crate::http::list::{Asked, NowQuery, chosen};
use crate::http::{Operation, Problem, RouteState, Routes};

pub fn routes<S: RouteState>() -> Routes<S>
where
    SnapshotCache: FromRef<S>,
{
    Routes::default().get(
        "/api/v1/alerts",
        alerts,
        Operation::new("The alerts that are pending or firing").query::<NowQuery>().lists::<AlertJson<'_>>(),
    )
}

async fn alerts(State(snapshots): State<SnapshotCache>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    let (swept, filter) =
        (chosen(snapshots.clusters(), query.cluster.as_deref())?, query.filter(&kvouch_core::alert::words())?);
    let (alerts, mut items) = (snapshots.alerts(|_| true), Vec::new());
    for (cluster, alert) in alerts.iter().filter(|(cluster, _)| swept.iter().any(|(name, _)| name == cluster)) {
        let (group, topic) = (alert.subject.group_id.as_deref(), alert.subject.topic.as_deref());
        if filter.passes(group, topic, &[alert.state.name(), alert.complaint.severity.name(), alert.kind.name()]) {
            let key = (&**cluster, group.unwrap_or_default(), topic.unwrap_or_default(), alert.kind as i32);
            items.push((key, AlertJson::new(Some(cluster), alert)));
        }
    }
    query.answer(&swept, items)
}
