//! The parts of one instance that serve the sharing of work.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kvouch_core::Text;
use kvouch_store::StoreError;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::config_alert::ConfigAlert;
use super::membership::GroupMembership;
use super::{exchange, leases, scan_worker};
use crate::runtime::context::{Context, Member};
use crate::runtime::grants::{Grants, Wants};
use crate::runtime::plan::JobSpec;
use crate::scan::Connection;

const LEAVING_TIME: Duration = Duration::from_secs(2);

pub struct Sharing {
    name: Text,
    context: Arc<Context>,
    config_alert: Arc<ConfigAlert>,
    memberships: BTreeMap<(Text, Member), GroupMembership>,
    jobs: watch::Sender<Vec<JobSpec>>,
}

impl Sharing {
    pub fn new(name: Text, context: Arc<Context>) -> Self {
        Self {
            config_alert: Arc::new(ConfigAlert::new(context.clone())),
            name,
            context,
            memberships: BTreeMap::new(),
            jobs: watch::Sender::default(),
        }
    }

    /// Ending these tasks gives up the instance's locks.
    pub fn spawn(&self, tasks: &mut JoinSet<StoreError>, wants: watch::Receiver<Wants>, grants: watch::Sender<Grants>) {
        tasks.spawn(exchange::run(self.context.clone(), self.jobs.subscribe(), grants.subscribe()));
        tasks.spawn(leases::run(self.context.clone(), wants, grants));
        tasks.spawn(self.config_alert.clone().run());
        self.context.scan_queue.clone().map(|queue| tasks.spawn(scan_worker::run(self.context.clone(), queue)));
    }

    pub async fn close_own_alerts(&self) {
        self.config_alert.close().await;
    }

    /// Subscribes, on each cluster, to the topics that the jobs scan there.
    pub fn follow(
        &mut self,
        jobs: &[JobSpec],
        receipts: BTreeSet<(Text, Text)>,
        connections: &BTreeMap<Text, Connection>,
    ) {
        let mut topics: BTreeMap<(Text, Member), BTreeSet<Text>> = BTreeMap::new();
        for (cluster, topic) in jobs.iter().filter_map(|spec| spec.id.duty.scanned()) {
            topics.entry((cluster.clone(), Member::Records)).or_default().insert(topic.clone());
        }
        for (cluster, topic) in receipts {
            topics.entry((cluster, Member::Receipts)).or_default().insert(topic);
        }
        self.memberships.retain(|key, _| topics.contains_key(key));
        self.context.status().assignments.retain(|key, _| topics.contains_key(key));
        for (key, topics) in topics {
            let Some(connection) = connections.get(&key.0) else { continue };
            let subscription = (connection.cluster.clone(), Vec::from_iter(topics));
            let join = |key: &(Text, Member)| {
                GroupMembership::join(self.context.clone(), key.clone(), &self.name, subscription.clone())
            };
            self.memberships.entry(key).and_modify(|one| one.subscribe(subscription.clone())).or_insert_with_key(join);
        }
        self.jobs.send_replace(jobs.into());
    }

    /// Tells the coordinators and the other instances, so that they need not wait for our silence.
    pub async fn leave(self) {
        let queue = self.context.scan_queue.iter();
        let leaving = futures_util::future::join(
            join_all(queue.map(|queue| queue.store.remove_reader(queue.own))),
            join_all(self.memberships.into_values().map(GroupMembership::leave)),
        );
        tokio::time::timeout(LEAVING_TIME, leaving).await.ok();
    }
}
