//! The mirrors of a plan: their connections, and what becomes of each when the plan changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kvouch_core::Text;
use kvouch_core::diff::Sides;
use kvouch_kafka::Cluster;
use kvouch_store::Duty;

use super::Shared;
use super::crew::{Change, put_away};
use super::tracker::{Account, Tracker};
use crate::diff::End;

/// A broker that hangs must not hold up a stop or a reload. It drops an idle session when it needs the room.
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Mirrors {
    pub trackers: Vec<Tracker>,
    ends: BTreeMap<Text, End>,
}

impl Mirrors {
    pub async fn follow(&mut self, shared: &Shared, change: &Change<'_>) {
        if change.is_new {
            self.close_sessions().await;
            let end = |(name, cluster): (Text, Arc<Cluster>)| {
                (name.clone(), End { name, cluster, sessions: Some(Arc::default()) })
            };
            self.ends = change.work.scanned.clone().into_iter().map(end).collect();
            let sessions = self.ends.values().filter_map(|end| Some((end.name.clone(), end.sessions.clone()?)));
            shared.board.post_sessions(sessions.collect());
        }
        let mut accounts = BTreeMap::new();
        for duty in change.taken() {
            if let Duty::Mirror(cluster, topic) = duty {
                let account = Account::new(cluster.clone(), topic.clone(), change.held[duty], change.stored.get(duty));
                accounts.insert(duty.clone(), account);
            }
        }
        let duty = |account: &Account| Duty::Mirror(account.cluster.clone(), account.topic.clone());
        let moved = self.trackers.extract_if(.., |one| change.is_new || !change.keeps(&duty(&one.account)));
        for Tracker { mut account, .. } in moved {
            match change.keeps(&duty(&account)) {
                true => drop(accounts.insert(duty(&account), account)),
                false => put_away(&duty(&account), account.save(shared).await),
            }
        }
        for plan in &change.work.mirrors {
            let Sides { source, target } = &plan.names.clusters;
            let ends = self.ends.get(source).cloned().zip(self.ends.get(target).cloned());
            if let Some((account, (source, target))) = accounts.remove(&plan.duty()).zip(ends) {
                self.trackers.push(Tracker::new(account, plan.clone(), Sides { source, target }, shared));
            }
        }
        for (duty, account) in accounts {
            put_away(&duty, account.retire(shared).await);
        }
    }

    pub async fn close(&mut self, shared: &Shared) -> Result<(), String> {
        self.close_sessions().await;
        let saved = join_all(self.trackers.iter_mut().map(|tracker| tracker.account.save(shared))).await;
        saved
            .into_iter()
            .collect::<Result<(), _>>()
            .map_err(|error| format!("a mirror's progress was not stored: {error}"))
    }

    async fn close_sessions(&self) {
        let closing = self.ends.values().filter_map(|end| Some(end.sessions.as_ref()?.close(&end.cluster)));
        tokio::time::timeout(CLOSING_PATIENCE, join_all(closing)).await.ok();
    }
}
