//! Sends records in rounds. A round is stored whole, and then sent in requests with at most one batch a partition.
//!
//! With a second batch under way, a broker that knows nothing of the producer yet could take it although it refused the first.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use kvouch_core::Offset;
use kvouch_core::recovery::Hold;
use kvouch_core::recovery::replay::{Pending, Sources};
use kvouch_kafka::records::BatchWriter;
use kvouch_kafka::{Appended, ProducerId};
use tokio::sync::Mutex;

use super::checkpoint_writer::CheckpointWriter;
use super::source_reader::{Chunk, ReplayRecord};
use super::targets::{BATCH_BYTES, Targets};
use crate::recovery::{CouldNotRun, Result};

const ROUND_BYTES: usize = 8 << 20;
/// A broker recognizes a producer's last five batches, so it takes none of a round twice.
const MOST_REQUESTS: usize = 5;
/// Counted for each record, so that small records are bounded too.
const ITEM_BYTES: usize = size_of::<ReplayRecord>();

struct PartitionQueue {
    waiting: VecDeque<ReplayRecord>,
    sequence: i32,
    /// The partition's log ends here or later.
    end: Option<Offset>,
    /// The limit on a batch, which is halved after a refusal, until the record at fault stands alone.
    most_records: usize,
}

/// For some partitions, which of their waiting records make a batch.
type Request = BTreeMap<usize, Range<usize>>;

/// What a round has done.
#[derive(Default)]
pub(super) struct RoundResult {
    /// For each batch: its topic, its partition and its number of records.
    pub sent: Vec<(String, i32, u64)>,
    pub bytes: usize,
    /// Records that were found unfit to be sent.
    pub faults: u64,
}

pub(super) struct Sender {
    pub targets: Targets,
    producer: Option<ProducerId>,
    queues: BTreeMap<usize, PartitionQueue>,
    /// The queues that have records waiting, in the order of their turns.
    turns: VecDeque<usize>,
    waiting_bytes: usize,
}

impl Sender {
    pub fn new(targets: Targets) -> Self {
        Self { targets, producer: None, queues: BTreeMap::new(), turns: VecDeque::new(), waiting_bytes: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.waiting_bytes < ROUND_BYTES
    }

    pub async fn take(&mut self, chunk: Chunk) -> Result<()> {
        self.targets.learn_origins(&chunk).await?;
        for item in chunk.into_iter().flatten() {
            let Some(index) = self.targets.route(&item) else { continue };
            let new = || PartitionQueue { waiting: VecDeque::new(), sequence: 0, end: None, most_records: usize::MAX };
            let queue = self.queues.entry(index).or_insert_with(new);
            self.turns.extend(queue.waiting.is_empty().then_some(index));
            self.waiting_bytes += item.body.len() + ITEM_BYTES;
            queue.waiting.push_back(item);
        }
        Ok(())
    }

    /// Sends at most `quota` records.
    pub async fn round(&mut self, quota: u64, writer: &Mutex<CheckpointWriter>) -> Result<RoundResult> {
        let mut round = RoundResult::default();
        let requests = self.choose(usize::try_from(quota).unwrap_or(usize::MAX), &mut round);
        let producer = match self.producer {
            _ if requests.is_empty() => return Ok(round),
            Some(producer) => producer,
            None => *self.producer.insert(self.targets.cluster.new_producer().await?),
        };
        let mut planned = Vec::new();
        for request in &requests {
            planned.push(self.plan(request).await?);
        }
        let storing = async {
            let mut writer = writer.lock().await;
            (writer.checkpoint.producer, writer.checkpoint.pending) = ((producer.id, producer.epoch), planned.concat());
            writer.save().await
        };
        // The batches are made while the store waits for its disk.
        let making = async { Vec::from_iter(requests.iter().map(|request| self.batches(request, producer))) };
        let (stored, batches) = tokio::join!(storing, making);
        stored?;
        // A partition's later batches are not sent once one has been refused.
        let (mut refused, mut outcome) = (BTreeSet::new(), Ok(()));
        for (batches, planned) in batches.into_iter().zip(planned) {
            let is_open = |((index, _), _): &((usize, Bytes), Pending)| !refused.contains(index);
            let (batches, planned): (Vec<_>, Vec<_>) = batches.into_iter().zip(planned).filter(is_open).unzip();
            let answers = self.targets.cluster.clone().produce(&mut self.targets.topology, &batches).await;
            let mut writer = writer.lock().await;
            for (((index, _), batch), answer) in batches.into_iter().zip(planned).zip(answers) {
                let count = batch.sources.count() as usize;
                match answer {
                    Ok(Appended::At(first)) => {
                        self.acknowledge(index, count, first);
                        round.sent.push((batch.topic.clone(), batch.partition, count as u64));
                        writer.place(batch, Some(first));
                    }
                    Ok(Appended::Refused(why)) => {
                        round.faults += u64::from(self.narrow(index, count, why));
                        writer.checkpoint.pending.retain(|one| !one.shares_partition(&batch));
                        refused.insert(index);
                    }
                    Ok(Appended::OutOfSequence) => {
                        outcome = outcome.and(Err(CouldNotRun(format!(
                            "{}/{} is out of step with the replay: it may have lost records that it had acknowledged",
                            batch.topic, batch.partition
                        ))));
                    }
                    Err(error) => outcome = outcome.and(Err(error.into())),
                }
            }
            if outcome.is_err() {
                break;
            }
        }
        self.turns.retain(|index| self.queues.get(index).is_some_and(|queue| !queue.waiting.is_empty()));
        outcome.map(|()| round)
    }

    fn choose(&mut self, mut quota: usize, round: &mut RoundResult) -> Vec<Request> {
        let (share, mut requests) = (quota.div_ceil(self.turns.len().max(1)), Vec::<Request>::new());
        let mut chosen = BTreeMap::new();
        while requests.len() < MOST_REQUESTS {
            let mut request = Request::new();
            for _ in 0..self.turns.len() {
                let Some(index) = self.turns.pop_front_if(|_| quota > 0 && round.bytes < ROUND_BYTES) else { break };
                let from = chosen.get(&index).copied().unwrap_or(0);
                let count = self.fill(index, from, (share - from).min(quota), round);
                quota -= count;
                chosen.insert(index, from + count);
                request.extend((count > 0).then_some((index, from..from + count)));
                self.turns.extend((from + count > 0).then_some(index));
            }
            if request.is_empty() {
                break;
            }
            requests.push(request);
        }
        requests
    }

    /// How many of a queue's records, from this one on, make a batch. Records that must be held are taken out.
    fn fill(&mut self, index: usize, from: usize, most: usize, round: &mut RoundResult) -> usize {
        let Some(queue) = self.queues.get_mut(&index) else { return 0 };
        let room = self.targets.limit(index).unwrap_or(BATCH_BYTES).min(BATCH_BYTES);
        let (mut count, mut bytes) = (0, BatchWriter::EMPTY);
        while let Some(item) = queue.waiting.get(from + count).filter(|_| count < most.min(queue.most_records)) {
            let (size, is_fault) =
                (BatchWriter::size_of(&item.body), self.targets.newer.newer_than(item.keys).is_none());
            if count > 0 && bytes + size > room {
                break;
            } else if self.targets.admit(index, item) {
                (count, bytes) = (count + 1, bytes + size);
            } else {
                self.waiting_bytes -= queue.waiting.remove(from + count).map_or(0, |item| item.body.len() + ITEM_BYTES);
                round.faults += u64::from(is_fault);
            }
        }
        round.bytes += if count > 0 { bytes } else { 0 };
        count
    }

    async fn plan(&mut self, request: &Request) -> Result<Vec<Pending>> {
        let mut pending = Vec::new();
        for (index, records) in request {
            let Some(queue) = self.queues.get_mut(index) else { continue };
            let target_end = match queue.end {
                Some(end) => end,
                None => *queue.end.insert(self.targets.bounds(*index).await?.high_watermark),
            };
            let (topic, mut sources) = (self.targets.topology.topic_of(*index), Sources::default());
            queue.waiting.range(records.clone()).for_each(|item| sources.push(item.record));
            pending.push(Pending {
                topic: topic.name.to_string(),
                topic_id: topic.id.as_deref().map(String::from),
                partition: self.targets.topology.partitions[*index].id,
                sequence: queue.sequence + records.start as i32,
                target_end,
                sources,
            });
        }
        Ok(pending)
    }

    fn batches(&self, request: &Request, producer: ProducerId) -> Vec<(usize, Bytes)> {
        let batch = |(index, records): (&usize, &Range<usize>)| {
            let queue = self.queues.get(index)?;
            let sequence = queue.sequence + records.start as i32;
            Some((*index, self.targets.batch(*index, queue.waiting.range(records.clone()), (producer, sequence))))
        };
        request.iter().filter_map(batch).collect()
    }

    fn acknowledge(&mut self, index: usize, count: usize, first: Offset) {
        let Some(queue) = self.queues.get_mut(&index) else { return };
        self.waiting_bytes -= queue.waiting.drain(..count).map(|item| item.body.len() + ITEM_BYTES).sum::<usize>();
        (queue.sequence, queue.end) = (queue.sequence + count as i32, Some(first.plus(count as u64)));
        queue.most_records = queue.most_records.saturating_mul(2);
        if queue.waiting.is_empty() {
            queue.waiting = VecDeque::new();
        }
    }

    /// Returns whether the record at fault has been found.
    fn narrow(&mut self, index: usize, count: usize, why: String) -> bool {
        let Some(queue) = self.queues.get_mut(&index) else { return false };
        queue.most_records = count.div_ceil(2);
        let Some(item) = queue.waiting.pop_front_if(|_| count == 1) else { return false };
        self.waiting_bytes -= item.body.len() + ITEM_BYTES;
        let hold = if why.ends_with("TooLarge") { Hold::TooLarge } else { Hold::Refused };
        self.targets.leave_behind(index, &item, hold, format!("the broker answered {why}"));
        true
    }
}
