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

#[derive(Debug, Clone, Copy)]
pub struct LoggedCommit {
    /// None where the commit was deleted. Only the next member knows where it has then begun.
    pub offset: Option<Offset>,
    pub at: Option<Timestamp>,
    /// Whether it names a leader epoch. Most consumers' commits do, and a reset does not.
    pub has_epoch: bool,
}

/// What a search before the first sample has seen of one partition.
#[derive(Debug, Default)]
struct EarlierCommits {
    like_resets: u32,
    had_epoch: bool,
}

#[derive(Debug)]
enum Purpose {
    BetweenSamples,
    /// The group has no members in either sample. For each partition: whether its last commit had a leader epoch, and
    /// the reset that a commit without one shows.
    PassingMembers {
        epochs: BTreeMap<(Text, i32), (bool, Reset)>,
        needs_members: bool,
    },
    /// There is no sample before. Only commits from `after` on count.
    BeforeFirstSample {
        after: Timestamp,
        knows_members: bool,
        earlier: BTreeMap<(Text, i32), EarlierCommits>,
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

    /// A consumer that calls `assign()` commits without members too, so here only a lost leader epoch shows a reset,
    /// unless the group is known to be one that `needs_members`.
    pub(super) fn for_passing_members(sampled_at: Timestamp, needs_members: bool) -> Self {
        Self {
            purpose: Purpose::PassingMembers { epochs: BTreeMap::new(), needs_members },
            ..Self::new(sampled_at, BTreeSet::new())
        }
    }

    /// Finds the resets for which a server's alert would still be up. The commit before one may be of any age,
    /// unless the group was not there yet at `absent_at`.
    pub fn before_first_sample(now: Timestamp, absent_at: Option<Timestamp>) -> Self {
        let (after, earlier) = (now.plus(-EVENT_HOLD_SECONDS), BTreeMap::new());
        let purpose = Purpose::BeforeFirstSample { after, knows_members: false, earlier };
        let since = absent_at.map_or(Timestamp::EPOCH, |at| at.plus(-SKEW_SECONDS));
        Self { since, purpose, ..Self::new(now, BTreeSet::new()) }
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

    pub fn commit(&mut self, topic: &str, partition: i32, LoggedCommit { offset, at, has_epoch }: LoggedCommit) {
        let (last, found) = self.commits.entry((topic.into(), partition)).or_insert((None, Reset::None));
        if let Purpose::PassingMembers { epochs, needs_members } = &mut self.purpose {
            let (had_epoch, reset) = epochs.entry((topic.into(), partition)).or_default();
            if let Some(to) = offset.filter(|_| (*had_epoch || *needs_members) && !has_epoch && self.members.is_empty())
            {
                *reset = Reset::Made { from: *last, to };
            }
            *had_epoch = has_epoch;
        }
        if let Reset::Deleted { to: to @ None, .. } = found {
            *to = offset;
            return *last = offset;
        }
        if let Purpose::BeforeFirstSample { after, knows_members, earlier } = &mut self.purpose {
            let earlier = earlier.entry((topic.into(), partition)).or_default();
            // A group whose consumers call `assign()` never has members, so only the lost epoch tells of its reset.
            let is_like_a_reset =
                at >= Some(*after) && self.members.is_empty() && !has_epoch && (*knows_members || earlier.had_epoch);
            (earlier.like_resets, earlier.had_epoch) = (earlier.like_resets + u32::from(is_like_a_reset), has_epoch);
            if earlier.like_resets > MOST_RESETS {
                *found = Reset::Unknown;
            }
            if !is_like_a_reset || earlier.like_resets > MOST_RESETS {
                return *last = offset;
            }
        }
        match offset {
            None => *found = Reset::Deleted { from: *last, to: None },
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
                let key = (topic.topic.clone(), one.partition);
                one.reset = match (self.commits.get(&key), &self.purpose) {
                    (Some((_, Reset::None)), _) => Reset::None,
                    (Some((_, deleted @ Reset::Deleted { .. })), _) => *deleted,
                    (_, Purpose::PassingMembers { epochs, .. }) => {
                        epochs.get(&key).map_or(Reset::Unknown, |(_, reset)| *reset)
                    }
                    (found, _) => found.map_or(Reset::None, |found| found.1),
                };
            }
        }
    }
}
