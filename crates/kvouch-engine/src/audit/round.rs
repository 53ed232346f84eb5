//! One round of a continuous audit. Its steps are in the same order as those of a single one.

use std::sync::Arc;

use kvouch_core::audit::Standing;
use kvouch_core::audit::continuous::{Ledger, News, Rules, Tracers};
use kvouch_core::audit::receipt::Receipt;
use kvouch_core::log::{Bounds, Read};
use kvouch_core::spill::Spill;
use kvouch_core::{Offset, Text, Timestamp};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Error, ErrorKind, Visitor};
use serde::{Deserialize, Serialize};

use super::visitors::writer_of;
use super::{Auditor, INIT_HINT};
use crate::errand::{Errands, Portable, Purpose, Source};
use crate::scan::{SpillFile, replay_of};

/// Of each partition, and of all, in a round. Any more wait for the next.
const MOST_RECEIPTS: u64 = 20_000;
const MOST_RECEIPT_BYTES: usize = 16 << 20;

/// What it takes to have other instances read.
pub(crate) struct Dealing {
    pub errands: Errands,
    /// Their names in the config.
    pub cluster: Text,
    pub receipts_cluster: Text,
}

impl Auditor {
    /// It may be given up at any time: the ledger is whole between its steps.
    pub(crate) async fn round(&self, ledger: &mut Ledger, rules: &Rules, dealing: &Dealing, now: Timestamp) -> News {
        self.try_round(ledger, rules, dealing, now).await.unwrap_or_else(|why| ledger.fail(now, why))
    }

    async fn try_round(
        &self,
        ledger: &mut Ledger,
        rules: &Rules,
        dealing: &Dealing,
        now: Timestamp,
    ) -> Result<News, String> {
        let said = |error: Error| error.to_string();
        tokio::join!(self.cluster.revive(), self.receipts_cluster.revive());
        let topology = Arc::new(self.cluster.topology(Some(std::slice::from_ref(&self.topic))).await.map_err(said)?);
        let topic_id = topology.whole_topic(&self.topic).map_err(said)?.id.clone();
        let (listed, listing_problem) =
            self.cluster.group_states(&self.groups, &ledger.groups_with_commits(), &self.topic).await;
        let lacks_receipts = self.fill_inbox(ledger, dealing, topology.cluster_id.clone()).await.map_err(|error| {
            match error.kind() {
                ErrorKind::NotFound => format!("{error}: {INIT_HINT}"),
                _ => format!("the receipts can't be read: {error}"),
            }
        })?;
        let chosen =
            self.choose_groups(listed, listing_problem, &ledger.inbox.evidence, Some(ledger.groups().collect()));
        let mut groups = chosen.await.map_err(said)?;
        groups.chosen.iter_mut().for_each(|group| group.roster = ledger.roster(&group.id));
        self.read_rosters(&mut groups.chosen).await;
        for group in groups.chosen.iter_mut().filter(|group| group.problem.is_none()) {
            let roster = group.roster.get_or_insert_default();
            if roster.read_until.is_none() {
                roster.sample(now, &group.members);
            }
        }
        let logs = self.logs(&topology, rules.since.max(Some(Ledger::start_for(now)))).await.map_err(said)?;

        let mut round = ledger.plan(now, (topic_id, logs), groups, lacks_receipts, rules);
        let tracing = |read: &Read| Tracing(round.tracers(read));
        let (name, cluster, topic) = (&dealing.cluster, &self.cluster, &self.topic);
        let source = Source { name, cluster, topic, topology: &topology, dealt_as: None };
        for (range, Tracing(tracers)) in dealing.errands.scan(&self.scanner, source, &round.reads(), tracing).await {
            round.add_traced(range.partition, tracers, range.census, range.failure.map(|error| error.message()));
        }
        Ok(ledger.settle(round, rules, &Spill::new(Arc::new(SpillFile::new(self.spill_folder.clone())))))
    }

    /// Returns whether some receipts are left unread.
    async fn fill_inbox(
        &self,
        ledger: &mut Ledger,
        dealing: &Dealing,
        cluster_id: Option<String>,
    ) -> Result<bool, Error> {
        let (cluster, (topology, bounds)) = (&self.receipts_cluster, self.look_at_receipts().await?);
        let topic = topology.whole_topic(&self.receipts_topic)?;
        ledger.inbox.connect(cluster_id, (topic.name.clone(), topic.id.clone()));
        let is_new = (0..bounds.len()).any(|partition| ledger.inbox.position(partition).is_none());
        let firsts = cluster.first_records(&topology, topic, is_new.then(|| ledger.receipts_since())).await;
        let read = |(partition, bounds): (usize, &Bounds)| {
            let end = bounds.high_watermark;
            let from = match (ledger.inbox.position(partition), firsts.get(partition)) {
                (Some(position), _) if position <= end => position.max(bounds.start),
                (None, Some(Ok(found))) => found.map_or(end, |found| found.offset.min(end)),
                _ => bounds.start,
            };
            Read { partition, offsets: from..end.min(from.plus(MOST_RECEIPTS)), undecided: true }
        };
        let reads: Vec<Read> = bounds.iter().enumerate().map(read).collect();
        let room = MOST_RECEIPT_BYTES / bounds.len().max(1);
        let collecting = |_: &Read| Collecting { topic: self.topic.clone(), records: Vec::new(), room, refused: None };
        let source = Source {
            name: &dealing.receipts_cluster,
            cluster,
            topic: &topic.name,
            topology: &topology,
            dealt_as: None,
        };
        let mut is_behind = false;
        for (range, collected) in dealing.errands.scan(&self.scanner, source, &reads, collecting).await {
            range.failure.map_or(Ok(()), Err)?;
            let reached = ledger.inbox.add(range.partition, collected.records, collected.refused.unwrap_or(range.end));
            is_behind |= reached < bounds[range.partition].high_watermark;
        }
        Ok(is_behind)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Collecting {
    topic: Text,
    /// Each holds what its receipt says of that topic, and nothing for garbage.
    records: Vec<(Offset, Vec<u8>)>,
    room: usize,
    /// The first record for which there was none.
    refused: Option<Offset>,
}

impl Visitor for Collecting {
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

impl Portable for Collecting {
    const PURPOSE: Purpose = Purpose::Receipts;
    const WORTH_AN_ERRAND: u64 = 10;
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tracing(Tracers);

impl Portable for Tracing {
    const PURPOSE: Purpose = Purpose::Audit;

    fn reunite<'a>(visitors: impl Iterator<Item = &'a mut Self>) {
        Tracers::reunite(visitors.map(|visitor| &mut visitor.0));
    }
}

impl Visitor for Tracing {
    #[inline]
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let standing = Standing::of(aborted, replay_of(record).is_some());
        self.0.add(record.offset, record.wire_timestamp, writer_of(record), standing, record.key, record.value);
    }
}
