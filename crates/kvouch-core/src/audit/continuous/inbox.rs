//! Takes receipts as they come, and remembers how far their topic has been read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::settings::HOUR_MILLIS;
use crate::audit::TopicReceipts;
use crate::audit::evidence::PartitionReceipts;
use crate::audit::receipt::Receipt;
use crate::audit::session::{Role, Session};
use crate::log::Period;
use crate::{Offset, Text, Timestamp, TopicId};

/// The limit on claimed runs that wait to be judged. Further receipts stay in their topic until there is room.
const MOST_RUNS: usize = 200_000;
/// How long an ended session is kept: twice as long as a receipt can correct a finding.
pub(super) const SESSION_RETENTION_MILLIS: i64 = 48 * HOUR_MILLIS;
/// Claims on a partition that the topic does not have are kept this long, since it may just have been added.
const UNKNOWN_PARTITION_MILLIS: i64 = 600_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Inbox {
    pub evidence: TopicReceipts,
    source: Option<(Text, Option<TopicId>)>,
    positions: BTreeMap<usize, Offset>,
    /// Claims from before this time are ignored, as when they are about an earlier topic of the same name.
    pub(super) valid_from: i64,
}

impl Inbox {
    pub(super) fn new(topic: Text) -> Self {
        Self {
            evidence: TopicReceipts::new(topic, None, Period::default()),
            source: None,
            positions: BTreeMap::new(),
            valid_from: 0,
        }
    }

    /// Sets the audited cluster's id, and the receipts topic's name and id. A new topic resets the positions.
    pub fn connect(&mut self, cluster_id: Option<String>, source: (Text, Option<TopicId>)) {
        self.evidence.cluster_id = cluster_id;
        if self.source.replace(source.clone()) != Some(source) {
            self.positions.clear();
        }
    }

    pub fn position(&self, partition: usize) -> Option<Offset> {
        self.positions.get(&partition).copied()
    }

    /// Takes records of the receipts topic in order, while there is room. Returns the offset to go on from, which is
    /// `end` if all were taken.
    pub fn add(&mut self, partition: usize, records: Vec<(Offset, Vec<u8>)>, end: Offset) -> Offset {
        let evidence = &mut self.evidence;
        let refused = records.into_iter().find(|(_, bytes)| {
            let is_full = evidence.runs >= MOST_RUNS || evidence.check().is_err();
            if !is_full {
                evidence.add(Receipt::parse(bytes));
            }
            is_full
        });
        *self.positions.entry(partition).insert_entry(refused.map_or(end, |(offset, _)| offset)).get()
    }

    pub(super) fn sessions(&self) -> &[Session] {
        &self.evidence.sessions
    }

    pub(super) fn members(&self, group: &str) -> impl Iterator<Item = &Session> {
        self.sessions().iter().filter(move |one| one.is_member_of(group))
    }

    pub(super) fn has_claims_of(&self, group: &str) -> bool {
        let mut claims = self.evidence.by_partition.values().flat_map(|receipts| &receipts.claims);
        claims.any(|claim| *self.sessions()[claim.session].group_id == *group)
    }

    /// Removes and returns the new claims and commits for one partition.
    pub(super) fn take(&mut self, partition: usize) -> PartitionReceipts {
        let mut receipts = self.evidence.by_partition.remove(&(partition as u32)).unwrap_or_default();
        receipts.claims.retain(|claim| claim.span.from >= self.valid_from);
        receipts.commits.retain(|commit| commit.span.from >= self.valid_from);
        receipts
    }

    /// Drops old claims on partitions that the topic does not have, and counts the waiting runs again. `held` is the
    /// number that the clients hold.
    pub(super) fn recount(&mut self, now: Timestamp, partitions: usize, held: usize) {
        let by_partition = &mut self.evidence.by_partition;
        for (_, receipts) in by_partition.range_mut(partitions as u32..) {
            receipts.claims.retain(|claim| claim.span.until.abs_diff(now.millis()) < UNKNOWN_PARTITION_MILLIS as u64);
            receipts.commits.clear();
        }
        by_partition.retain(|_, receipts| !receipts.claims.is_empty() || !receipts.commits.is_empty());
        let runs = |one: &PartitionReceipts| {
            one.commits.len() + one.claims.iter().map(|claim| claim.runs.len()).sum::<usize>()
        };
        self.evidence.runs = held + by_partition.values().map(runs).sum::<usize>();
    }

    /// Drops long-ended sessions that nothing refers to. If any went, returns the new index of each that stays.
    pub(super) fn forget(
        &mut self,
        now: Timestamp,
        is_cited: &[bool],
        is_audited: impl Fn(&str) -> bool,
    ) -> Option<Vec<usize>> {
        let stays = |(index, session): (usize, &Session)| {
            let may_matter = !session.is_foreign
                && match session.role {
                    Role::Consumer => is_audited(&session.group_id),
                    Role::Producer => session.may_produce() && !session.receipt_gaps(index, now.millis()).is_empty(),
                };
            is_cited[index]
                || now.millis() - session.life().until < if may_matter { SESSION_RETENTION_MILLIS } else { HOUR_MILLIS }
        };
        let stays: Vec<bool> = self.sessions().iter().enumerate().map(stays).collect();
        (stays.contains(&false) && self.evidence.by_partition.is_empty()).then(|| self.evidence.retain_sessions(&stays))
    }
}
