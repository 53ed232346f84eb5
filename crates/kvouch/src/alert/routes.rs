//! The routes that list open alerts.

use axum::extract::{FromRef, State};
use axum::response::Response;
use kvouch_core::alert::AlertKind;
use kvouch_core::alert::AlertSource;
use kvouch_engine::runtime::SnapshotCache;

use crate::http::list::{Asked, NowQuery, chosen, page};
use crate::http::{Operation, Problem, RouteState, Routes, paging};
use kvouch_engine::json::AlertJson;

pub fn routes<S: RouteState>() -> Routes<S>
where
    SnapshotCache: FromRef<S>,
{
    Routes::default()
        .get(
            "/api/v1/alerts",
            alerts,
            Operation::new("The alerts that are pending or firing").query::<NowQuery>().lists::<AlertJson<'_>>(),
        )
        .get(
            "/api/v1/overview/alerts",
            other_alerts,
            Operation::new("The open alerts that the overviews of groups and of topics do not cover")
                .query::<NowQuery>()
                .lists::<AlertJson<'_>>(),
        )
}

async fn alerts(State(snapshots): State<SnapshotCache>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    list(&snapshots, &query?.0, |_| true)
}

async fn other_alerts(State(snapshots): State<SnapshotCache>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    list(&snapshots, &query?.0, |kind| !matches!(AlertSource::of(kind), AlertSource::Lag | AlertSource::Replicas))
}

fn list(snapshots: &SnapshotCache, query: &NowQuery, is_listed: fn(AlertKind) -> bool) -> Result<Response, Problem> {
    let (swept, filter) =
        (chosen(snapshots.clusters(), query.cluster.as_deref())?, query.filter(&kvouch_core::alert::words())?);
    let (alerts, mut items) = (snapshots.alerts(|_| true), Vec::new());
    let chosen = alerts.iter().filter(|(cluster, _)| swept.iter().any(|(name, _)| name == cluster));
    for (cluster, alert) in chosen.flat_map(|(cluster, alerts)| alerts.iter().map(move |one| (cluster, one))) {
        let (group, topic) = (alert.subject.group_id.as_deref(), alert.subject.topic.as_deref());
        let words = [alert.state.name(), alert.details.severity.name(), alert.kind.name()];
        if is_listed(alert.kind) && filter.passes(group, topic, &words) {
            let key = (&**cluster, group.unwrap_or_default(), topic.unwrap_or_default(), alert.kind as i32);
            items.push((key, (cluster, alert)));
        }
    }
    let (items, next) = paging::page(items, query.cursor.as_deref(), query.limit)?;
    Ok(page(&swept, items.iter().map(|(cluster, alert)| AlertJson::new(Some(cluster), alert)).collect(), next))
}
