//! The `cluster` object, which says how fresh and whole an answer is.

use kvouch_core::Timestamp;
use kvouch_engine::jobs::ClusterSnapshot;
use schemars::JsonSchema;
use serde::Serialize;

use kvouch_engine::json::rounded;

/// How fresh and whole a server's view of a cluster is.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Cluster")]
pub struct ClusterJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    /// Null before the first sweep.
    observed_at: Option<Timestamp>,
    /// The time since the last sweep.
    age_seconds: Option<f64>,
    /// Whether the last sweep is too old to be trusted. Every figure is then unknown.
    stale: bool,
    /// Whether any broker has answered.
    reachable: Option<bool>,
    /// Whether groups or topics may be missing.
    incomplete: bool,
    warnings: Vec<&'a str>,
}

impl<'a> ClusterJson<'a> {
    pub fn new(cluster: &'a str, snapshot: Option<&'a ClusterSnapshot>) -> Self {
        let warnings = |snapshot: &'a ClusterSnapshot| {
            let notices = snapshot.notices.iter().map(|notice| notice.message.as_str());
            snapshot.outage.as_deref().into_iter().chain(notices).chain(snapshot.store_problem.as_deref()).collect()
        };
        Self {
            r#type: "cluster",
            cluster,
            observed_at: snapshot.map(|snapshot| snapshot.at),
            age_seconds: snapshot.map(|snapshot| rounded(snapshot.age().as_secs_f64())),
            stale: snapshot.is_none_or(ClusterSnapshot::is_stale),
            reachable: snapshot.filter(|snapshot| !snapshot.is_stale()).map(|snapshot| snapshot.outage.is_none()),
            incomplete: snapshot.is_none_or(|snapshot| snapshot.is_incomplete()),
            warnings: snapshot.map(warnings).unwrap_or_default(),
        }
    }
}
