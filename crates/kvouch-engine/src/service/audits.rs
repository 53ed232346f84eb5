//! The audits of a plan: their connections, and what becomes of each when the plan changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kvouch_core::Text;
use kvouch_core::copy::Period;
use kvouch_core::finding::Weights;
use kvouch_core::pattern::Selection;
use kvouch_kafka::Cluster;
use kvouch_store::Epoch;

use super::bookkeeper::{Book, Bookkeeper};
use super::{Shared, Stored};
use crate::audit::Auditor;

pub struct AuditPlan {
    /// One that is swept.
    pub cluster: Text,
    pub topic: Text,
    pub groups: Selection,
    pub latency_objective: Option<Duration>,
    pub weights: Weights,
    pub since: Option<kvouch_core::Timestamp>,
    pub receipts_cluster: Text,
    pub receipts_topic: Text,
}

/// `clusters` has each that a plan names, and `epochs` each that is swept.
pub(super) async fn follow(
    keepers: &mut Vec<Bookkeeper>,
    shared: &Shared,
    (plans, clusters): (Vec<AuditPlan>, &BTreeMap<Text, Arc<Cluster>>),
    stored: Stored,
    epochs: &BTreeMap<Text, Epoch>,
    retention: Duration,
) {
    let book = |key: &(Text, Text)| Some(Book::new(key.clone(), *epochs.get(&key.0)?, stored.get(key)));
    let mut books: BTreeMap<_, _> = stored.keys().filter_map(|key| Some((key.clone(), book(key)?))).collect();
    books.extend(keepers.drain(..).map(|keeper| (keeper.book.key.clone(), keeper.book)));
    let keys: Vec<_> = plans.iter().map(|plan| (plan.cluster.clone(), plan.topic.clone())).collect();
    shared.board.watch_audits(&keys);
    for (key, plan) in keys.iter().zip(plans) {
        let ends = clusters.get(&plan.cluster).cloned().zip(clusters.get(&plan.receipts_cluster).cloned());
        let Some((book, (cluster, receipts_cluster))) = books.remove(key).or_else(|| book(key)).zip(ends) else {
            continue;
        };
        let auditor = Auditor {
            cluster,
            topic: plan.topic,
            receipts_cluster,
            receipts_topic: plan.receipts_topic,
            groups: plan.groups,
            is_one_of_several: false,
            period: Period { since: plan.since, until: None },
            window: Duration::ZERO,
            latency_objective: plan.latency_objective,
            event_id: None,
            spill_folder: std::env::temp_dir(),
            gauge: Arc::default(),
        };
        keepers.push(Bookkeeper::new(book, auditor, plan.weights, retention, shared));
    }
    for mut book in books.into_values() {
        let left = if epochs.contains_key(&book.key.0) { book.retire(shared).await } else { book.save(shared).await };
        left.unwrap_or_else(|error| tracing::error!(%error, "an audit that has left the config could not be put away"));
    }
}

pub(super) async fn close(keepers: &mut [Bookkeeper], shared: &Shared) -> Result<(), String> {
    let saved = join_all(keepers.iter_mut().map(|keeper| keeper.book.save(shared))).await;
    saved
        .into_iter()
        .collect::<Result<(), _>>()
        .map_err(|error| format!("an audit's last round was not stored: {error}"))
}
