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
    /// Takes Alertmanager's list. Only a list that lacks the other server's alerts ends a clash.
    pub(super) fn observe(&mut self, cluster: &Text, listed: Vec<ListedAlert>, now: Timestamp) {
        let is_recent = |at: Timestamp| now.seconds_since(at) < REPEATED_WITHIN.as_secs_f64();
        let mut ids = listed.into_iter().filter(|one| is_recent(one.updated_at)).filter_map(|one| one.kafka_id);
        self.others.retain(|name, (.., last)| name != cluster || is_recent(*last));
        if let Some(id) = self.own.get(cluster).and_then(|own| ids.find(|id| id != own)) {
            self.others.entry(cluster.clone()).or_insert((id, now, now)).2 = now;
        }
    }

    /// For a config that has no Alertmanager any more.
    pub(super) fn forget_others(&mut self) {
        self.others.clear();
    }

    /// One sighting is not enough: it may be of our own alert, from before the cluster's brokers were changed.
    pub(crate) fn other_kafka(&self, cluster: &str) -> Option<&str> {
        self.others.get(cluster).filter(|(_, first, last)| first < last).map(|(id, ..)| &**id)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::alertmanager::listed_alerts;
    use super::*;

    #[test]
    fn a_clash_ends_only_by_a_later_list_about_its_own_cluster() {
        let at = |second: i64| Timestamp::from_millis(second * 1000);
        let list = |second| {
            let alert = json!({
                "labels": { "alertname": "backlog_at_risk", "severity": "page" },
                "annotations": { "id": "1", "description": "stalled", "kafka_cluster_id": "staging" },
                "startsAt": at(0),
                "updatedAt": at(second),
            });
            listed_alerts(&json!([alert]).to_string()).unwrap()
        };
        let mut clashes = NameClashes { own: [("main".into(), "production".into())].into(), ..Default::default() };
        let timeline = [
            (0, "main", list(0), None, "one sighting may be of our own alert"),
            (10, "main", list(10), Some("staging"), "the second is not"),
            (600, "other", Vec::new(), Some("staging"), "another cluster's list is no evidence"),
            (610, "main", Vec::new(), None, "the other server has stopped posting"),
        ];
        for (second, cluster, listed, expected, why) in timeline {
            clashes.observe(&cluster.into(), listed, at(second));
            assert_eq!(clashes.other_kafka("main"), expected, "{why}");
        }
        assert!(listed_alerts("<html>Bad gateway</html>").is_none());
    }
}
