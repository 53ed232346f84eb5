//! The server's routes. Those about lag and replicas answer from the latest snapshot, and never ask Kafka.

mod api;
mod audits;
mod guard;
mod listen;
pub mod metrics;
mod openapi;
mod page;
mod paging;
mod prefix;
mod problem;
mod records;
mod recoveries;

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Router, middleware};
use kvouch_engine::notify::Outbox;
use kvouch_engine::runtime::SnapshotCache;
use kvouch_store::Store;
use tokio::sync::{Semaphore, mpsc, oneshot};

pub use self::api::trail_kind;
pub use self::guard::Access;
pub use self::listen::{serve, tls_acceptor};
use self::problem::Problem;
use crate::config::PathPrefix;

/// Requests about recovery runs that are worked on at once. Each takes memory.
const DESK_TURNS: usize = 4;
const REPLAY_TURNS: usize = 4;

/// A request to read the config again, with the way to say how that went.
pub type Reload = oneshot::Sender<Result<(), String>>;

/// The part of the config that the routes follow, which a reload replaces.
pub struct Rules {
    pub access: Access,
    pub metrics: metrics::MetricsOptions,
    pub tls: Option<tokio_rustls::TlsAcceptor>,
    pub poll_interval: Duration,
    /// By cluster: those with which a command reaches it.
    pub flags: BTreeMap<String, Vec<String>>,
    pub lag_flags: Vec<String>,
}

#[derive(Clone)]
pub struct Site {
    board: SnapshotCache,
    couriers: Outbox,
    store: Store,
    reloads: mpsc::Sender<Reload>,
    rules: Arc<RwLock<Arc<Rules>>>,
    desk_turns: Arc<Semaphore>,
    replay_turns: Arc<Semaphore>,
}

impl Site {
    pub fn new(
        board: SnapshotCache,
        couriers: Outbox,
        store: Store,
        reloads: mpsc::Sender<Reload>,
        rules: Rules,
    ) -> Self {
        Self {
            board,
            couriers,
            store,
            reloads,
            rules: Arc::new(RwLock::new(Arc::new(rules))),
            desk_turns: Arc::new(Semaphore::new(DESK_TURNS)),
            replay_turns: Arc::new(Semaphore::new(REPLAY_TURNS)),
        }
    }

    pub fn follow(&self, rules: Rules) {
        *self.rules.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(rules);
    }

    fn rules(&self) -> Arc<Rules> {
        self.rules.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn router(&self, prefix: &PathPrefix) -> Router {
        let routes = Router::new()
            .route("/metrics", get(show_metrics))
            .route("/api/v1/openapi.json", get(openapi::document))
            .route("/api/v1/clusters", get(api::clusters))
            .route("/api/v1/lag", get(api::lag))
            .route("/api/v1/partitions", get(api::partitions))
            .route("/api/v1/mirrors", get(api::mirrors))
            .route("/api/v1/audits", get(audits::audits))
            .route("/api/v1/windows", get(audits::windows))
            .route("/api/v1/records", get(records::records))
            .route("/api/v1/recoveries", get(recoveries::list).post(recoveries::start))
            .route("/api/v1/recoveries/{run}", get(recoveries::show))
            .route("/api/v1/recoveries/{run}/verdict", post(recoveries::verdict))
            .route("/api/v1/recoveries/{run}/evidence", get(recoveries::evidence))
            .route("/api/v1/recoveries/{run}/checklist", get(recoveries::checklist))
            .route("/api/v1/recoveries/{run}/decisions", get(recoveries::log))
            .route("/api/v1/recoveries/{run}/actions", post(recoveries::act))
            .route("/api/v1/recoveries/{run}/replay", post(recoveries::replay))
            .route("/api/v1/dry-runs", post(recoveries::plan))
            .route("/api/v1/decisions", post(recoveries::decisions))
            .route("/api/v1/alerts", get(api::alerts))
            .route("/api/v1/history", get(api::history))
            .route("/api/v1/trail", get(api::trail))
            .route("/api/v1/reload", post(api::reload))
            .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route: see /api/v1/openapi.json"))
            .layer(middleware::from_fn_with_state(self.clone(), guard::check_token))
            // Probes and a browser's first requests can't carry a token, and these tell nothing of a cluster.
            .route("/", get(page::index))
            .route("/page/{*path}", get(page::file))
            .route("/api/v1/session", get(guard::session))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .layer(middleware::from_fn(guard::set_limits))
            .with_state(self.clone());
        if prefix.0.is_empty() { routes } else { prefix::also_under(prefix, routes) }
    }
}

async fn show_metrics(State(site): State<Site>) -> Response {
    metrics::respond(&site.board, site.couriers.stats(), site.rules().metrics.clone())
}

/// Ready once each cluster has had its first sweep. An outage of Kafka is news to serve, so it does not make us unready.
async fn readiness(State(site): State<Site>) -> (StatusCode, &'static str) {
    match site.board.clusters().iter().all(|(_, snapshot)| snapshot.is_some()) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the first sweep is not done yet\n"),
    }
}
