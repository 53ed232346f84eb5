//! Stands where HTTP would, fails as the scenario says, and keeps what each receiver has accepted.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use kvouch_core::alert::Severity;
use kvouch_core::pattern::Selection;
use kvouch_engine::notify::{DeliveryError, Kind, Receiver, Route, Transport};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::coverage::{Coverage, Exercised};
use crate::scenario::{CLUSTERS, RECEIVERS, ReceiverFault, Routing, Scenario};
use crate::time::{Millis, SECOND, VirtualTime, duration};

/// Each way, so that a kill can fall before a message arrives, or between that and the answer.
const LATENCY: Millis = 150;
const TIME_OUT: Millis = 10 * SECOND;

pub struct Inbox {
    receiver: usize,
    scenario: Arc<Scenario>,
    time: VirtualTime,
    coverage: Coverage,
    keys: Mutex<HashSet<String>>,
    pub bodies: Mutex<Vec<(Millis, String)>>,
}

impl Inbox {
    pub fn new(receiver: usize, scenario: Arc<Scenario>, time: VirtualTime, coverage: Coverage) -> Arc<Self> {
        Arc::new(Self { receiver, scenario, time, coverage, keys: Mutex::default(), bodies: Mutex::default() })
    }

    pub fn as_receiver(self: &Arc<Self>, routing: Routing) -> Receiver {
        let only = |glob: &str| Selection { include: vec![glob.parse().expect("this is a glob")], exclude: Vec::new() };
        let route = match routing {
            Routing::All => Route::default(),
            Routing::Pages => Route { severities: vec![Severity::Page], ..Route::default() },
            Routing::Cluster(cluster) => Route { clusters: only(CLUSTERS[cluster]), ..Route::default() },
            Routing::Group(number) => Route { groups: only(&format!("*-g{number}-*")), ..Route::default() },
        };
        let (name, kind) = RECEIVERS[self.receiver];
        let fingerprint = name.bytes().fold(0, |sum: u64, byte| sum.rotate_left(8) ^ u64::from(byte));
        Receiver { name: name.into(), kind, route, fingerprint, url_fingerprint: fingerprint, transport: self.clone() }
    }

    /// A webhook honours the `Idempotency-Key`, so news under a key that was used before is lost.
    fn accept(&self, key: String, body: String) {
        let (name, kind) = RECEIVERS[self.receiver];
        tracing::info!(receiver = name, key, "a message has arrived");
        if self.keys.lock().insert(key) || kind != Kind::Webhook {
            self.bodies.lock().push((self.time.now(), body));
        }
    }
}

impl Transport for Inbox {
    fn get(&self, _: (&'static str, String)) -> BoxFuture<'_, Option<String>> {
        Box::pin(async { None })
    }

    fn post(&self, key: String, body: String) -> BoxFuture<'_, Result<(), DeliveryError>> {
        Box::pin(async move {
            sleep(duration(LATENCY)).await;
            let now = self.time.now();
            let fault = self.scenario.faults_of(self.receiver).find(|(window, _)| window.contains(&now));
            let (exercised, retry_after) = match fault.map(|(_, fault)| fault) {
                None => {
                    self.accept(key, body);
                    sleep(duration(LATENCY)).await;
                    return Ok(());
                }
                Some(ReceiverFault::Errors) => (Exercised::ReceiverError, None),
                Some(ReceiverFault::RetryAfter(wait)) => (Exercised::RetryAfter, Some(duration(wait))),
                Some(ReceiverFault::TimesOutAfterAccepting) => {
                    self.accept(key, body);
                    sleep(duration(TIME_OUT)).await;
                    (Exercised::TimeOutAfterAccepting, None)
                }
            };
            self.coverage.note(exercised);
            Err(DeliveryError { cause: format!("{exercised:?}"), retry_after, is_rejection: false })
        })
    }
}
