//! Finds, in a coordinator's log, the commits that were made while a group had no members.
//!
//! A stop, a reset and a start often fall between two samples, and the samples alone then look like fast work.

use std::collections::{BTreeMap, BTreeSet};

use super::{GroupSample, Reset};
use crate::{Offset, Text, Timestamp};

/// The log is read from this long before the last sample, in case the coordinator's clock is behind ours.
const SKEW_SECONDS: f64 = 60.0;

#[derive(Debug)]
pub struct ResetSearch {
    /// From when the log is to be read.
    pub since: Timestamp,
    /// The hashes of the members' ids.
    members: BTreeSet<u32>,
    /// By topic and partition: the last commit, and what has been found.
    commits: BTreeMap<(Text, i32), (Option<Offset>, Reset)>,
    /// Set where the group has no members in either sample.
    seeks_members: bool,
}

/// This hash is stored in checkpoints, so it must not change between releases.
pub(super) fn member_key(member_id: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(member_id.as_bytes()) as u32
}

impl ResetSearch {
    pub(super) fn new(sampled_at: Timestamp, members: BTreeSet<u32>) -> Self {
        Self { since: sampled_at.plus(-SKEW_SECONDS), members, commits: BTreeMap::new(), seeks_members: false }
    }

    /// Such a search can only clear a commit, since a consumer that calls `assign()` commits without members too.
    pub(super) fn for_passing_members(sampled_at: Timestamp) -> Self {
        Self { seeks_members: true, ..Self::new(sampled_at, BTreeSet::new()) }
    }

    pub fn set_members<'a>(&mut self, member_ids: impl Iterator<Item = &'a str>) {
        self.members = member_ids.map(member_key).collect();
    }

    pub fn join(&mut self, member_id: &str) {
        self.members.insert(member_key(member_id));
    }

    pub fn leave(&mut self, member_id: &str) {
        self.members.remove(&member_key(member_id));
    }

    /// `offset` is none where the commit was deleted. Only the next member knows where it has then begun.
    pub fn commit(&mut self, topic: &str, partition: i32, offset: Option<Offset>) {
        let (last, found) = self.commits.entry((topic.into(), partition)).or_insert((None, Reset::None));
        match offset {
            None => *found = Reset::Unknown,
            Some(to) if self.members.is_empty() => {
                // A reset that is repeated, or made in two steps, has still skipped all since a member's last commit.
                let from = match *found {
                    Reset::Made { from, to: earlier } if *last == Some(earlier) => from,
                    _ => *last,
                };
                *found = Reset::Made { from, to };
            }
            Some(_) => {}
        }
        *last = offset;
    }

    pub fn attach(&self, sample: &mut GroupSample) {
        for topic in &mut sample.topics {
            for one in &mut topic.partitions {
                one.reset = match self.commits.get(&(topic.topic.clone(), one.partition)) {
                    Some((_, Reset::None)) => Reset::None,
                    _ if self.seeks_members => Reset::Unknown,
                    found => found.map_or(Reset::None, |found| found.1),
                };
            }
        }
    }
}
