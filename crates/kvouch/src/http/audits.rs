//! `/api/v1/audits` and `/api/v1/windows`.

use std::ops::Range;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use kvouch_core::Timestamp;
use kvouch_core::audit::continuous::{Overview, WindowReport};
use kvouch_core::finding::Verdict;
use kvouch_engine::runtime::AuditSnapshot;
use schemars::JsonSchema;
use serde::Deserialize;

use super::api::{Asked, HISTORY_SECONDS, NowQuery, Swept, chosen, page};
use super::{Problem, Site, paging};
use crate::output::{AuditJson, StoredWindowJson, audit_verdict};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WindowQuery {
    /// A cluster's name. It may be left out where the topic is audited on only one.
    cluster: Option<String>,
    /// An exact name.
    topic: String,
    /// An exact name.
    group: Option<String>,
    /// RFC 3339: windows that start then or later. The default is an hour before `until`.
    since: Option<Timestamp>,
    /// RFC 3339: windows that start then or earlier. The default is now.
    until: Option<Timestamp>,
    /// Of windows, each of which has an item for each group. From 1 to 1000; the default is 100.
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

pub(super) async fn audits(State(site): State<Site>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    let (swept, filter) = (chosen(&site, query.cluster.as_deref())?, query.filter(&Verdict::ALL.map(audit_verdict))?);
    let audits = site.board.audits().into_iter().filter(|audit| swept.iter().any(|(name, _)| *name == audit.cluster));
    let audits: Vec<_> = audits.map(|audit| (audit.overview(), audit)).collect();
    let mut items = Vec::new();
    for (overview, audit) in &audits {
        let passes =
            |group: Option<&str>| filter.passes(group, Some(&audit.topic), &[audit_verdict(overview.verdict())]);
        let mut groups = overview.lanes.iter().filter_map(|lane| lane.group_id.as_deref()).peekable();
        if (groups.peek().is_none() && passes(None)) || groups.any(|group| passes(Some(group))) {
            items.push((
                (&*audit.cluster, &*audit.topic, "", 0),
                AuditJson::new(&audit.cluster, &audit.topic, overview),
            ));
        }
    }
    query.answer(&swept, items)
}

pub(super) async fn windows(State(site): State<Site>, query: Asked<WindowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    let swept = chosen(&site, query.cluster.as_deref())?;
    let audit = audit_of(&site, &swept, &query.topic)?;
    // It is taken first, so that it vouches for no more than the rows hold.
    let overview = audit.overview();
    let until = query.until.unwrap_or_else(|| jiff::Timestamp::now().into());
    let since = paging::decode(query.cursor.as_deref())?.or(query.since).unwrap_or(until.plus(-HISTORY_SECONDS));
    if since > until {
        return Err(Problem::bad_request(format!("the range begins at {since}, which is after its end at {until}")));
    }
    let limit = paging::limit(query.limit)?;
    let windows =
        stored_windows(&site, &audit, &overview, since.millis()..until.millis() + 1, limit as u32 + 1).await?;
    let mut by_start = windows.chunk_by(|one, other| one.start == other.start);
    let mut shown: Vec<_> = by_start.by_ref().take(limit).flatten().collect();
    if let Some(name) = &query.group {
        shown.retain(|window| window.group.as_ref().is_some_and(|(id, _)| **id == **name));
        if shown.is_empty() {
            check_group(&overview, name)?;
        }
    }
    let items = shown.into_iter().map(|window| StoredWindowJson::new(&audit.cluster, &audit.topic, window)).collect();
    Ok(page(&swept, items, by_start.next().and_then(|next| paging::encode(&next[0].start))))
}

pub(super) fn audit_of(site: &Site, swept: &[Swept], topic: &str) -> Result<Arc<AuditSnapshot>, Problem> {
    let mut audits = site.board.audits();
    audits.retain(|audit| *audit.topic == *topic && swept.iter().any(|(name, _)| *name == audit.cluster));
    match &audits[..] {
        [only] => Ok(only.clone()),
        [] => Err(Problem::new(StatusCode::NOT_FOUND, format!("topic {topic:?} is not among the config's audits"))),
        _ => Err(Problem::bad_request("that topic is audited on several clusters: name one with `cluster`")),
    }
}

/// A mistyped name would read as "nothing happened".
pub(super) fn check_group(overview: &Overview, name: &str) -> Result<(), Problem> {
    match overview.lanes.iter().any(|lane| lane.group_id.as_deref() == Some(name)) {
        true => Ok(()),
        false => Err(Problem::new(StatusCode::NOT_FOUND, format!("group {name:?} is not audited on that topic"))),
    }
}

pub(super) async fn stored_windows(
    site: &Site,
    audit: &AuditSnapshot,
    overview: &Overview,
    starts: Range<i64>,
    limit: u32,
) -> Result<Vec<WindowReport>, Problem> {
    overview.windows(site.store.windows(&audit.cluster, &audit.topic, starts, limit).await?).map_err(|error| {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("a window in the store can't be read: {error}"))
    })
}
