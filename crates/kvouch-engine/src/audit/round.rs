//! One round of a continuous audit. Its steps are in the same order as those of a single one.

use std::sync::Arc;

use kvouch_core::audit::RecordState;
use kvouch_core::audit::continuous::{AuditRules, AuditState, AuditUpdate, RunBuilders};
use kvouch_core::audit::receipt::Receipt;
use kvouch_core::log::{Bounds, Read};
use kvouch_core::spill::Spill;
use kvouch_core::{Offset, Text, Timestamp};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Error, Visitor};
use serde::{Deserialize, Serialize};

use super::auditor::{AuditFailure, Auditor};
use super::visitors::writer_of;
use crate::scan::remote::{RemoteVisitor, Source, VisitorKind};
use crate::scan::{Connection, SpillFile, replay_of};

/// The receipts that a round reads of each partition, and their bytes in all. Any more wait for the next round.
const MOST_RECEIPTS: u64 = 20_000;
const MOST_RECEIPT_BYTES: usize = 16 << 20;

impl Auditor {
    /// A round may be cancelled at any await: the state is whole between its steps.
    pub(crate) async fn round(
        &self,
        state: &mut AuditState,
        rules: &AuditRules,
        [audited, receipts]: [&Connection; 2],
        now: Timestamp,
    ) -> Result<AuditUpdate, AuditFailure> {
        tokio::join!(self.cluster.reconnect(), self.receipts_cluster.reconnect());
        let topology = Arc::new(self.cluster.topology(Some(std::slice::from_ref(&self.topic))).await?);
        let topic_id = topology.whole_topic(&self.topic)?.id.clone();
        let (listed, listing_problem) =
            self.cluster.group_states(&self.groups, &state.groups_with_commits(), &self.topic).await;
        let lacks_receipts =
            self.fill_inbox(state, receipts, topology.cluster_id.clone()).await.map_err(AuditFailure::of_receipts)?;
        let chosen = self.choose_groups(listed, listing_problem, &state.inbox.evidence, Some(state.groups().collect()));
        let mut groups = chosen.await?;
        groups.chosen.iter_mut().for_each(|group| group.roster = state.roster(&group.id));
        self.read_rosters(&mut groups.chosen).await;
        for group in groups.chosen.iter_mut().filter(|group| group.problem.is_none()) {
            let roster = group.roster.get_or_insert_default();
            if roster.read_until.is_none() {
                roster.sample(now, &group.members);
            }
        }
        let logs = self.logs(&topology, rules.since.max(Some(AuditState::start_for(now))), Some(&state.epochs)).await?;
        groups.problems.extend(topology.warning().filter(|notice| notice.incomplete).map(|notice| notice.message));

        let mut round = state.plan(now, (topic_id, logs), groups, lacks_receipts, rules);
        let tracing = |read: &Read| RoundVisitor(round.run_builders(read));
        let source = Source { connection: audited, topic: &self.topic, topology: &topology, assigned_as: None };
        for (range, RoundVisitor(builders)) in self.scanner.scan_where_assigned(source, &round.reads(), tracing).await {
            round.add_runs(range.partition, builders, range.scanned, range.failure.map(|error| error.message()));
        }
        Ok(state.settle(round, rules, &Spill::new(Arc::new(SpillFile::new(self.spill_folder.clone())))))
    }

    /// Returns whether some receipts are left unread.
    async fn fill_inbox(
        &self,
        state: &mut AuditState,
        receipts: &Connection,
        cluster_id: Option<String>,
    ) -> Result<bool, Error> {
        let (cluster, (topology, bounds)) = (&self.receipts_cluster, self.look_at_receipts().await?);
        let topic = topology.whole_topic(&self.receipts_topic)?;
        state.inbox.connect(cluster_id, (topic.name.clone(), topic.id.clone()));
        let is_new = (0..bounds.len()).any(|partition| state.inbox.position(partition).is_none());
        let firsts = cluster.first_records(&topology, topic, is_new.then(|| state.receipts_since())).await;
        let read = |(partition, bounds): (usize, &Bounds)| {
            let end = bounds.high_watermark;
            let from = match (state.inbox.position(partition), firsts.get(partition)) {
                (Some(position), _) if position <= end => position.max(bounds.start),
                (None, Some(Ok(found))) => found.map_or(end, |found| found.offset.min(end)),
                _ => bounds.start,
            };
            Read { partition, offsets: from..end.min(from.plus(MOST_RECEIPTS)), undecided: true }
        };
        let reads: Vec<Read> = bounds.iter().enumerate().map(read).collect();
        let room = MOST_RECEIPT_BYTES / bounds.len().max(1);
        let collecting =
            |_: &Read| ReceiptCollector { topic: self.topic.clone(), records: Vec::new(), room, refused: None };
        let source = Source { connection: receipts, topic: &topic.name, topology: &topology, assigned_as: None };
        let mut is_behind = false;
        for (range, collected) in self.scanner.scan_where_assigned(source, &reads, collecting).await {
            range.failure.map_or(Ok(()), Err)?;
            let reached = state.inbox.add(range.partition, collected.records, collected.refused.unwrap_or(range.end));
            is_behind |= reached < bounds[range.partition].high_watermark;
        }
        Ok(is_behind)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReceiptCollector {
    topic: Text,
    /// Each holds what its receipt says of that topic, and nothing for garbage.
    records: Vec<(Offset, Vec<u8>)>,
    room: usize,
    /// The first record for which there was no room.
    refused: Option<Offset>,
}

impl Visitor for ReceiptCollector {
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        if self.room == 0 {
            self.refused.get_or_insert(record.offset);
        } else {
            self.room = self.room.saturating_sub(record.bytes);
            let narrowed = record.value.and_then(Receipt::parse).map(|mut receipt| {
                receipt.narrow_to(&self.topic);
                receipt.to_bytes()
            });
            self.records.push((record.offset, narrowed.unwrap_or_default()));
        }
    }
}

impl RemoteVisitor for ReceiptCollector {
    const KIND: VisitorKind = VisitorKind::Receipts;
    const FEWEST_OFFSETS: u64 = 10;
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RoundVisitor(RunBuilders);

impl RemoteVisitor for RoundVisitor {
    const KIND: VisitorKind = VisitorKind::Audit;

    fn share_state<'a>(visitors: impl Iterator<Item = &'a mut Self>) {
        RunBuilders::share_budget(visitors.map(|visitor| &mut visitor.0));
    }
}

impl Visitor for RoundVisitor {
    #[inline]
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let standing = RecordState::of(aborted, replay_of(record).is_some());
        self.0.add(record.offset, record.wire_timestamp, writer_of(record), standing, record.key, record.value);
    }
}
