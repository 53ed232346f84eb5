//! The mirrors of a plan: their connections, and what becomes of each when the plan changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kvouch_core::Text;
use kvouch_core::copy::Sides;
use kvouch_kafka::Cluster;
use kvouch_store::Epoch;

use super::tracker::{Account, MirrorPlan, Tracker};
use super::{Shared, Stored};
use crate::copy::End;

/// A broker that hangs must not hold up a stop or a reload. It drops an idle session when it needs the room.
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Mirrors {
    pub trackers: Vec<Tracker>,
    ends: BTreeMap<Text, End>,
}

impl Mirrors {
    /// `epochs` has each cluster that is swept.
    pub async fn follow(
        &mut self,
        shared: &Shared,
        (mirrors, clusters): (Vec<MirrorPlan>, BTreeMap<Text, Arc<Cluster>>),
        stored: Stored,
        epochs: &BTreeMap<Text, Epoch>,
    ) {
        self.close_sessions().await;
        let end = |(name, cluster): (Text, Arc<Cluster>)| {
            (name.clone(), End { name, cluster, sessions: Some(Arc::default()) })
        };
        self.ends = clusters.into_iter().map(end).collect();
        let account = |(cluster, topic): &(Text, Text)| {
            let key = (cluster.clone(), topic.clone());
            Some(Account::new(cluster.clone(), topic.clone(), *epochs.get(cluster)?, stored.get(&key)))
        };
        let mut accounts: BTreeMap<_, _> = stored.keys().filter_map(|key| Some((key.clone(), account(key)?))).collect();
        let running = self.trackers.drain(..).map(|tracker| tracker.account);
        accounts.extend(running.map(|account| ((account.cluster.clone(), account.topic.clone()), account)));
        let keys: Vec<_> =
            mirrors.iter().map(|one| (one.names.clusters.target.clone(), one.names.topics.target.clone())).collect();
        let sessions = self.ends.values().filter_map(|end| Some((end.name.clone(), end.sessions.clone()?)));
        shared.board.watch_mirrors(&keys, sessions.collect());
        for (key, mirror) in keys.iter().zip(mirrors) {
            let ends = self.ends.get(&mirror.names.clusters.source).cloned().zip(self.ends.get(&key.0).cloned());
            if let Some((account, (source, target))) = accounts.remove(key).or_else(|| account(key)).zip(ends) {
                self.trackers.push(Tracker::new(account, mirror, Sides { source, target }, shared));
            }
        }
        for mut account in accounts.into_values() {
            let left = match epochs.contains_key(&account.cluster) {
                true => account.retire(shared).await,
                false => account.save(shared).await.map_err(|error| error.to_string()),
            };
            left.unwrap_or_else(|error| {
                tracing::error!(error, "a mirror that is no longer watched could not be put away")
            });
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
