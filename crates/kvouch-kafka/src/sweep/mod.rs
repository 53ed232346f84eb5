//! One look at a cluster's groups and their offsets, in a number of requests that grows only with the brokers.

mod gather;
mod hidden;
mod logs;
mod samples;

use kvouch_core::lag::{Head, Hidden};
use kvouch_core::pattern::Selection;
use kvouch_core::{Offset, Text};
use serde::{Deserialize, Serialize};

use crate::configs::TopicConfig;
use crate::error::Result;
use crate::groups::{Committed, Listed, Membership};
use crate::{Error, Topology};

#[derive(Debug, Clone, Default)]
pub struct Scope {
    pub groups: Selection,
    pub topics: Selection,
}

/// Something that the user should know about a sweep as a whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub message: String,
    /// Whether groups or topics may be missing from the sweep, so that it can't show that all is well.
    pub incomplete: bool,
}

#[derive(Debug)]
pub struct Sweep {
    pub topology: Topology,
    pub notices: Vec<Notice>,
    /// In the order of their names.
    pub(crate) groups: Vec<Group>,
    /// For each of `topology.partitions`.
    pub(crate) logs: Vec<Log>,
    /// For each of `topology.topics`.
    pub(crate) configs: Vec<Option<TopicConfig>>,
    /// The groups that were asked for by name and not listed, with the reason unless they do not exist.
    pub(crate) unlisted: Vec<(Text, Option<Error>)>,
    /// Why groups may be missing from the listing.
    pub(crate) listing_problem: Option<Error>,
    scope: Scope,
}

#[derive(Debug)]
pub(crate) struct Group {
    pub listed: Listed,
    pub membership: Result<Membership>,
    pub topics: Result<Vec<GroupTopic>>,
}

#[derive(Debug)]
pub(crate) struct GroupTopic {
    /// An index of `Topology::topics`.
    pub topic: usize,
    /// One for each partition of the topic.
    pub commits: Vec<Committed>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Log {
    pub start: Option<Offset>,
    /// Where the part that is not in tiered storage starts. Read only where records or timestamps will be.
    pub local_start: Option<Offset>,
    pub last_stable: Option<Offset>,
    pub high_watermark: Option<Offset>,
    /// The epoch of the leader that gave the ends.
    pub leader_epoch: Option<i32>,
    pub hidden: Option<Box<Hidden>>,
    /// Whether the log's end could not be read, so that records may be hidden unnoticed.
    pub is_end_unread: bool,
    pub problem: Option<Error>,
    /// The first record at or after each position, in the order of the positions.
    pub heads: Vec<(Offset, Head)>,
}

/// A group that has something left to read on a partition.
#[derive(Debug, Clone, Copy)]
pub struct Behind<'a> {
    pub group: &'a Text,
    /// An index of `Topology::partitions`.
    pub partition: usize,
    pub position: Offset,
    pub log_start: Offset,
    pub last_stable: Offset,
    pub end: Offset,
    pub head: Head,
    /// Whether reading from `position` could make the broker go to tiered storage.
    pub remote: bool,
}

impl Log {
    fn head(&self, position: Offset) -> Head {
        self.heads.binary_search_by_key(&position, |head| head.0).map_or(Head::Unknown, |index| self.heads[index].1)
    }
}

impl Sweep {
    /// Why groups that were chosen by a glob may be missing.
    pub fn missing_groups(&self) -> Option<&Error> {
        self.listing_problem.as_ref().filter(|_| !self.scope.groups.is_exact())
    }

    pub fn behind(&self) -> impl Iterator<Item = Behind<'_>> {
        let topics =
            self.groups.iter().flat_map(|group| group.topics.iter().flatten().map(move |topic| (group, topic)));
        topics.flat_map(move |(group, topic)| {
            self.topology.topics[topic.topic].partitions.clone().zip(&topic.commits).filter_map(
                move |(partition, committed)| {
                    let log = &self.logs[partition];
                    let (log_start, end) = (log.start?, log.high_watermark?);
                    let position = committed.commit.position(log_start).filter(|position| *position < end)?;
                    let remote = log.local_start.is_none_or(|local| position < local);
                    Some(Behind {
                        group: &group.listed.id,
                        partition,
                        position,
                        log_start,
                        last_stable: log.last_stable.unwrap_or(end),
                        end,
                        head: log.head(position),
                        remote,
                    })
                },
            )
        })
    }

    /// Whether a partition's whole log is on the broker's own disk.
    pub fn is_local(&self, partition: usize) -> bool {
        let log = &self.logs[partition];
        log.local_start.is_some() && log.local_start <= log.start
    }

    pub fn note(&mut self, message: String, incomplete: bool) {
        if !self.notices.iter().any(|notice| notice.message == message) {
            self.notices.push(Notice { message, incomplete });
        }
    }
}
