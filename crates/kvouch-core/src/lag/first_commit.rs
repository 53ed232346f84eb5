//! Remembers the topics of a group whose members keep dying before their first commit. Between two members, Kafka has
//! nothing that ties such a group to its topics.

use std::collections::BTreeMap;

use super::GroupSample;
use super::reset_search::member_key;
use crate::{Text, Timestamp};

/// Fewer members in a row may be somebody who looks at a topic, and has no wish to commit.
const MEMBERS_IN_A_LOOP: u32 = 3;
/// Longer than the pauses after which orchestrators restart a program that keeps crashing.
const REMEMBERED_SECONDS: f64 = 1800.0;

#[derive(Debug, Clone)]
struct Attempts {
    members: u32,
    last_member: u32,
    last_seen: Timestamp,
}

#[derive(Debug, Clone, Default)]
pub(super) struct UncommittedTopics(BTreeMap<Text, Attempts>);

impl UncommittedTopics {
    pub fn observe(&mut self, sample: &GroupSample) {
        for topic in &sample.topics {
            if topic.partitions.iter().any(|one| one.commit.offset().is_some()) {
                self.0.remove(&topic.topic);
            } else if let Some(owner) = topic.partitions.iter().find_map(|one| one.owner.as_ref()) {
                let (last_member, before) = (member_key(&owner.consumer_id), self.0.get(&topic.topic));
                let members = before.map_or(1, |one| one.members + u32::from(one.last_member != last_member));
                self.0.insert(topic.topic.clone(), Attempts { members, last_member, last_seen: sample.at });
            }
        }
        self.0.retain(|_, one| sample.at.seconds_since(one.last_seen) < REMEMBERED_SECONDS);
    }

    pub fn in_crash_loop(&self) -> impl Iterator<Item = &Text> {
        self.0.iter().filter(|(_, one)| one.members >= MEMBERS_IN_A_LOOP).map(|(topic, _)| topic)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
