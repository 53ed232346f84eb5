//! What the routes that list have in common. The comments on query types become descriptions in the OpenAPI document.

use std::borrow::Cow;
use std::sync::Arc;

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use kvouch_core::pattern::Pattern;
use kvouch_core::{Text, words};
use kvouch_engine::jobs::ClusterSnapshot;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cluster_json::ClusterJson;
use super::paging;
use super::problem::Problem;

pub const HISTORY_SECONDS: f64 = 3600.0;

/// A query whose rejection the handler turns into a `Problem`.
pub type Asked<T> = Result<Query<T>, QueryRejection>;
/// A cluster's name, and its latest sweep if it has had one.
pub type Swept = (Text, Option<Arc<ClusterSnapshot>>);

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Page<'a, T> {
    /// In the order of names or of time.
    items: Vec<T>,
    /// The cursor for the next page; null on the last.
    next: Option<String>,
    /// How fresh and whole each cluster's answer is. An empty list of items shows nothing unless these are in order.
    clusters: Vec<ClusterJson<'a>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NowQuery {
    /// A cluster's name.
    pub cluster: Option<String>,
    /// A name, or a glob with * and ?.
    pub group: Option<String>,
    /// A name, or a glob with * and ?.
    pub topic: Option<String>,
    /// Verdicts or statuses, with commas between. For alerts: states, severities or kinds. Any one must match.
    pub is: Option<String>,
    /// From 1 to 1000. The default is 100.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

pub struct Filter {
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

pub fn page<T: Serialize>(swept: &[Swept], items: Vec<T>, next: Option<String>) -> Response {
    Json(Page { items, next, clusters: cluster_states(swept) }).into_response()
}

pub fn cluster_states(swept: &[Swept]) -> Vec<ClusterJson<'_>> {
    swept.iter().map(|(name, snapshot)| ClusterJson::new(name, snapshot.as_deref())).collect()
}

/// The cluster of that name or, without a name, all.
pub fn chosen(all: Vec<Swept>, name: Option<&str>) -> Result<Vec<Swept>, Problem> {
    match name {
        Some(name) if all.iter().all(|(known, _)| **known != *name) => {
            let known = words::list_all(all.iter().map(|(known, _)| known));
            Err(Problem::new(StatusCode::NOT_FOUND, format!("there is no cluster {name:?}: those watched are {known}")))
        }
        _ => Ok(all.into_iter().filter(|(known, _)| name.is_none_or(|name| **known == *name)).collect()),
    }
}

/// A cluster's latest sweep.
pub struct Sweep<'a> {
    pub cluster: &'a str,
    pub snapshot: &'a ClusterSnapshot,
    /// Why every figure is unknown, if the sweep is too old.
    stale: Option<String>,
}

impl Sweep<'_> {
    /// A verdict or a status of the sweep, unless that is too old.
    pub fn fresh<T>(&self, value: T, unknown: T) -> T {
        if self.stale.is_some() { unknown } else { value }
    }

    /// A report of the sweep, or what `gone_stale` makes of it if the sweep is too old.
    pub fn report<'r, R: Clone>(&self, report: &'r R, gone_stale: fn(&R, &str) -> R) -> Cow<'r, R> {
        self.stale.as_ref().map_or(Cow::Borrowed(report), |why| Cow::Owned(gone_stale(report, why)))
    }
}

/// Leaves out the clusters that have not been swept yet.
pub fn sweeps(swept: &[Swept]) -> Vec<Sweep<'_>> {
    let sweeps = swept.iter().filter_map(|(cluster, snapshot)| {
        let snapshot = snapshot.as_deref()?;
        let stale = snapshot
            .is_stale()
            .then(|| format!("the last sweep was {} ago", words::duration(snapshot.age().as_secs_f64())));
        Some(Sweep { cluster, snapshot, stale })
    });
    sweeps.collect()
}
