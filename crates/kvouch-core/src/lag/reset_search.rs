//! Finds, in a coordinator's log, the commits that were made while a group had no members.
//!
//! A stop, a reset and a start often fall between two samples, and the samples alone then look like fast work.

use std::collections::{BTreeMap, BTreeSet};

use super::{GroupSample, Reset};
use crate::alert::EVENT_HOLD_SECONDS;
use crate::{Offset, Text, Timestamp};

/// More commits than this without members, on one partition, are those of a consumer that calls `assign()`.
const MOST_RESETS: u32 = 3;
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
    purpose: Purpose,
}

#[derive(Debug)]
enum Purpose {
    BetweenSamples,
    /// The group has no members in either sample.
    PassingMembers,
    /// There is no sample before. Only commits from `after` on count, and only once the log has told of the members.
    BeforeFirstSample {
        after: Timestamp,
        knows_members: bool,
        lone_commits: BTreeMap<(Text, i32), u32>,
    },
}

/// This hash is stored in checkpoints, so it must not change between releases.
pub(super) fn member_key(member_id: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(member_id.as_bytes()) as u32
}

impl ResetSearch {
    pub(super) fn new(sampled_at: Timestamp, members: BTreeSet<u32>) -> Self {
        Self {
            since: sampled_at.plus(-SKEW_SECONDS),
            members,
            commits: BTreeMap::new(),
            purpose: Purpose::BetweenSamples,
        }
    }

    /// Such a search can only clear a commit, since a consumer that calls `assign()` commits without members too.
    pub(super) fn for_passing_members(sampled_at: Timestamp) -> Self {
        Self { purpose: Purpose::PassingMembers, ..Self::new(sampled_at, BTreeSet::new()) }
    }

    /// Finds the resets for which a server's alert would still be up. The commit before one may be of any age.
    pub fn before_first_sample(now: Timestamp) -> Self {
        let (after, lone_commits) = (now.plus(-EVENT_HOLD_SECONDS), BTreeMap::new());
        let purpose = Purpose::BeforeFirstSample { after, knows_members: false, lone_commits };
        Self { since: Timestamp::EPOCH, purpose, ..Self::new(now, BTreeSet::new()) }
    }

    fn note_members(&mut self) {
        if let Purpose::BeforeFirstSample { knows_members, .. } = &mut self.purpose {
            *knows_members = true;
        }
    }

    pub fn set_members<'a>(&mut self, member_ids: impl Iterator<Item = &'a str>) {
        self.members = member_ids.map(member_key).collect();
        self.note_members();
    }

    pub fn join(&mut self, member_id: &str) {
        self.members.insert(member_key(member_id));
    }

    pub fn leave(&mut self, member_id: &str) {
        self.members.remove(&member_key(member_id));
        self.note_members();
    }

    /// `offset` is none where the commit was deleted. Only the next member knows where it has then begun.
    pub fn commit(&mut self, topic: &str, partition: i32, offset: Option<Offset>, at: Option<Timestamp>) {
        let (last, found) = self.commits.entry((topic.into(), partition)).or_insert((None, Reset::None));
        if let Purpose::BeforeFirstSample { after, knows_members, lone_commits } = &mut self.purpose {
            let is_recent_and_alone = *knows_members && self.members.is_empty() && at >= Some(*after);
            let count = lone_commits.entry((topic.into(), partition)).or_default();
            *count += u32::from(is_recent_and_alone);
            if *count > MOST_RESETS {
                *found = Reset::Unknown;
            }
            if !is_recent_and_alone || *count > MOST_RESETS || last.is_none() {
                return *last = offset;
            }
        }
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
                    _ if matches!(self.purpose, Purpose::PassingMembers) => Reset::Unknown,
                    found => found.map_or(Reset::None, |found| found.1),
                };
            }
        }
    }
}
