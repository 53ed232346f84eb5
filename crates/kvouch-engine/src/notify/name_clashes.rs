//! Notices a server that posts to our Alertmanager about another Kafka cluster under the same name, as a copy of the
//! config for staging does. Alertmanager takes the two servers' alerts for one, so each hides and ends the other's.

use std::collections::BTreeMap;

use kvouch_core::{Text, Timestamp};

use super::alertmanager::{ListedAlert, REPEATED_WITHIN};

#[derive(Clone, Default)]
pub struct NameClashes {
    /// By a cluster's name, the id that Kafka gives it.
    pub(crate) own: BTreeMap<Text, String>,
    /// By name: the other Kafka's id, and when an alert about it was first and last seen.
    others: BTreeMap<Text, (String, Timestamp, Timestamp)>,
}

impl NameClashes {
    pub(super) fn observe(&mut self, cluster: &Text, listed: Vec<ListedAlert>, now: Timestamp) {
        let is_recent = |at: Timestamp| now.seconds_since(at) < REPEATED_WITHIN.as_secs_f64();
        let mut ids = listed.into_iter().filter(|one| is_recent(one.updated_at)).filter_map(|one| one.kafka_id);
        self.others.retain(|_, (.., last)| is_recent(*last));
        if let Some(id) = self.own.get(cluster).and_then(|own| ids.find(|id| id != own)) {
            self.others.entry(cluster.clone()).or_insert((id, now, now)).2 = now;
        }
    }

    /// One sighting is not enough: it may be of our own alert, from before the cluster's brokers were changed.
    pub(crate) fn other_kafka(&self, cluster: &str, now: Timestamp) -> Option<&str> {
        let (id, first, last) = self.others.get(cluster)?;
        (first < last && now.seconds_since(*last) < REPEATED_WITHIN.as_secs_f64()).then_some(id)
    }
}
