//! Finds the partition that each record goes to, and says which records must not go.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use kvouch_core::log::Bounds;
use kvouch_core::recovery::replay::Holds;
use kvouch_core::recovery::{Hold, Stamping};
use kvouch_core::{Text, words};
use kvouch_kafka::records::BatchWriter;
use kvouch_kafka::{Cluster, ErrorKind, ProducerId, Storage, Topic, Topology};

use super::live::{Certainty, NewerRecords};
use super::setup::ReplaySetup;
use super::source_reader::{Chunk, ReplayRecord};
use crate::recovery::runs::now;
use crate::recovery::{BadInput, Result};

const MOST_TOPICS: usize = 1000;
/// Kafka's default limit is a little above this.
pub(super) const BATCH_BYTES: usize = 1_000_000;

pub(super) struct Targets {
    pub cluster: Arc<Cluster>,
    /// A target partition is known by its index here.
    pub topology: Topology,
    /// The settings of each topic, where we may read them.
    storage: Vec<Option<Storage>>,
    is_fixed: bool,
    is_by_key: bool,
    keeps_timestamps: bool,
    most_attempts: Option<u64>,
    /// The partitions and keys of held records. Such a record may be sent later, and must then be the last of its key.
    blocked: HashSet<(usize, u64)>,
    pub newer: NewerRecords,
    /// Whether a record that a newer one overtakes needs nothing more.
    pub latest_per_key: bool,
    pub holds: Holds,
}

impl Targets {
    pub async fn new(setup: &ReplaySetup, holds: Holds) -> Result<Self> {
        let mut targets = Self {
            cluster: setup.target.clone(),
            topology: Topology::default(),
            storage: Vec::new(),
            is_fixed: setup.replay.topic().is_some(),
            is_by_key: setup.replay.is_by_key(),
            newer: NewerRecords::default(),
            latest_per_key: false,
            keeps_timestamps: setup.replay.timestamp == Some(Stamping::Original),
            most_attempts: setup.started.run.contract.safety.max_retry_attempts,
            blocked: HashSet::default(),
            holds,
        };
        let Some(name) = setup.replay.topic() else { return Ok(targets) };
        targets.learn([Text::from(name)].into_iter()).await?;
        let topic = targets.topology.whole_topic(name).map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                BadInput(format!("{error} on cluster {}, and a replay creates none", setup.to_cluster))
            }
            _ => error.into(),
        })?;
        let needed = setup.cohort.all().partitions().last().map_or(0, |last| last as usize + 1);
        match topic.partitions.len() {
            _ if topic.internal => Err(BadInput(format!("{name} is one of Kafka's own topics"))),
            count if count < needed && !targets.is_by_key => Err(BadInput(format!(
                "{name} has {}, and needs {needed}, since a record keeps its partition without `replay.partition: by_key`; nothing was replayed",
                words::counted(count as u64, "partition")
            ))),
            _ => Ok(targets),
        }
    }

    pub async fn learn(&mut self, names: impl Iterator<Item = Text>) -> Result<()> {
        let names: BTreeSet<Text> = names.filter(|name| self.topology.topic(name).is_none()).collect();
        if self.topology.topics.len() + names.len() > MOST_TOPICS {
            return Err(BadInput(format!("the records name more than {MOST_TOPICS} topics as their origins")));
        }
        if !names.is_empty() {
            self.topology.extend(self.cluster.topology(Some(&Vec::from_iter(names))).await?);
        }
        while let Some(topic) = self.topology.topics.get(self.storage.len()) {
            match self.topology.whole_topic(&topic.name) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
            self.storage.push(self.cluster.storage(&topic.name).await.ok());
        }
        Ok(())
    }

    pub async fn learn_origins(&mut self, chunk: &Chunk) -> Result<()> {
        if self.is_fixed {
            return Ok(());
        }
        let names: BTreeSet<Text> =
            chunk.iter().flatten().filter_map(|item| Some(item.origin.as_ref()?.0.clone())).collect();
        self.learn(names.into_iter()).await
    }

    pub fn index_of(&self, topic: &str, partition: i32) -> Option<usize> {
        self.topology.partition_index(self.topology.topic(topic).filter(|topic| !topic.internal)?, partition)
    }

    /// The record's target partition. None if the record is held.
    pub fn route(&mut self, item: &ReplayRecord) -> Option<usize> {
        let (hold, detail) = match item.origin.as_deref() {
            _ if self.most_attempts.is_some_and(|most| u64::from(item.attempt) > most) => (Hold::Exhausted, None),
            _ if self.is_fixed => {
                return usize::try_from(self.partition(&self.topology.topics[0], item, Some(item.record.0))).ok();
            }
            None => (Hold::NoOrigin, None),
            Some((topic, partition, _)) => {
                let chosen = self.topology.topic(topic).map(|topic| self.partition(topic, item, *partition));
                match chosen.and_then(|partition| self.index_of(topic, partition)) {
                    None => {
                        (Hold::NoDestination, Some(partition.map_or(topic.to_string(), |id| format!("{topic}/{id}"))))
                    }
                    index => return index,
                }
            }
        };
        self.holds.add(hold, item.record, || detail);
        None
    }

    /// By key, it is the one that Java's producer would choose. Records without a key keep their order.
    fn partition(&self, topic: &Topic, item: &ReplayRecord, own: Option<i32>) -> i32 {
        let number = item.key_hash.map_or(item.record.0, |hash| (hash & 0x7fff_ffff) as i32);
        own.filter(|_| !self.is_by_key).unwrap_or_else(|| number % topic.partitions.len().max(1) as i32)
    }

    /// A topic whose settings can't be read may be compacted.
    pub fn is_any_compacted(&self) -> bool {
        self.storage.iter().any(|storage| storage.as_ref().is_none_or(|storage| storage.retention.compacted))
    }

    /// Waits for a leader that is being elected.
    pub async fn bounds(&self, index: usize) -> Result<Bounds> {
        Ok(self.cluster.bounds_with_retries(&self.topology, index).await?)
    }

    pub fn limit(&self, index: usize) -> Option<usize> {
        self.storage(index)?.largest_batch?.try_into().ok()
    }

    /// The limit on every batch, where all go to one topic.
    pub fn common_limit(&self) -> Option<usize> {
        self.is_fixed.then(|| self.limit(0))?
    }

    fn storage(&self, index: usize) -> Option<Storage> {
        self.storage[self.topology.partitions[index].topic]
    }

    /// Whether the record may be the next of its partition. If not, the record is held.
    pub fn admit(&mut self, index: usize, item: &ReplayRecord) -> bool {
        if let Some(certainty) = self.newer.newer_than(item.keys) {
            let (is_keyless, doubt) = (item.keys.is_keyless(), "it has no key, so that can't be ruled out");
            let hold = if self.latest_per_key && certainty == Certainty::Certain && !is_keyless {
                Hold::Superseded
            } else {
                Hold::Overtaken
            };
            self.holds.add(hold, item.record, || is_keyless.then(|| doubt.into()));
            return false;
        }
        if !self.blocked.is_empty() && item.keys.ids_as_newer(true).any(|id| self.blocked.contains(&(index, id.hash))) {
            self.holds.add(Hold::Behind, item.record, || None);
            return false;
        }
        if item.key_hash.is_none() && self.storage(index).is_some_and(|storage| storage.retention.compacted) {
            self.leave_behind(index, item, Hold::Refused, "a compacted topic takes no record without a key".into());
            return false;
        }
        let most = BatchWriter::EMPTY + BatchWriter::size_of(&item.body);
        let Some(limit) = self.limit(index).filter(|limit| most > *limit) else { return true };
        let mut alone = BatchWriter::default();
        alone.push(0, &item.body);
        let size = alone.finish(ProducerId::default(), 0, limit).len();
        if size > limit {
            let [size, limit] = [size, limit].map(|bytes| words::count(bytes as u64));
            self.leave_behind(index, item, Hold::TooLarge, format!("{size} bytes, and max.message.bytes is {limit}"));
        }
        size <= limit
    }

    pub fn leave_behind(&mut self, index: usize, item: &ReplayRecord, hold: Hold, detail: String) {
        self.blocked.extend(item.keys.ids_as_replayed().map(|id| (index, id.hash)));
        self.holds.add(hold, item.record, || Some(detail));
    }

    pub fn batch<'a>(
        &self,
        index: usize,
        items: impl Iterator<Item = &'a ReplayRecord> + Clone,
        (producer, sequence): (ProducerId, i32),
    ) -> bytes::Bytes {
        let bytes = items.clone().map(|item| BatchWriter::size_of(&item.body)).sum();
        let (mut batch, fresh) = (BatchWriter::with_capacity(bytes), now().millis());
        items
            .for_each(|item| batch.push(if self.keeps_timestamps { item.timestamp_millis } else { fresh }, &item.body));
        batch.finish(producer, sequence, self.limit(index).unwrap_or(BATCH_BYTES))
    }
}
