//! `/api/v1/trail`.

use axum::extract::{FromRef, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use kvouch_core::Timestamp;
use kvouch_engine::runtime::SnapshotCache;
use kvouch_store::{Store, TrailQuery};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::kind::trail_kind;
use crate::http::list::{Asked, page};
use crate::http::{Operation, Problem, RouteState, Routes, paging};
use kvouch_engine::json::AlertJson;
use kvouch_engine::json::AuditFinding;
use kvouch_engine::json::EventJson;
use kvouch_engine::json::FindingJson;
use kvouch_engine::json::LagJson;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PastQuery {
    /// A cluster's name.
    cluster: Option<String>,
    /// lag, alert, event or finding.
    r#type: Option<String>,
    /// An exact name.
    group: Option<String>,
    /// An exact name.
    topic: Option<String>,
    /// RFC 3339.
    since: Option<Timestamp>,
    /// RFC 3339.
    until: Option<Timestamp>,
    /// From 1 to 1000. The default is 100.
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "the trail is served as it was stored; this only describes it")]
enum TrailEntry<'a> {
    Lag(Box<LagJson<'a>>),
    Alert(AlertJson<'a>),
    Event(EventJson<'a>),
    Finding(FindingJson<'a>),
    AuditFinding(AuditFinding<'a>),
}

pub fn routes<S: RouteState>() -> Routes<S>
where
    SnapshotCache: FromRef<S>,
    Store: FromRef<S>,
{
    Routes::default().get(
        "/api/v1/trail",
        trail,
        Operation::new("Past lag reports, alerts, lasting events and findings, oldest first")
            .query::<PastQuery>()
            .lists::<TrailEntry<'_>>(),
    )
}

async fn trail(
    State(snapshots): State<SnapshotCache>,
    State(store): State<Store>,
    query: Asked<PastQuery>,
) -> Result<Response, Problem> {
    let Query(query) = query?;
    let limit = paging::limit(query.limit)?;
    let wanted = TrailQuery {
        cluster: query.cluster,
        kind: query.r#type.as_deref().map(trail_kind).transpose().map_err(Problem::bad_request)?,
        group_id: query.group,
        topic: query.topic,
        since: query.since,
        until: query.until,
        after: paging::decode(query.cursor.as_deref())?,
        limit: limit + 1,
    };
    let entries = store.trail(wanted).await?;
    let next = entries.get(limit).and_then(|_| paging::encode(&entries[limit - 1].0));
    let items: Result<Vec<_>, _> =
        entries.into_iter().take(limit).map(|(_, json)| RawValue::from_string(json)).collect();
    let items = items.map_err(|error| {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("an entry in the store is damaged: {error}"))
    })?;
    Ok(page(&snapshots.clusters(), items, next))
}
