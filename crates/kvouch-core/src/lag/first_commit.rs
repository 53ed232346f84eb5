//! Remembers the topics of a group whose members die before their first commit. Without a member, Kafka has nothing
//! that ties such a group to its topics.

use std::collections::BTreeMap;

use super::GroupSample;
use super::reset_search::member_key;
use crate::{Text, Timestamp};

/// Longer than the pauses after which orchestrators restart a program that keeps crashing.
const REMEMBERED_SECONDS: f64 = 1800.0;
/// So many hexadecimal digits in a row begin a UUID.
const RANDOM_DIGITS: usize = 8;

#[derive(Debug, Clone)]
struct Attempts {
    /// A single member may be somebody who looks at a topic, and has no wish to commit. It is a consumer only if it is expected.
    is_consumer: bool,
    last_member: u32,
    last_seen: Timestamp,
}

#[derive(Debug, Clone, Default)]
pub(super) struct UncommittedTopics(BTreeMap<Text, Attempts>);

impl UncommittedTopics {
    /// `is_expected` tells the topics on which the group is meant to be there, or has paged.
    pub fn observe(&mut self, sample: &GroupSample, is_expected: impl Fn(&str) -> bool) {
        for topic in &sample.topics {
            if topic.partitions.iter().any(|one| one.commit.offset().is_some()) {
                self.0.remove(&topic.topic);
            } else if let Some(owner) = topic.partitions.iter().find_map(|one| one.owner.as_ref()) {
                let (last_member, before) = (member_key(&owner.consumer_id), self.0.get(&topic.topic));
                let is_consumer = before.is_some_and(|one| one.is_consumer || one.last_member != last_member)
                    || is_expected(&topic.topic);
                self.0.insert(topic.topic.clone(), Attempts { is_consumer, last_member, last_seen: sample.at });
            }
        }
        self.0.retain(|_, one| sample.at.seconds_since(one.last_seen) < REMEMBERED_SECONDS);
    }

    /// Checkpoints don't store this list, so it is rebuilt from the topics that have an alert.
    pub fn restore(&mut self, topic: Text, last_seen: Timestamp) {
        self.0.insert(topic, Attempts { is_consumer: true, last_member: 0, last_seen });
    }

    pub fn remembered(&self) -> impl Iterator<Item = &Text> {
        self.0.iter().filter(|(_, one)| one.is_consumer).map(|(topic, _)| topic)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Whether a tool or a framework has made the name up for one run, so that the group is not expected to come back.
pub fn is_made_up(group: &str) -> bool {
    let is_random = |part: &str| part.len() >= RANDOM_DIGITS && part.bytes().any(|one| one.is_ascii_digit());
    group.starts_with("console-consumer-") || group.split(|one: char| !one.is_ascii_hexdigit()).any(is_random)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_with_a_uuid_or_a_time_are_made_up_and_those_with_a_version_are_not() {
        let made_up = ["console-consumer-7", "anonymous.3f2504e0-4f89-11d3-9a0c-0305e82c3301", "peek-1767225600"];
        assert_eq!(made_up.map(is_made_up), [true; 3]);
        assert_eq!(["billing-v2", "feedface", "crm-2026-01"].map(is_made_up), [false; 3]);
    }
}
