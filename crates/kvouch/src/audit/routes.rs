//! `/api/v1/audits`, `/api/v1/windows` and `/api/v1/records`.

use std::ops::Range;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRef, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use kvouch_core::Timestamp;
use kvouch_core::audit::continuous::{Overview, WindowReport};
use kvouch_core::finding::{Counts, Verdict};
use kvouch_core::recovery::SourceRange;
use kvouch_engine::jobs::AuditReport;
use kvouch_engine::jobs::AuditSnapshot;
use kvouch_engine::recovery::Selection;
use kvouch_engine::runtime::SnapshotCache;
use kvouch_store::{Store, TrailKind, TrailQuery};
use schemars::JsonSchema;
use serde::Deserialize;

use super::continuous_json::{AuditJson, StoredWindowJson};
use super::json::audit_verdict;
use super::records_json::{RecordsJson, WindowFacts};
use crate::http::list::{Asked, HISTORY_SECONDS, NowQuery, Swept, chosen, page};
use crate::http::{Operation, Problem, RouteState, Routes, paging};
use crate::recovery::routes::RecoveryApi;

const MOST_WINDOWS: u32 = 1000;
const MOST_PAST_FINDINGS: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WindowQuery {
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RecordsQuery {
    /// A cluster's name. It may be left out where the topic is audited on only one.
    cluster: Option<String>,
    /// An exact name.
    topic: String,
    /// An exact name. Without it, there are only the producers' findings.
    group: Option<String>,
    /// RFC 3339: records stamped then or later.
    since: Option<Timestamp>,
    /// RFC 3339: records stamped before then.
    until: Option<Timestamp>,
    /// Instead of `since` and `until`: a finding's partition.
    partition: Option<u16>,
    /// Its first offset.
    from: Option<u64>,
    /// Its last offset.
    to: Option<u64>,
}

impl RecordsQuery {
    fn selection(&self) -> Result<Selection, Problem> {
        match (self.since, self.until, self.partition, self.from, self.to) {
            (Some(since), Some(until), None, None, None) if since < until => Ok(Selection::Span(since..until)),
            (Some(since), Some(until), None, None, None) => {
                Err(Problem::bad_request(format!("`since`, {since}, is not before `until`, {until}")))
            }
            (None, None, Some(partition), Some(from), Some(to)) if from <= to && to < i64::MAX as u64 => {
                Ok(Selection::Offsets(SourceRange { partition: partition.into(), from, to }.into()))
            }
            _ => Err(Problem::bad_request("give `since` and `until`, or else `partition` and a range `from` and `to`")),
        }
    }
}

pub fn routes<S: RouteState>() -> Routes<S>
where
    SnapshotCache: FromRef<S>,
    Store: FromRef<S>,
    RecoveryApi: FromRef<S>,
{
    Routes::default()
        .get(
            "/api/v1/audits",
            audits,
            Operation::new("How each continuous audit stands").query::<NowQuery>().lists::<AuditJson<'_>>(),
        )
        .get(
            "/api/v1/windows",
            windows,
            Operation::new("One audit's windows, oldest first").query::<WindowQuery>().lists::<StoredWindowJson<'_>>(),
        )
        .get(
            "/api/v1/records",
            records,
            Operation::new("The records of one window or finding, their findings, and a contract for them")
                .query::<RecordsQuery>()
                .answers::<RecordsJson>(),
        )
}

async fn audits(State(snapshots): State<SnapshotCache>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    let (swept, filter) =
        (chosen(snapshots.clusters(), query.cluster.as_deref())?, query.filter(&Verdict::ALL.map(audit_verdict))?);
    let audits = snapshots
        .all::<AuditReport>(|_| true)
        .into_iter()
        .filter(|audit| swept.iter().any(|(name, _)| *name == audit.cluster));
    let audits: Vec<_> = audits.map(|audit| (audit.overview(), audit)).collect();
    let mut items = Vec::new();
    for (overview, audit) in &audits {
        let passes =
            |group: Option<&str>| filter.passes(group, Some(&audit.topic), &[audit_verdict(overview.verdict())]);
        let mut groups = overview.clients.iter().filter_map(|client| client.group_id.as_deref()).peekable();
        if (groups.peek().is_none() && passes(None)) || groups.any(|group| passes(Some(group))) {
            items.push((
                (&*audit.cluster, &*audit.topic, "", 0),
                AuditJson::new(&audit.cluster, &audit.topic, overview),
            ));
        }
    }
    query.answer(&swept, items)
}

async fn windows(
    State(snapshots): State<SnapshotCache>,
    State(store): State<Store>,
    query: Asked<WindowQuery>,
) -> Result<Response, Problem> {
    let Query(query) = query?;
    let swept = chosen(snapshots.clusters(), query.cluster.as_deref())?;
    let audit = audit_of(&snapshots, &swept, &query.topic)?;
    // The overview is read before the rows, so that it claims no more than the rows hold.
    let overview = audit.overview();
    let until = query.until.unwrap_or_else(|| jiff::Timestamp::now().into());
    let since = paging::decode(query.cursor.as_deref())?.or(query.since).unwrap_or(until.plus(-HISTORY_SECONDS));
    if since > until {
        return Err(Problem::bad_request(format!("the range begins at {since}, which is after its end at {until}")));
    }
    let limit = paging::limit(query.limit)?;
    let windows =
        stored_windows(&store, &audit, &overview, since.millis()..until.millis() + 1, limit as u32 + 1).await?;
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

async fn records(
    State(snapshots): State<SnapshotCache>,
    State(store): State<Store>,
    State(recoveries): State<RecoveryApi>,
    query: Asked<RecordsQuery>,
) -> Result<Json<RecordsJson>, Problem> {
    let Query(query) = query?;
    let (selection, RecordsQuery { cluster, topic, group, .. }) = (query.selection()?, query);
    let audit = audit_of(&snapshots, &chosen(snapshots.clusters(), cluster.as_deref())?, &topic)?;
    let (overview, group) = (audit.overview(), group.as_deref());
    group.map_or(Ok(()), |name| check_group(&overview, name))?;
    let (logged, counts) = match &selection {
        Selection::Span(span) => counted_in(&store, &audit, &overview, group, span).await?,
        Selection::Offsets(_) => Default::default(),
    };
    let (cluster, wanted) = (audit.cluster.clone(), selection.clone());
    let stamped =
        recoveries.run(|recoveries| async move { recoveries.stamped(&cluster, &topic, wanted).await }).await?;
    let (cluster, topic) = (&*audit.cluster, &*audit.topic);
    let mut facts = WindowFacts { cluster, topic, group, selection, stamped, logged, counts, findings: Vec::new() };
    facts.add_shown(&overview);
    // An audit shows only its latest findings.
    if facts.lacks_findings() {
        let wanted = TrailQuery {
            cluster: Some(cluster.into()),
            kind: Some(TrailKind::Finding),
            topic: Some(topic.into()),
            since: Some(facts.start()),
            limit: MOST_PAST_FINDINGS,
            ..TrailQuery::default()
        };
        facts.add_past(store.trail(wanted).await?.iter().filter_map(|(_, json)| serde_json::from_str(json).ok()));
    }
    Ok(Json(facts.into()))
}

/// The records and the findings that the audit has counted in the windows that lie wholly in `span`.
async fn counted_in(
    store: &Store,
    audit: &AuditSnapshot,
    overview: &Overview,
    group: Option<&str>,
    span: &Range<Timestamp>,
) -> Result<(u64, Counts), Problem> {
    let windows =
        stored_windows(store, audit, overview, span.start.millis()..span.end.millis(), MOST_WINDOWS + 1).await?;
    let by_start = windows.chunk_by(|one, other| one.start == other.start);
    // Without every window's counts, missing findings would go unnoticed.
    if by_start.clone().count() > MOST_WINDOWS as usize {
        return Err(Problem::bad_request(format!(
            "the audit has more than {MOST_WINDOWS} windows in that time: ask for less"
        )));
    }
    let (mut logged, mut counts) = (0, Counts::default());
    for same in by_start.filter(|same| same[0].end <= Some(span.end)) {
        let own = same.iter().find(|window| window.group.as_ref().map(|(id, _)| &**id) == group);
        logged += same[0].log.logged;
        counts.add(own.map_or(&same[0].log.counts, |window| &window.counts));
    }
    Ok((logged, counts))
}

fn audit_of(snapshots: &SnapshotCache, swept: &[Swept], topic: &str) -> Result<Arc<AuditSnapshot>, Problem> {
    let mut audits = snapshots.all::<AuditReport>(|_| true);
    audits.retain(|audit| *audit.topic == *topic && swept.iter().any(|(name, _)| *name == audit.cluster));
    match &audits[..] {
        [only] => Ok(only.clone()),
        [] => Err(Problem::new(StatusCode::NOT_FOUND, format!("topic {topic:?} is not among the config's audits"))),
        _ => Err(Problem::bad_request("that topic is audited on several clusters: name one with `cluster`")),
    }
}

/// A mistyped name would read as "nothing happened".
fn check_group(overview: &Overview, name: &str) -> Result<(), Problem> {
    match overview.clients.iter().any(|client| client.group_id.as_deref() == Some(name)) {
        true => Ok(()),
        false => Err(Problem::new(StatusCode::NOT_FOUND, format!("group {name:?} is not audited on that topic"))),
    }
}

async fn stored_windows(
    store: &Store,
    audit: &AuditSnapshot,
    overview: &Overview,
    starts: Range<i64>,
    limit: u32,
) -> Result<Vec<WindowReport>, Problem> {
    overview.windows(store.windows(&audit.cluster, &audit.topic, starts, limit).await?).map_err(|error| {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("a window in the store can't be read: {error}"))
    })
}
