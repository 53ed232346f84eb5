//! Every feature's routes, and those about the server itself.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use schemars::JsonSchema;
use serde::Serialize;

use super::metrics::scrape::respond;
use super::site::Site;
use crate::http::cluster_json::ClusterJson;
use crate::http::guard::{Session, session};
use crate::http::list::page;
use crate::http::{Operation, Problem, Routes};
use crate::{alert, audit, diff, http, lag, reconcile, recovery, replicas, trail};

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "WatchedCluster")]
struct WatchedJson<'a> {
    #[serde(flatten)]
    cluster: ClusterJson<'a>,
    /// The time between sweeps.
    poll_interval_seconds: f64,
    /// The words that make a command on the server's machine reach this cluster. What -X has set is not among them.
    flags: &'a [String],
    /// The server's flags for deadlines and for reading records, as they were given.
    lag_flags: &'a [String],
    /// The server's store, if that is a file.
    store_file: Option<&'a str>,
}

pub fn router(site: Site) -> Router {
    let guarded = Routes::default()
        .merge(lag::routes::routes())
        .merge(replicas::routes::routes())
        .merge(diff::routes::routes())
        .merge(audit::routes::routes())
        .merge(reconcile::routes::routes())
        .merge(recovery::routes::routes())
        .merge(alert::routes::routes())
        .merge(trail::routes::routes())
        .get("/metrics", show_metrics, Operation::new("Metrics for Prometheus").answers_text())
        .get("/api/v1/clusters", clusters, Operation::new("The clusters that are watched").lists::<WatchedJson<'_>>())
        .post(
            "/api/v1/reload",
            reload,
            Operation::new("Read the config again. It needs a write token, and a bad file leaves the old one in force")
                .status("204", "The new config is in force"),
        );
    // Probes and a browser's first requests can't carry a token, and these tell nothing of a cluster.
    let open = http::page::routes()
        .get(
            "/api/v1/session",
            session,
            Operation::new("What this request may do. It needs no token").answers::<Session>(),
        )
        .get("/healthz", "ok\n", Operation::new("Whether the process runs").answers_text())
        .get(
            "/readyz",
            readiness,
            Operation::new("Whether each cluster has had its first sweep").answers_text().status("503", "Not yet"),
        );
    guarded.into_router(open, site)
}

async fn clusters(State(site): State<Site>) -> Response {
    let swept = site.snapshots.clusters();
    let rules = site.rules();
    let items = swept.iter().map(|(name, snapshot)| WatchedJson {
        cluster: ClusterJson::new(name, snapshot.as_deref()),
        poll_interval_seconds: rules.poll_interval.as_secs_f64(),
        flags: rules.flags.get(&**name).map_or(&[], Vec::as_slice),
        lag_flags: &rules.lag_flags,
        store_file: rules.store_file.as_deref(),
    });
    page(&swept, items.collect(), None)
}

async fn reload(State(site): State<Site>) -> Result<StatusCode, Problem> {
    let stopping = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping");
    let (reply, outcome) = tokio::sync::oneshot::channel();
    site.reloads.send(reply).await.map_err(|_| stopping())?;
    outcome.await.map_err(|_| stopping())?.map_err(|error| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, error))?;
    Ok(StatusCode::NO_CONTENT)
}

async fn show_metrics(State(site): State<Site>) -> Response {
    respond(site.context.clone(), site.rules().metrics.clone())
}

/// Ready once each cluster has had its first sweep. An outage of Kafka is news to serve, so it does not make us unready.
async fn readiness(State(site): State<Site>) -> (StatusCode, &'static str) {
    match site.snapshots.clusters().iter().all(|(_, snapshot)| snapshot.is_some()) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the first sweep is not done yet\n"),
    }
}
