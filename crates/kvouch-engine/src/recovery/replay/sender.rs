//! Sends records in rounds. A round has at most one batch for each partition, and is stored before it is sent.
//!
//! With a second batch under way, a broker that knows nothing of the producer yet could take it although it refused the first.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use kvouch_core::Offset;
use kvouch_core::recovery::replay::{Hold, Pending, Sources};
use kvouch_kafka::records::BatchWriter;
use kvouch_kafka::{Appended, ProducerId};
use tokio::sync::Mutex;

use super::feed::Item;
use super::journal::Journal;
use super::targets::{BATCH_BYTES, Targets};
use crate::recovery::{CouldNotRun, Result};

const ROUND_BYTES: usize = 8 << 20;
/// It bounds what is held besides the bodies, where records are small.
const ITEM_BYTES: usize = size_of::<Item>();

struct Lane {
    waiting: VecDeque<Item>,
    sequence: i32,
    /// Its log ends here or later.
    end: Option<Offset>,
    /// It is halved after a refusal, until the record at fault stands alone.
    most_records: usize,
}

/// What a round has done.
#[derive(Default)]
pub(super) struct Round {
    pub sent: Vec<Sources>,
    pub bytes: usize,
    /// Records that were found unfit to be sent.
    pub faults: u64,
}

pub(super) struct Sender {
    pub targets: Targets,
    producer: Option<ProducerId>,
    lanes: BTreeMap<usize, Lane>,
    /// The lanes that have records waiting, in the order of their turns.
    turns: VecDeque<usize>,
    waiting_bytes: usize,
}

impl Sender {
    pub fn new(targets: Targets) -> Self {
        Self { targets, producer: None, lanes: BTreeMap::new(), turns: VecDeque::new(), waiting_bytes: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.waiting_bytes < ROUND_BYTES
    }

    pub async fn take(&mut self, items: Vec<Item>) -> Result<()> {
        self.targets.learn_origins(&items).await?;
        for item in items {
            let Some(index) = self.targets.route(&item) else { continue };
            let new = || Lane { waiting: VecDeque::new(), sequence: 0, end: None, most_records: usize::MAX };
            let lane = self.lanes.entry(index).or_insert_with(new);
            self.turns.extend(lane.waiting.is_empty().then_some(index));
            self.waiting_bytes += item.body.len() + ITEM_BYTES;
            lane.waiting.push_back(item);
        }
        Ok(())
    }

    /// Of at most `quota` records.
    pub async fn round(&mut self, quota: u64, journal: &Mutex<Journal>) -> Result<Round> {
        let mut round = Round::default();
        let chosen = self.choose(usize::try_from(quota).unwrap_or(usize::MAX), &mut round);
        let producer = match self.producer {
            _ if chosen.is_empty() => return Ok(round),
            Some(producer) => producer,
            None => *self.producer.insert(self.targets.cluster.new_producer().await?),
        };
        let mut pending = Vec::new();
        for (index, count) in &chosen {
            let Some(lane) = self.lanes.get_mut(index) else { continue };
            let target_end = match lane.end {
                Some(end) => end,
                None => *lane.end.insert(self.targets.bounds(*index).await?.high_watermark),
            };
            let (topic, mut sources) = (self.targets.topology.topic_of(*index), Sources::default());
            lane.waiting.range(..count).for_each(|item| sources.push(item.record));
            pending.push(Pending {
                topic: topic.name.to_string(),
                topic_id: topic.id.as_deref().map(String::from),
                partition: self.targets.topology.partitions[*index].id,
                sequence: lane.sequence,
                target_end,
                sources,
            });
        }
        let storing = async {
            let mut journal = journal.lock().await;
            (journal.ledger.producer, journal.ledger.pending) = ((producer.id, producer.epoch), pending);
            journal.save().await
        };
        // The batches are made while the store waits for its disk.
        let (stored, batches) = tokio::join!(storing, async { self.batches(&chosen, producer) });
        stored?;
        let answers = self.targets.cluster.clone().produce(&mut self.targets.topology, &batches).await;
        let (mut journal, mut outcome) = (journal.lock().await, Ok(()));
        for (((index, count), batch), answer) in
            chosen.into_iter().zip(std::mem::take(&mut journal.ledger.pending)).zip(answers)
        {
            let error = match answer {
                Ok(Appended::At(first)) => {
                    self.acknowledge(index, count, first);
                    round.sent.push(batch.sources.clone());
                    journal.place(batch.at(first));
                    continue;
                }
                Ok(Appended::Refused(why)) => {
                    round.faults += u64::from(self.narrow(index, count, why));
                    continue;
                }
                Ok(Appended::OutOfSequence) => CouldNotRun(format!(
                    "{}/{} is out of step with the replay: it may have lost records that it had acknowledged",
                    batch.topic, batch.partition
                )),
                Err(error) => error.into(),
            };
            journal.ledger.pending.push(batch);
            outcome = outcome.and(Err(error));
        }
        self.turns.retain(|index| self.lanes.get(index).is_some_and(|lane| !lane.waiting.is_empty()));
        outcome.map(|()| round)
    }

    /// For some lanes, in their order, how many of their first records make a batch.
    fn choose(&mut self, mut quota: usize, round: &mut Round) -> BTreeMap<usize, usize> {
        let (share, mut chosen) = (quota.div_ceil(self.turns.len().max(1)), BTreeMap::new());
        for _ in 0..self.turns.len() {
            let Some(index) = self.turns.pop_front_if(|_| quota > 0 && round.bytes < ROUND_BYTES) else { break };
            let Some(lane) = self.lanes.get_mut(&index) else { continue };
            let room = self.targets.limit(index).unwrap_or(BATCH_BYTES).min(BATCH_BYTES);
            let (mut count, mut bytes) = (0, BatchWriter::EMPTY);
            while let Some(item) = lane.waiting.get(count).filter(|_| count < share.min(quota).min(lane.most_records)) {
                let size = BatchWriter::size_of(&item.body);
                if count > 0 && bytes + size > room {
                    break;
                } else if self.targets.admit(index, item) {
                    (count, bytes) = (count + 1, bytes + size);
                } else {
                    self.waiting_bytes -= lane.waiting.remove(count).map_or(0, |item| item.body.len() + ITEM_BYTES);
                    round.faults += 1;
                }
            }
            (quota, round.bytes) = (quota - count, round.bytes + bytes);
            chosen.extend((count > 0).then_some((index, count)));
            self.turns.extend((count > 0).then_some(index));
        }
        chosen
    }

    fn batches(&self, chosen: &BTreeMap<usize, usize>, producer: ProducerId) -> Vec<(usize, Bytes)> {
        let batch = |(index, count): (&usize, &usize)| {
            let lane = self.lanes.get(index)?;
            Some((*index, self.targets.batch(*index, lane.waiting.range(..count), (producer, lane.sequence))))
        };
        chosen.iter().filter_map(batch).collect()
    }

    fn acknowledge(&mut self, index: usize, count: usize, first: Offset) {
        let Some(lane) = self.lanes.get_mut(&index) else { return };
        self.waiting_bytes -= lane.waiting.drain(..count).map(|item| item.body.len() + ITEM_BYTES).sum::<usize>();
        (lane.sequence, lane.end) = (lane.sequence + count as i32, Some(first.plus(count as u64)));
        lane.most_records = lane.most_records.saturating_mul(2);
        if lane.waiting.is_empty() {
            lane.waiting = VecDeque::new();
        }
    }

    /// Returns whether the record at fault has been found.
    fn narrow(&mut self, index: usize, count: usize, why: String) -> bool {
        let Some(lane) = self.lanes.get_mut(&index) else { return false };
        lane.most_records = count.div_ceil(2);
        let Some(item) = lane.waiting.pop_front_if(|_| count == 1) else { return false };
        self.waiting_bytes -= item.body.len() + ITEM_BYTES;
        let hold = if why.ends_with("TooLarge") { Hold::TooLarge } else { Hold::Refused };
        self.targets.leave_behind(index, &item, hold, format!("the broker answered {why}"));
        true
    }
}
