//! Finds out what became of the batches that were under way when a replay was cut off.
//!
//! A broker that remembers the producer takes a batch once, however often it is sent. A broker that has forgotten the producer takes the batch
//! again, and says nothing. So the target's tail is read first. What is not there is sent again under the same id and sequence,
//! since the first request may still be on its way, or in the log above the high watermark.

use std::sync::Arc;

use foldhash::HashMap;
use kvouch_core::Offset;
use kvouch_core::recovery::Records;
use kvouch_core::recovery::replay::headers::Stamp;
use kvouch_core::recovery::replay::{Holds, Pending, ReplayCheckpoint};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Appended, ProducerId, ScanRange, Visitor};
use tokio::sync::Mutex;

use super::checkpoint_writer::CheckpointWriter;
use super::setup::ReplaySetup;
use super::source_reader::{ReplayRecord, SourceReader};
use super::targets::Targets;
use crate::recovery::clusters::unmetered;
use crate::recovery::{Refused, Result};

/// A batch is in the log whole or not at all, so any of its records says where it begins.
struct TailVisitor {
    run: String,
    topic: String,
    /// Each record's batch, and its position in that.
    positions: HashMap<(i32, Offset), (usize, u64)>,
    firsts: Vec<Option<Offset>>,
}

impl Visitor for TailVisitor {
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        let stamp = Some(Stamp::of(record.headers())).filter(|stamp| stamp.run == Some(self.run.as_bytes()));
        if let Some((batch, position)) = stamp.and_then(|stamp| self.positions.get(&stamp.copied_from(&self.topic)?)) {
            self.firsts[*batch] = self.firsts[*batch].or(record.offset.get().checked_sub(*position).map(Offset::new));
        }
    }

    fn has_enough(&self) -> bool {
        self.firsts.last().is_some_and(Option::is_some)
    }
}

/// What the end of a partition's log shows of its pending batches.
struct Tail {
    firsts: Vec<Option<Offset>>,
    /// Why a batch that is not found may have been there even so.
    gap: Option<String>,
}

struct Resolver<'a> {
    setup: &'a ReplaySetup,
    targets: Targets,
    producer: ProducerId,
    may_repeat: bool,
}

/// With `may_repeat`, a batch of which nothing can be found out is sent again.
pub(super) async fn resolve_in_doubt(
    setup: &ReplaySetup,
    writer: &Mutex<CheckpointWriter>,
    may_repeat: bool,
) -> Result<()> {
    let ReplayCheckpoint { producer: (id, epoch), mut pending, .. } = writer.lock().await.checkpoint.clone();
    if pending.is_empty() {
        return Ok(());
    }
    let mut targets = Targets::new(setup, Holds::default()).await?;
    targets.learn(pending.iter().map(|batch| batch.topic.as_str().into())).await?;
    let mut resolver = Resolver { setup, targets, producer: ProducerId { id, epoch }, may_repeat };
    pending.sort_by(|one, other| (&one.topic, one.partition).cmp(&(&other.topic, other.partition)));
    for batches in pending.chunk_by(Pending::shares_partition) {
        let arrived = resolver.resolve(batches).await?;
        let mut writer = writer.lock().await;
        batches.iter().zip(arrived).for_each(|(batch, first)| writer.place(batch.clone(), first));
        writer.checkpoint.pending.retain(|one| !one.shares_partition(&batches[0]));
    }
    writer.lock().await.save().await
}

impl Resolver<'_> {
    /// Returns the offset, where known, of each of one partition's batches that is in its log. The rest never will be.
    async fn resolve(&mut self, batches: &[Pending]) -> Result<Vec<Option<Offset>>> {
        let Pending { topic, topic_id, partition, .. } = &batches[0];
        let is_same = |target: &usize| self.targets.topology.topic_of(*target).id.as_deref() == topic_id.as_deref();
        let Some(target) = self.targets.index_of(topic, *partition).filter(is_same) else {
            return self.doubt(batches, "that topic has been deleted since").map(|()| Vec::new());
        };
        let Tail { firsts, gap } = self.search(target, batches).await?;
        let last_sequence = self.targets.cluster.last_sequence(&self.targets.topology, target, self.producer).await;
        let (last_sequence, mut arrived) = (last_sequence.ok().flatten(), Vec::new());
        for (index, batch) in batches.iter().enumerate() {
            // No batch is sent before the one before it is acknowledged.
            let has_arrived =
                firsts[index..].iter().any(Option::is_some) || last_sequence.is_some_and(|last| last >= batch.sequence);
            arrived.push(match (firsts[index], &gap, last_sequence) {
                (Some(first), ..) => Some(first),
                // A broker that remembers the batch says where it lies. After a restart it knows only the last batch.
                (None, _, Some(_)) if has_arrived => self.send_again(target, batch).await?.ok(),
                (None, _, None) if has_arrived => None,
                (None, gap, _) => {
                    let doubt = |resolver: &Self, more: &str| {
                        gap.as_ref()
                            .map_or(Ok(()), |why| resolver.doubt(&batches[index..], &format!("{why}, and {more}")))
                    };
                    if last_sequence.is_none() {
                        doubt(self, "the broker does not say that it remembers the producer")?;
                    }
                    match self.send_again(target, batch).await? {
                        Ok(first) => Some(first),
                        Err(why) => return doubt(self, why).map(|()| arrived),
                    }
                }
            });
        }
        Ok(arrived)
    }

    fn doubt(&self, batches: &[Pending], why: &str) -> Result<()> {
        let records = kvouch_core::words::counted(batches.iter().map(|batch| batch.sources.count()).sum(), "record");
        match self.may_repeat {
            true => Ok(()),
            false => Err(Refused(format!(
                "{records} were on their way to {}/{} when the replay was cut off, and may have arrived: {why}. \
                 `--allow resend` sends them again",
                batches[0].topic, batches[0].partition
            ))),
        }
    }

    /// Sends a batch under its old id and sequence. Returns its offset, or why it has none.
    async fn send_again(&mut self, target: usize, batch: &Pending) -> Result<Result<Offset, &'static str>> {
        let Some(items) = read_again(self.setup, batch).await? else {
            return Ok(Err("some are gone from the source"));
        };
        let bytes = self.targets.batch(target, items.iter(), (self.producer, batch.sequence));
        let answer = self.targets.cluster.clone().produce(&mut self.targets.topology, &[(target, bytes)]).await.pop();
        Ok(match answer.transpose()? {
            Some(Appended::At(first)) => Ok(first),
            _ => Err("the broker refuses them now"),
        })
    }

    async fn search(&self, target: usize, batches: &[Pending]) -> Result<Tail> {
        let (cluster, topology) = (&self.targets.cluster, Arc::new(self.targets.topology.clone()));
        let (bounds, from) = (self.targets.bounds(target).await?, batches[0].target_end);
        let positions = batches.iter().enumerate().flat_map(|(index, batch)| {
            batch.sources.iter().zip(0..).map(move |(record, position)| (record, (index, position)))
        });
        let visitor = TailVisitor {
            run: self.setup.id().into(),
            topic: self.setup.topic().into(),
            positions: positions.collect(),
            firsts: vec![None; batches.len()],
        };
        let range = ScanRange::new(target, from.max(bounds.start)..bounds.high_watermark, false);
        let scanned = cluster.scan(&topology, vec![(range, visitor)], &unmetered(cluster)).await.pop();
        let (range, TailVisitor { firsts, .. }) = scanned.unwrap_or_else(|| unreachable!("a scan returns its ranges"));
        // Batches after one that is found would lie in what has been read, wherever the log starts now.
        let is_whole = bounds.start <= from || firsts.iter().any(Option::is_some);
        let gap = match (range.failure, range.scanned.holes) {
            (Some(error), _) => Some(format!("the target can't be read ({error})")),
            (None, 0) if is_whole && from <= bounds.high_watermark => None,
            _ => Some("records have been removed from the target since".into()),
        };
        Ok(Tail { firsts, gap })
    }
}

/// The batch's records, in order. None unless all are still in the source.
async fn read_again(setup: &ReplaySetup, batch: &Pending) -> Result<Option<Vec<ReplayRecord>>> {
    let (mut wanted, mut items) = (Records::default(), HashMap::default());
    batch.sources.add_to(&mut wanted);
    let mut reader = SourceReader::new(setup, wanted)?;
    while let Some(chunk) = reader.next().await? {
        items.extend(chunk.into_iter().flatten().map(|item| (item.record, item)));
    }
    Ok(batch.sources.iter().map(|record| items.remove(&record)).collect())
}
