//! Reads who has been in a group from its coordinator's log, the only place that knows of members that have left.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::Text;
use kvouch_core::audit::Roster;

use super::coordinator_log::{GroupEvent, TOPIC, parse, partition_of};
use crate::error::Result;
use crate::records::Record;
use crate::{Cluster, ScanOptions, ScanRange, Visitor};

/// The rosters that one partition of the log holds, by group.
struct RosterVisitor(BTreeMap<Text, Roster>);

impl Cluster {
    /// Brings these groups' rosters up to date. Rosters that can't be read are left out.
    pub async fn rosters(
        self: &Arc<Self>,
        known: BTreeMap<Text, Roster>,
        options: &ScanOptions,
    ) -> Result<BTreeMap<Text, Roster>> {
        let topology = Arc::new(self.topology(Some(&[TOPIC.into()])).await?);
        let bounds = self.log_bounds(&topology, topology.whole_topic(TOPIC)?).await;
        let mut by_partition: BTreeMap<usize, BTreeMap<Text, Roster>> = BTreeMap::new();
        for (id, roster) in known {
            by_partition.entry(partition_of(&id, bounds.len())).or_default().insert(id, roster);
        }
        let range = |(partition, rosters): (usize, BTreeMap<Text, Roster>)| {
            let bounds = bounds.get(partition)?.as_ref().ok()?;
            let from = rosters
                .values()
                .map(|roster| roster.read_until)
                .min()?
                .map_or(bounds.start, |read| read.max(bounds.start));
            Some((ScanRange::new(partition, from..bounds.high_watermark, false), RosterVisitor(rosters)))
        };
        let scanned = self.scan(&topology, by_partition.into_iter().filter_map(range).collect(), options).await;
        let mut read = BTreeMap::new();
        for (range, RosterVisitor(mut rosters)) in scanned.into_iter().filter(|(range, _)| range.failure.is_none()) {
            rosters.values_mut().for_each(|roster| roster.read_until = Some(range.end));
            read.append(&mut rosters);
        }
        Ok(read)
    }
}

impl Visitor for RosterVisitor {
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        let Some(((group, event), at)) = parse(record).zip(record.timestamp) else { return };
        let Some(roster) = self.0.get_mut(group).filter(|roster| Some(record.offset) >= roster.read_until) else {
            return;
        };
        match event {
            GroupEvent::Members(members) => {
                roster.leave(at, |id| members.contains_key(id));
                members.into_iter().for_each(|(id, client_id)| roster.join(at, id.into(), client_id.into()));
            }
            GroupEvent::Joined { member_id, client_id } => roster.join(at, member_id.into(), client_id.into()),
            GroupEvent::Left { member_id } => roster.leave(at, |id| id != member_id),
            GroupEvent::Assigned { .. } | GroupEvent::Commit { .. } => {}
        }
    }
}
