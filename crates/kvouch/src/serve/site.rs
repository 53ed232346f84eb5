//! What the routes answer from.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRef;
use kvouch_engine::runtime::Context;
use kvouch_engine::runtime::SnapshotCache;
use kvouch_store::Store;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};

use crate::exit::Failure;
use crate::http::guard::Access;
use crate::lag::routes::PollInterval;
use crate::recovery::routes::RecoveryApi;
use crate::serve::metrics::scrape::MetricsOptions;

/// The transactions that requests may have under way, so that slow reads leave the jobs their connections.
const REQUEST_TRANSACTIONS: usize = 2;

/// A request to read the config again, with the way to say how that went.
pub type Reload = oneshot::Sender<Result<(), Failure>>;

/// The part of the config that the routes follow, which a reload replaces.
pub struct Rules {
    pub access: Arc<Access>,
    pub metrics: MetricsOptions,
    pub tls: Option<tokio_rustls::TlsAcceptor>,
    pub poll_interval: Duration,
    /// By cluster, the flags with which a command reaches it.
    pub flags: BTreeMap<String, Vec<String>>,
    pub lag_flags: Vec<String>,
    pub store_file: Option<String>,
    pub recoveries: kvouch_engine::recovery::Recoveries,
}

#[derive(Clone)]
pub struct Site {
    pub snapshots: SnapshotCache,
    pub context: Arc<Context>,
    pub reloads: mpsc::Sender<Reload>,
    store: Store,
    recoveries: RecoveryApi,
    rules: Arc<RwLock<Arc<Rules>>>,
}

impl Site {
    pub fn new(context: Arc<Context>, store: &Store, reloads: mpsc::Sender<Reload>, rules: Rules) -> Self {
        let (snapshots, store) = (context.cache.clone(), store.limited_to(REQUEST_TRANSACTIONS));
        let recoveries = RecoveryApi::new(snapshots.clone(), rules.recoveries.clone());
        Self { snapshots, context, reloads, store, recoveries, rules: Arc::new(RwLock::new(Arc::new(rules))) }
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
        site.recoveries.with(site.rules().recoveries.clone())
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
