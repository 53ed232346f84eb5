//! Audits one topic on a schedule. A round's windows, findings and alerts are stored with the ledger that they lead to, so
//! after a crash nothing is counted twice or left out.

use std::time::Duration;

use kvouch_core::audit::continuous::{Ledger, Page, Row, Rules};
use kvouch_core::{Text, checkpoint};
use kvouch_store::{Batch, Checkpoint, Epoch, StoreError};
use tokio::sync::watch;
use tokio::time::Instant;

use super::journal::Journal;
use super::{AuditPlan, AuditSnapshot, Shared, patiently};
use crate::Clock;
use crate::audit::{Auditor, Dealing, millis};

/// An audit's checkpoint has this before its topic's name.
pub(super) const KEY_PREFIX: &str = "audit:";

/// How far the last round has got on its way to the store.
enum Unsaved {
    Nothing,
    Page(Page),
    /// The store may have taken these without saying so. So they are sent again, and not worked out again.
    Rows(Vec<Row>),
}

/// What outlasts a change of the plan.
pub(super) struct Book {
    /// The cluster and the topic.
    pub key: (Text, Text),
    epoch: Epoch,
    ledger: Ledger,
    journal: Journal,
    unsaved: Unsaved,
}

impl Book {
    pub fn new(key: (Text, Text), epoch: Epoch, stored: Option<&Checkpoint>) -> Self {
        let ledger = stored.map(|one| Ledger::restore(&one.state)).transpose().unwrap_or_else(|error| {
            tracing::warn!(cluster = &*key.0, topic = &*key.1, %error, "a checkpoint could not be read, so the audit begins anew");
            None
        });
        let ledger = ledger.unwrap_or_else(|| Ledger::new(key.1.clone(), Clock::default().now()));
        Self { key, epoch, ledger, journal: Journal::default(), unsaved: Unsaved::Nothing }
    }

    /// Resolves its alerts and forgets it. Its windows stay until retention takes them.
    pub async fn retire(&mut self, shared: &Shared) -> Result<(), StoreError> {
        self.save(shared).await?;
        for alert in self.ledger.retire(Clock::default().now()) {
            self.journal.alert(shared, &self.key.0, &alert);
        }
        self.commit(shared, Vec::new(), Vec::new()).await
    }

    pub async fn save(&mut self, shared: &Shared) -> Result<(), StoreError> {
        if let Unsaved::Page(page) = &self.unsaved {
            let mut stored = Vec::new();
            for starts in page.needs() {
                stored.extend(patiently(shared.store.windows(&self.key.0, &self.key.1, starts, u32::MAX)).await?);
            }
            let damaged = |error| StoreError::Failed {
                store: shared.store.name().into(),
                cause: format!("an audit's window can't be read: {error}"),
            };
            self.unsaved = Unsaved::Rows(page.apply(stored).map_err(damaged)?);
        }
        if let Unsaved::Rows(rows) = &self.unsaved {
            self.commit(shared, self.ledger.to_bytes(), rows.clone()).await?;
            self.unsaved = Unsaved::Nothing;
        }
        Ok(())
    }

    async fn commit(&mut self, shared: &Shared, state: Vec<u8>, rows: Vec<Row>) -> Result<(), StoreError> {
        let (cluster, topic) = &self.key;
        let checkpoints = vec![Checkpoint { key: format!("{KEY_PREFIX}{topic}"), version: checkpoint::VERSION, state }];
        let windows = rows.into_iter().map(|row| (topic.clone(), row)).collect();
        patiently(shared.store.commit(
            cluster,
            self.epoch,
            Batch { checkpoints, windows, ..self.journal.batch().clone() },
        ))
        .await?;
        self.journal.stored();
        shared.couriers.wake();
        Ok(())
    }
}

pub(super) struct Bookkeeper {
    pub book: Book,
    auditor: Auditor,
    rules: Rules,
    dealing: Dealing,
    clock: Clock,
    due_at: Instant,
}

impl Bookkeeper {
    pub fn new(book: Book, auditor: Auditor, plan: &AuditPlan, retention: Duration, shared: &Shared) -> Self {
        let latency_objective_millis = auditor.latency_objective.map(millis);
        let rules = Rules {
            latency_objective_millis,
            weights: plan.weights.clone(),
            retention_seconds: retention.as_secs_f64(),
            since: auditor.period.since,
        };
        let (cluster, receipts_cluster) = (plan.cluster.clone(), plan.receipts_cluster.clone());
        let dealing = Dealing { errands: shared.errands.clone(), cluster, receipts_cluster };
        let mut keeper = Self { book, auditor, rules, dealing, clock: Clock::default(), due_at: Instant::now() };
        keeper.post(shared, None);
        keeper
    }

    /// Ends once asked to. While the store is down no round begins, and the evidence waits in Kafka.
    pub async fn run(&mut self, shared: &Shared, mut asked: watch::Receiver<bool>) -> Result<(), StoreError> {
        let mut has_failed = false;
        loop {
            let started = tokio::select! {
                biased;
                _ = asked.wait_for(|asked| *asked) => return Ok(()),
                started = self.next_round(shared) => started,
            };
            let saved = self.book.save(shared).await;
            let had_failed = std::mem::replace(&mut has_failed, saved.is_err());
            match saved {
                Ok(()) => started.into_iter().for_each(|started| self.post(shared, Some(started))),
                Err(error) if error.is_fenced() => return Err(error),
                Err(error) => {
                    if !had_failed {
                        tracing::warn!(topic = &*self.book.key.1, %error, "an audit waits for the store");
                    }
                    self.due_at = Instant::now() + shared.poll_interval;
                }
            }
        }
    }

    /// Returns when it began, unless the last is still to be stored.
    async fn next_round(&mut self, shared: &Shared) -> Option<Instant> {
        tokio::time::sleep_until(self.due_at).await;
        let Book { key, ledger, journal, unsaved: unsaved @ Unsaved::Nothing, .. } = &mut self.book else {
            return None;
        };
        let _turn = shared.comparisons.acquire().await;
        let (started, now) = (Instant::now(), self.clock.now());
        let news = self.auditor.round(ledger, &self.rules, &self.dealing, now).await;
        news.findings.iter().for_each(|finding| journal.audit_finding(shared, key, now, finding));
        news.alerts.iter().for_each(|alert| journal.alert(shared, &key.0, alert));
        *unsaved = Unsaved::Page(news.page);
        self.due_at = if news.has_more { started } else { started + shared.poll_interval };
        Some(started)
    }

    fn post(&mut self, shared: &Shared, taken: Option<Instant>) {
        let ((cluster, topic), taken) = (self.book.key.clone(), taken.map(Instant::into_std));
        let overview = self.book.ledger.overview(self.clock.now(), &self.rules.weights);
        shared.board.post_audit(AuditSnapshot { cluster, topic, overview, taken, poll_interval: shared.poll_interval });
    }
}
