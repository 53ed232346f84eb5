//! Reads from the coordinators' logs whether groups' offsets were reset between two sweeps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kvouch_core::lag::{LoggedCommit, ResetSearch};
use kvouch_core::{Text, Timestamp};

use super::coordinator_log::{GroupEvent, TOPIC, parse, partition_of};
use crate::error::Result;
use crate::records::Record;
use crate::{Cluster, ScanOptions, ScanRange, Visitor};

/// Keeps a search from loading the brokers.
const MOST_RECORDS: usize = 2_000_000;

/// The searches whose groups one partition of the log holds.
struct ResetVisitor {
    searches: BTreeMap<Text, ResetSearch>,
    /// Shared by all partitions.
    records_read: Arc<AtomicUsize>,
}

impl Cluster {
    /// Shows each search its group's log. One whose log can't be read to its end is left out.
    pub async fn search_for_resets(
        self: &Arc<Self>,
        searches: BTreeMap<Text, ResetSearch>,
        options: &ScanOptions,
    ) -> Result<BTreeMap<Text, ResetSearch>> {
        let topology = Arc::new(self.topology(Some(&[TOPIC.into()])).await?);
        let partitions = topology.whole_topic(TOPIC)?.partitions.clone();
        let mut by_partition: BTreeMap<usize, BTreeMap<Text, ResetSearch>> = BTreeMap::new();
        for (id, search) in searches {
            by_partition.entry(partitions.start + partition_of(&id, partitions.len())).or_default().insert(id, search);
        }
        let since = |searches: &BTreeMap<Text, ResetSearch>| searches.values().map(|one| one.since).min();
        let times: Vec<(usize, Timestamp)> =
            by_partition.iter().filter_map(|(partition, searches)| Some((*partition, since(searches)?))).collect();
        let indexes: Vec<usize> = by_partition.keys().copied().collect();
        let (starts, bounds) = tokio::join!(self.offsets_at(&topology, &times), self.bounds_of(&topology, &indexes));
        let records_read = Arc::<AtomicUsize>::default();
        let ranges =
            by_partition.into_iter().zip(starts).zip(bounds).filter_map(|(((index, searches), start), bounds)| {
                let offsets = start.ok()??.offset..bounds.ok()?.high_watermark;
                Some((
                    ScanRange::new(index, offsets, false),
                    ResetVisitor { searches, records_read: records_read.clone() },
                ))
            });
        let scanned = self.scan(&topology, ranges.collect(), options).await;
        Ok(scanned
            .into_iter()
            .filter(|(range, _)| range.next >= range.end)
            .flat_map(|(_, visitor)| visitor.searches)
            .collect())
    }
}

impl Visitor for ResetVisitor {
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        self.records_read.fetch_add(1, Ordering::Relaxed);
        let Some((group, event)) = parse(record) else { return };
        let Some(search) = self.searches.get_mut(group) else { return };
        match event {
            GroupEvent::Members(members) => search.set_members(members.into_keys()),
            GroupEvent::Joined { member_id, .. } | GroupEvent::Assigned { member_id } => search.join(member_id),
            GroupEvent::Left { member_id } => search.leave(member_id),
            GroupEvent::Commit { topic, partition, offset, has_epoch } => {
                search.commit(topic, partition, LoggedCommit { offset, at: record.timestamp, has_epoch })
            }
        }
    }

    fn has_enough(&self) -> bool {
        self.records_read.load(Ordering::Relaxed) > MOST_RECORDS
    }
}
