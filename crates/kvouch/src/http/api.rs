//! `/api/v1`. The comments on the query types become the descriptions in the OpenAPI document.

use std::borrow::Cow;
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use kvouch_core::diff::MirrorStatus;
use kvouch_core::finding::Verdict;
use kvouch_core::pattern::Pattern;
use kvouch_core::{Text, Timestamp, words};
use kvouch_engine::runtime::Snapshot;
use kvouch_store::{TrailKind, TrailQuery};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Problem, Site, paging};
use crate::output::{AlertJson, ClusterJson, LagJson, LogJson, MirrorJson, PointJson, WatchedJson, copy_verdict};

pub(super) const HISTORY_SECONDS: f64 = 3600.0;

pub(super) type Asked<T> = Result<Query<T>, QueryRejection>;
pub(super) type Swept = (Text, Option<Arc<Snapshot>>);

#[derive(Serialize, JsonSchema)]
pub(super) struct Page<'a, T> {
    items: Vec<T>,
    /// The cursor for the next page; null on the last.
    next: Option<String>,
    /// How fresh and whole each cluster's answer is. An empty list of items shows nothing unless these are in order.
    clusters: Vec<ClusterJson<'a>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NowQuery {
    /// A cluster's name.
    pub cluster: Option<String>,
    /// A name, or a glob with * and ?.
    group: Option<String>,
    /// A name, or a glob with * and ?.
    topic: Option<String>,
    /// Verdicts or statuses, with commas between. For alerts: states, severities or kinds. Any one must match.
    is: Option<String>,
    /// From 1 to 1000. The default is 100.
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LagQuery {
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
pub(super) struct HistoryQuery {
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PastQuery {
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

pub(super) struct Filter {
    group: Option<Pattern>,
    topic: Option<Pattern>,
    words: Vec<String>,
}

impl NowQuery {
    /// A mistyped word would match nothing, and so read as "all is well".
    pub fn filter(&self, known: &[&str]) -> Result<Filter, Problem> {
        let pattern = |text: &Option<String>| text.as_deref().map(str::parse).transpose().map_err(Problem::bad_request);
        let words: Vec<String> =
            self.is.iter().flat_map(|words| words.split(',')).map(|word| word.trim().to_lowercase()).collect();
        if let Some(word) = words.iter().find(|word| !known.contains(&word.as_str())) {
            return Err(Problem::bad_request(format!(
                "`is` can't be {word:?} here: it takes {}",
                words::list_all(known)
            )));
        }
        Ok(Filter { group: pattern(&self.group)?, topic: pattern(&self.topic)?, words })
    }

    pub fn answer<T: Serialize>(&self, swept: &[Swept], items: Vec<(paging::Key<'_>, T)>) -> Result<Response, Problem> {
        let (items, next) = paging::page(items, self.cursor.as_deref(), self.limit)?;
        Ok(page(swept, items, next))
    }
}

impl Filter {
    pub fn passes(&self, group: Option<&str>, topic: Option<&str>, words: &[&str]) -> bool {
        // What is known only of a whole group or cluster bears on each of its parts.
        let fits = |pattern: &Option<Pattern>, name: Option<&str>| {
            pattern.as_ref().zip(name).is_none_or(|(pattern, name)| pattern.matches(name))
        };
        fits(&self.group, group)
            && fits(&self.topic, topic)
            && (self.words.is_empty() || self.words.iter().any(|word| words.contains(&word.as_str())))
    }
}

pub(super) fn page<T: Serialize>(swept: &[Swept], items: Vec<T>, next: Option<String>) -> Response {
    let clusters = swept.iter().map(|(name, snapshot)| ClusterJson::new(name, snapshot.as_deref())).collect();
    Json(Page { items, next, clusters }).into_response()
}

pub(super) fn chosen(site: &Site, name: Option<&str>) -> Result<Vec<Swept>, Problem> {
    let all = site.board.clusters();
    match name {
        Some(name) if all.iter().all(|(known, _)| **known != *name) => {
            let known = words::list_all(all.iter().map(|(known, _)| known));
            Err(Problem::new(StatusCode::NOT_FOUND, format!("there is no cluster {name:?}: those watched are {known}")))
        }
        _ => Ok(all.into_iter().filter(|(known, _)| name.is_none_or(|name| **known == *name)).collect()),
    }
}

/// Each cluster that has been swept, with why its figures are unknown if they are stale.
fn snapshots(swept: &[Swept]) -> impl Iterator<Item = (&str, &Snapshot, Option<String>)> {
    swept.iter().filter_map(|(name, snapshot)| {
        let snapshot = snapshot.as_deref()?;
        let stale = snapshot
            .is_stale()
            .then(|| format!("the last sweep was {} ago", words::duration(snapshot.age().as_secs_f64())));
        Some((&**name, snapshot, stale))
    })
}

pub(super) async fn clusters(State(site): State<Site>) -> Response {
    let swept = site.board.clusters();
    let rules = site.rules();
    let items = swept.iter().map(|(name, snapshot)| WatchedJson {
        cluster: ClusterJson::new(name, snapshot.as_deref()),
        poll_interval_seconds: rules.poll_interval.as_secs_f64(),
        flags: rules.flags.get(&**name).map_or(&[], Vec::as_slice),
        lag_flags: &rules.lag_flags,
    });
    page(&swept, items.collect(), None)
}

pub(super) async fn lag(State(site): State<Site>, query: Asked<LagQuery>) -> Result<Response, Problem> {
    let Query(LagQuery { cluster, group, topic, is, partitions, limit, cursor }) = query?;
    let query = NowQuery { cluster, group, topic, is, limit, cursor };
    let (swept, filter) = (chosen(&site, query.cluster.as_deref())?, query.filter(&kvouch_core::lag::words())?);
    let mut items = Vec::new();
    for (cluster, snapshot, stale) in snapshots(&swept) {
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

pub(super) async fn partitions(State(site): State<Site>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    if query.group.is_some() {
        return Err(Problem::bad_request("partitions belong to no group: filter them by topic"));
    }
    let (swept, filter) = (chosen(&site, query.cluster.as_deref())?, query.filter(&kvouch_core::replicas::words())?);
    let mut items = Vec::new();
    for (cluster, snapshot, stale) in snapshots(&swept) {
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

pub(super) async fn alerts(State(site): State<Site>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    let (swept, filter) = (chosen(&site, query.cluster.as_deref())?, query.filter(&kvouch_core::alert::words())?);
    let (alerts, mut items) = (site.board.alerts(|_| true), Vec::new());
    for (cluster, alert) in alerts.iter().filter(|(cluster, _)| swept.iter().any(|(name, _)| name == cluster)) {
        let (group, topic) = (alert.subject.group_id.as_deref(), alert.subject.topic.as_deref());
        if filter.passes(group, topic, &[alert.state.name(), alert.complaint.severity.name(), alert.kind.name()]) {
            let key = (&**cluster, group.unwrap_or_default(), topic.unwrap_or_default(), alert.kind as i32);
            items.push((key, AlertJson::new(Some(cluster), alert)));
        }
    }
    query.answer(&swept, items)
}

/// A cluster or a topic matches on either side.
pub(super) async fn mirrors(State(site): State<Site>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    if query.group.is_some() {
        return Err(Problem::bad_request("mirrors belong to no group: filter them by topic"));
    }
    let verdicts = Verdict::ALL.map(copy_verdict);
    let filter = query.filter(&[&verdicts[..], &MirrorStatus::ALL.map(MirrorStatus::name)].concat())?;
    let mirrors: Vec<_> = site.board.mirrors().iter().map(|mirror| (mirror.names.clone(), mirror.report())).collect();
    let cluster = query.cluster.as_deref();
    let swept =
        chosen(&site, cluster.filter(|name| mirrors.iter().all(|(names, _)| *names.clusters.source != **name)))?;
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

pub(super) async fn history(State(site): State<Site>, query: Asked<HistoryQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    let swept = chosen(&site, query.cluster.as_deref())?;
    let [(cluster, _)] = &swept[..] else {
        return Err(Problem::bad_request("several clusters are watched: name one with `cluster`"));
    };
    let until = query.until.unwrap_or_else(|| jiff::Timestamp::now().into());
    let cursor = paging::decode(query.cursor.as_deref())?;
    let since = cursor.or(query.since).unwrap_or(until.plus(-HISTORY_SECONDS));
    let limit = paging::limit(query.limit)?;
    let mut points = site.store.history(cluster, &query.group, &query.topic, since, until, limit + 2).await?;
    // After a change of the poll interval, a cursor can lie inside a minute whose point has been given.
    points.retain(|point| Some(point.at) >= cursor);
    let poll_interval = site.rules().poll_interval;
    let next = points.get(limit).and_then(|point| paging::encode(&point.at));
    Ok(page(
        &swept,
        points.iter().take(limit).map(|point| PointJson::new(cluster, point, poll_interval)).collect(),
        next,
    ))
}

pub(super) async fn trail(State(site): State<Site>, query: Asked<PastQuery>) -> Result<Response, Problem> {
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
    let entries = site.store.trail(wanted).await?;
    let next = entries.get(limit).and_then(|_| paging::encode(&entries[limit - 1].0));
    let items: Result<Vec<_>, _> =
        entries.into_iter().take(limit).map(|(_, json)| RawValue::from_string(json)).collect();
    let items = items.map_err(|error| {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("an entry in the store is damaged: {error}"))
    })?;
    Ok(page(&site.board.clusters(), items, next))
}

pub fn trail_kind(name: &str) -> Result<TrailKind, String> {
    match name.to_lowercase().as_str() {
        "lag" => Ok(TrailKind::Lag),
        "alert" => Ok(TrailKind::Alert),
        "event" => Ok(TrailKind::Event),
        "finding" => Ok(TrailKind::Finding),
        _ => Err(format!("{name:?} is not a type in the trail: write lag, alert, event or finding")),
    }
}

pub(super) async fn reload(State(site): State<Site>) -> Result<StatusCode, Problem> {
    let stopping = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping");
    let (reply, outcome) = tokio::sync::oneshot::channel();
    site.reloads.send(reply).await.map_err(|_| stopping())?;
    outcome.await.map_err(|_| stopping())?.map_err(|error| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, error))?;
    Ok(StatusCode::NO_CONTENT)
}
