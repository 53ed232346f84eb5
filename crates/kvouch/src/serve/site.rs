//! What the routes answer from.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRef;
use kvouch_engine::notify::Outbox;
use kvouch_engine::runtime::SnapshotCache;
use kvouch_store::Store;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};

use crate::http::guard::Access;
use crate::lag::routes::PollInterval;
use crate::recovery::routes::RecoveryApi;
use crate::serve::metrics::scrape::MetricsOptions;

/// A request to read the config again, with the way to say how that went.
pub type Reload = oneshot::Sender<Result<(), String>>;

/// The part of the config that the routes follow, which a reload replaces.
pub struct Rules {
    pub access: Arc<Access>,
    pub metrics: MetricsOptions,
    pub tls: Option<tokio_rustls::TlsAcceptor>,
    pub poll_interval: Duration,
    /// By cluster: those with which a command reaches it.
    pub flags: BTreeMap<String, Vec<String>>,
    pub lag_flags: Vec<String>,
}

#[derive(Clone)]
pub struct Site {
    pub snapshots: SnapshotCache,
    pub outbox: Outbox,
    pub reloads: mpsc::Sender<Reload>,
    store: Store,
    recoveries: RecoveryApi,
    rules: Arc<RwLock<Arc<Rules>>>,
}

impl Site {
    pub fn new(
        snapshots: SnapshotCache,
        outbox: Outbox,
        store: Store,
        reloads: mpsc::Sender<Reload>,
        rules: Rules,
    ) -> Self {
        let (recoveries, rules) = (RecoveryApi::new(snapshots.clone()), Arc::new(RwLock::new(Arc::new(rules))));
        Self { snapshots, outbox, reloads, store, recoveries, rules }
    }

    pub fn follow(&self, rules: Rules) {
        *self.rules.write() = Arc::new(rules);
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }
}

impl FromRef<Site> for SnapshotCache {
    fn from_ref(site: &Site) -> Self {
        site.snapshots.clone()
    }
}

impl FromRef<Site> for Store {
    fn from_ref(site: &Site) -> Self {
        site.store.clone()
    }
}

impl FromRef<Site> for RecoveryApi {
    fn from_ref(site: &Site) -> Self {
        site.recoveries.clone()
    }
}

impl FromRef<Site> for Arc<Access> {
    fn from_ref(site: &Site) -> Self {
        site.rules().access.clone()
    }
}

impl FromRef<Site> for PollInterval {
    fn from_ref(site: &Site) -> Self {
        Self(site.rules().poll_interval)
    }
}
