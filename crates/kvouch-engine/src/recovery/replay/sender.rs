//! Sends records in rounds. A round is stored whole, and then sent in waves that have at most one batch for each partition.
//!
//! With a second batch under way, a broker that knows nothing of the producer yet could take it although it refused the first.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use kvouch_core::Offset;
use kvouch_core::recovery::replay::{Hold, Pending, Sources};
use kvouch_kafka::records::BatchWriter;
use kvouch_kafka::{Appended, ProducerId};
use tokio::sync::Mutex;

use super::feed::{Chunk, Item};
use super::journal::Journal;
use super::targets::{BATCH_BYTES, Targets};
use crate::recovery::{CouldNotRun, Result};

const ROUND_BYTES: usize = 8 << 20;
/// A broker knows a producer's last five batches again, so it takes none of a round twice.
const MOST_WAVES: usize = 5;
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

/// For some lanes, which of their waiting records make a batch.
type Wave = BTreeMap<usize, Range<usize>>;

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

    pub async fn take(&mut self, chunk: Chunk) -> Result<()> {
        self.targets.learn_origins(&chunk).await?;
        for item in chunk.into_iter().flatten() {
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
        let waves = self.choose(usize::try_from(quota).unwrap_or(usize::MAX), &mut round);
        let producer = match self.producer {
            _ if waves.is_empty() => return Ok(round),
            Some(producer) => producer,
            None => *self.producer.insert(self.targets.cluster.new_producer().await?),
        };
        let mut planned = Vec::new();
        for wave in &waves {
            planned.push(self.plan(wave).await?);
        }
        let storing = async {
            let mut journal = journal.lock().await;
            (journal.ledger.producer, journal.ledger.pending) = ((producer.id, producer.epoch), planned.concat());
            journal.save().await
        };
        // The batches are made while the store waits for its disk.
        let making = async { Vec::from_iter(waves.iter().map(|wave| self.batches(wave, producer))) };
        let (stored, batches) = tokio::join!(storing, making);
        stored?;
        // A lane's later batches are not sent once one has been refused.
        let (mut refused, mut outcome) = (BTreeSet::new(), Ok(()));
        for (batches, planned) in batches.into_iter().zip(planned) {
            let is_open = |((index, _), _): &((usize, Bytes), Pending)| !refused.contains(index);
            let (batches, planned): (Vec<_>, Vec<_>) = batches.into_iter().zip(planned).filter(is_open).unzip();
            let answers = self.targets.cluster.clone().produce(&mut self.targets.topology, &batches).await;
            let mut journal = journal.lock().await;
            for (((index, _), batch), answer) in batches.into_iter().zip(planned).zip(answers) {
                let count = batch.sources.count() as usize;
                match answer {
                    Ok(Appended::At(first)) => {
                        self.acknowledge(index, count, first);
                        round.sent.push(batch.sources.clone());
                        journal.place(batch, Some(first));
                    }
                    Ok(Appended::Refused(why)) => {
                        round.faults += u64::from(self.narrow(index, count, why));
                        journal.ledger.pending.retain(|one| !one.shares_lane(&batch));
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
        self.turns.retain(|index| self.lanes.get(index).is_some_and(|lane| !lane.waiting.is_empty()));
        outcome.map(|()| round)
    }

    fn choose(&mut self, mut quota: usize, round: &mut Round) -> Vec<Wave> {
        let (share, mut waves) = (quota.div_ceil(self.turns.len().max(1)), Vec::<Wave>::new());
        let mut chosen = BTreeMap::new();
        while waves.len() < MOST_WAVES {
            let mut wave = Wave::new();
            for _ in 0..self.turns.len() {
                let Some(index) = self.turns.pop_front_if(|_| quota > 0 && round.bytes < ROUND_BYTES) else { break };
                let from = chosen.get(&index).copied().unwrap_or(0);
                let count = self.fill(index, from, (share - from).min(quota), round);
                quota -= count;
                chosen.insert(index, from + count);
                wave.extend((count > 0).then_some((index, from..from + count)));
                self.turns.extend((from + count > 0).then_some(index));
            }
            if wave.is_empty() {
                break;
            }
            waves.push(wave);
        }
        waves
    }

    /// How many of a lane's records, from this one on, make a batch. Those among them that must stay behind are taken out.
    fn fill(&mut self, index: usize, from: usize, most: usize, round: &mut Round) -> usize {
        let Some(lane) = self.lanes.get_mut(&index) else { return 0 };
        let room = self.targets.limit(index).unwrap_or(BATCH_BYTES).min(BATCH_BYTES);
        let (mut count, mut bytes) = (0, BatchWriter::EMPTY);
        while let Some(item) = lane.waiting.get(from + count).filter(|_| count < most.min(lane.most_records)) {
            let size = BatchWriter::size_of(&item.body);
            if count > 0 && bytes + size > room {
                break;
            } else if self.targets.admit(index, item) {
                (count, bytes) = (count + 1, bytes + size);
            } else {
                self.waiting_bytes -= lane.waiting.remove(from + count).map_or(0, |item| item.body.len() + ITEM_BYTES);
                round.faults += 1;
            }
        }
        round.bytes += if count > 0 { bytes } else { 0 };
        count
    }

    async fn plan(&mut self, wave: &Wave) -> Result<Vec<Pending>> {
        let mut pending = Vec::new();
        for (index, records) in wave {
            let Some(lane) = self.lanes.get_mut(index) else { continue };
            let target_end = match lane.end {
                Some(end) => end,
                None => *lane.end.insert(self.targets.bounds(*index).await?.high_watermark),
            };
            let (topic, mut sources) = (self.targets.topology.topic_of(*index), Sources::default());
            lane.waiting.range(records.clone()).for_each(|item| sources.push(item.record));
            pending.push(Pending {
                topic: topic.name.to_string(),
                topic_id: topic.id.as_deref().map(String::from),
                partition: self.targets.topology.partitions[*index].id,
                sequence: lane.sequence + records.start as i32,
                target_end,
                sources,
            });
        }
        Ok(pending)
    }

    fn batches(&self, wave: &Wave, producer: ProducerId) -> Vec<(usize, Bytes)> {
        let batch = |(index, records): (&usize, &Range<usize>)| {
            let lane = self.lanes.get(index)?;
            let sequence = lane.sequence + records.start as i32;
            Some((*index, self.targets.batch(*index, lane.waiting.range(records.clone()), (producer, sequence))))
        };
        wave.iter().filter_map(batch).collect()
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
