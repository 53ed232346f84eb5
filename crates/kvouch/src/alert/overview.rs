//! An overview of one area: its worst reports, the firing alerts that those do not account for, and totals of both.
//! The answer's size does not grow with the cluster's.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use kvouch_core::alert::AlertSource;
use kvouch_core::alert::{Alert, AlertState};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::view::subject;
use crate::http::cluster_json::ClusterJson;
use crate::http::list::{Sweep, Swept, chosen, cluster_states, sweeps};
use crate::http::{Problem, paging};
use kvouch_engine::json::AlertJson;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OverviewQuery {
    /// A cluster's name.
    cluster: Option<String>,
    /// Words that are all in an item's name, whatever their case and accents. A name reads "GROUP on TOPIC" or "TOPIC/PARTITION".
    q: Option<String>,
    /// The most items in each list, from 1 to 1000. The default is 100.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OverviewOf{T}")]
pub struct OverviewJson<'a, T> {
    r#type: &'static str,
    /// Counted by verdict.
    reports: Worst<T>,
    /// The firing alerts whose subject has no report that is as bad. Counted by severity.
    alerts: Worst<AlertJson<'a>>,
    /// How fresh and whole each cluster's answer is.
    clusters: Vec<ClusterJson<'a>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Worst{T}")]
pub struct Worst<T> {
    /// The worst of the items that fit `q`, worst first.
    items: Vec<T>,
    /// Counts every item.
    totals: BTreeMap<&'static str, u64>,
    /// Counts the items that fit `q`.
    matching: BTreeMap<&'static str, u64>,
}

impl<T> Worst<T> {
    pub fn map<'a, U>(&'a self, convert: impl Fn(&'a T) -> U) -> Worst<U> {
        Worst {
            items: self.items.iter().map(convert).collect(),
            totals: self.totals.clone(),
            matching: self.matching.clone(),
        }
    }
}

/// An overview that is being made.
pub struct Overview<'a> {
    pub sweeps: Vec<Sweep<'a>>,
    swept: &'a [Swept],
    /// As [`folded`] gives it.
    search: String,
    limit: usize,
}

impl OverviewQuery {
    /// `make` goes through every report, and so runs off the threads that answer probes.
    pub async fn answer(self, all: Vec<Swept>, make: fn(&Overview<'_>) -> Response) -> Result<Response, Problem> {
        let (swept, limit) = (chosen(all, self.cluster.as_deref())?, paging::limit(self.limit)?);
        let search = folded(self.q.unwrap_or_default().trim());
        tokio::task::spawn_blocking(move || make(&Overview { sweeps: sweeps(&swept), swept: &swept, search, limit }))
            .await
            .map_err(|_| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the overview could not be made"))
    }
}

impl Overview<'_> {
    /// Each item comes with the word that it is counted under. `name` gives the text that is searched.
    pub fn worst<T>(
        &self,
        all: impl IntoIterator<Item = (&'static str, T)>,
        name: impl Fn(&T) -> String,
        worst_first: impl Fn(&T, &T) -> Ordering,
    ) -> Worst<T> {
        let mut worst = Worst { items: Vec::new(), totals: BTreeMap::new(), matching: BTreeMap::new() };
        for (word, item) in all {
            *worst.totals.entry(word).or_default() += 1;
            if self.search.is_empty() || self.fits(&name(&item)) {
                *worst.matching.entry(word).or_default() += 1;
                worst.items.push(item);
            }
        }
        paging::keep_first(&mut worst.items, self.limit, worst_first);
        worst
    }

    fn fits(&self, name: &str) -> bool {
        let name = folded(name);
        self.search.split_whitespace().all(|word| name.contains(word))
    }

    /// An alert can outlast the verdict that raised it. `is_reported` says whether its subject's report, in the cluster
    /// that is named, is still as bad.
    pub fn respond<T: Serialize>(
        &self,
        reports: Worst<T>,
        area: AlertSource,
        is_reported: impl Fn(&str, &Alert) -> bool,
    ) -> Response {
        let all = self.sweeps.iter().flat_map(|sweep| sweep.snapshot.alerts.iter().map(|alert| (sweep.cluster, alert)));
        let unreported = all.filter(|(cluster, alert)| {
            alert.state == AlertState::Firing && AlertSource::of(alert.kind) == area && !is_reported(cluster, alert)
        });
        let alerts = self.worst(
            unreported.map(|(cluster, alert)| (alert.details.severity.name(), (cluster, alert))),
            |(_, alert)| subject(alert.subject.group_id.as_deref(), alert.subject.topic.as_deref()),
            |one, other| urgency(one).cmp(&urgency(other)),
        );
        let alerts = alerts.map(|(cluster, alert)| AlertJson::new(Some(cluster), alert));
        Json(OverviewJson { r#type: "overview", reports, alerts, clusters: cluster_states(self.swept) }).into_response()
    }
}

/// In lower case, and without accents.
fn folded(text: &str) -> String {
    text.nfd().filter(|letter| !is_combining_mark(*letter)).flat_map(char::to_lowercase).collect()
}

/// Pages first, and the oldest of those first.
fn urgency<'a>(&(cluster, alert): &(&'a str, &'a Alert)) -> impl Ord + 'a {
    let names = (cluster, &alert.subject.group_id, &alert.subject.topic, alert.kind.name());
    (Reverse(alert.details.severity), alert.since, names)
}
