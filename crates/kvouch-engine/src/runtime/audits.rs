//! The audits of a plan: their connections, and what becomes of each when the plan changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kvouch_core::Text;
use kvouch_core::audit::continuous::Ledger;
use kvouch_core::finding::Weights;
use kvouch_core::log::Period;
use kvouch_core::pattern::Selection;
use kvouch_kafka::Cluster;
use kvouch_store::Duty;

use super::bookkeeper::{Book, Bookkeeper};
use super::crew::{Change, put_away};
use super::{AuditSnapshot, Shared};
use crate::Clock;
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

impl AuditPlan {
    pub(super) fn duty(&self) -> Duty {
        Duty::Audit(self.cluster.clone(), self.topic.clone())
    }

    fn auditor(&self, clusters: &BTreeMap<Text, Arc<Cluster>>) -> Option<Auditor> {
        Some(Auditor {
            cluster: clusters.get(&self.cluster)?.clone(),
            topic: self.topic.clone(),
            receipts_cluster: clusters.get(&self.receipts_cluster)?.clone(),
            receipts_topic: self.receipts_topic.clone(),
            groups: self.groups.clone(),
            is_one_of_several: false,
            period: Period { since: self.since, until: None },
            window: Duration::ZERO,
            latency_objective: self.latency_objective,
            event_id: None,
            spill_folder: std::env::temp_dir(),
            scanner: Arc::default(),
        })
    }

    /// What is shown until its first round, whoever makes that.
    pub(super) fn blank(&self, poll_interval: Duration) -> AuditSnapshot {
        let now = Clock::default().now();
        let overview = Ledger::new(self.topic.clone(), now).overview(now, &self.weights);
        AuditSnapshot { cluster: self.cluster.clone(), topic: self.topic.clone(), overview, taken: None, poll_interval }
    }
}

pub(super) async fn follow(keepers: &mut Vec<Bookkeeper>, shared: &Shared, change: &Change<'_>) {
    let mut books = BTreeMap::new();
    for duty in change.taken() {
        if let Duty::Audit(cluster, topic) = duty {
            let book = Book::new((cluster.clone(), topic.clone()), change.held[duty], change.stored.get(duty));
            books.insert(duty.clone(), book);
        }
    }
    let duty = |book: &Book| Duty::Audit(book.key.0.clone(), book.key.1.clone());
    for Bookkeeper { mut book, .. } in keepers.extract_if(.., |one| change.is_new || !change.keeps(&duty(&one.book))) {
        match change.keeps(&duty(&book)) {
            true => drop(books.insert(duty(&book), book)),
            false => put_away(&duty(&book), book.save(shared).await),
        }
    }
    for plan in &change.work.audits {
        if let Some((book, auditor)) = books.remove(&plan.duty()).zip(plan.auditor(&change.work.scanned)) {
            keepers.push(Bookkeeper::new(book, auditor, plan, change.work.retention, shared));
        }
    }
    for (duty, mut book) in books {
        put_away(&duty, book.retire(shared).await);
    }
}

pub(super) async fn close(keepers: &mut [Bookkeeper], shared: &Shared) -> Result<(), String> {
    let saved = join_all(keepers.iter_mut().map(|keeper| keeper.book.save(shared))).await;
    saved
        .into_iter()
        .collect::<Result<(), _>>()
        .map_err(|error| format!("an audit's last round was not stored: {error}"))
}
