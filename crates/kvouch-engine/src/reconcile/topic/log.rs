//! The topic as far as it has been read, and how far its consumer has got.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::log::Bounds;
use kvouch_core::{Offset, Text};
use kvouch_kafka::{Cluster, ScanRange, Topology, Visitor};
use kvouch_sources::Decoder;
use tokio::time::{Instant, sleep};

use super::dead_letters::DeadLetters;
use super::extractor::{Extractor, TopicSide};
use super::pipeline::Pipeline;
use super::sample::{Sample, Sampler};
use super::transformer::{Transformed, Transformer, Transforming};
use super::{Origin, ReconcileError, Surroundings};
use crate::scan::Scanner;

const SAMPLED_PARTITIONS: usize = 8;
const SAMPLED_OFFSETS: u64 = 100;
const BETWEEN_COMMIT_READS: Duration = Duration::from_millis(250);

pub(super) struct Log {
    cluster: Arc<Cluster>,
    topic: Text,
    group: Option<Text>,
    topology: Arc<Topology>,
    /// These are by partition.
    bounds: Vec<Bounds>,
    read_until: Vec<Offset>,
    /// How far the records behind an open transaction have been read. They are read again once it has ended.
    undecided_until: Vec<Offset>,
    pub starts: Vec<Offset>,
    /// The table should hold the records before this: the group's commit or, without a group, the log's end at the start.
    pub due_until: Vec<Option<Offset>>,
    /// Whether only the latest records are read.
    pub is_partial: bool,
    pub may_be_compacted: bool,
    pub is_known_compacted: bool,
    /// Whether compaction has removed any of the offsets that were read.
    pub has_holes: bool,
    /// The log's ends when the check began.
    pub first_ends: Vec<Offset>,
    /// The partitions on which `watch_commits` has seen the group stand still.
    pub stalled_partitions: Vec<i32>,
    /// Whether a column takes the whole value, which then need not be a JSON object.
    takes_whole_values: bool,
    /// Reads the records as they are in the log.
    pub decoder: Arc<Decoder>,
    pub transformer: Option<Arc<Transformer>>,
}

pub(super) async fn bounds(cluster: &Cluster, name: &Text) -> Result<(Arc<Topology>, Vec<Bounds>), ReconcileError> {
    let (topology, mut all) = (cluster.topology(Some(std::slice::from_ref(name))).await?, Vec::new());
    for (index, bounds) in cluster.log_bounds(&topology, topology.whole_topic(name)?).await.into_iter().enumerate() {
        all.push(if let Ok(bounds) = bounds { bounds } else { cluster.bounds_with_retries(&topology, index).await? });
    }
    Ok((Arc::new(topology), all))
}

impl Log {
    pub async fn open(
        Pipeline { check, decoder, .. }: &Pipeline,
        transformer: Option<Arc<Transformer>>,
        around: &Surroundings<'_>,
    ) -> Result<Self, ReconcileError> {
        let (cluster, topic) = (around.cluster.clone(), check.topic.clone());
        let (topology, bounds) = bounds(&cluster, &topic).await?;
        let starts = Vec::from_iter(bounds.iter().map(|one| one.start));
        let compacted = cluster.storage(&topic).await.ok().map(|storage| storage.retention.compacted);
        let mut log = Self {
            may_be_compacted: compacted != Some(false),
            is_partial: false,
            has_holes: false,
            is_known_compacted: compacted == Some(true),
            due_until: bounds.iter().map(|one| Some(one.last_stable)).collect(),
            takes_whole_values: check.columns.values().any(|origin| *origin == Origin::Value(Vec::new())),
            read_until: starts.clone(),
            undecided_until: Vec::new(),
            first_ends: bounds.iter().map(|one| one.last_stable).collect(),
            stalled_partitions: Vec::new(),
            group: check.group.clone(),
            decoder: decoder.clone(),
            transformer,
            cluster,
            topic,
            topology,
            bounds,
            starts,
        };
        log.due_until = log.commits().await?.unwrap_or(log.due_until);
        Ok(log)
    }

    async fn commits(&self) -> Result<Option<Vec<Option<Offset>>>, ReconcileError> {
        let Some(group) = &self.group else { return Ok(None) };
        let commits = self.cluster.group_commits(group).await?;
        Ok(Some((0..self.bounds.len() as i32).map(|id| commits.get(&(self.topic.clone(), id))?.offset()).collect()))
    }

    /// Passes over the records before `place`, and returns how many offsets have become due since. None if the log no
    /// longer reaches that far, or has lost some of them.
    pub fn begin_at(&mut self, place: &[Option<Offset>]) -> Option<u64> {
        (self.is_partial, self.first_ends) = (true, Vec::new());
        let mut offsets = 0;
        for (index, (bounds, due)) in self.bounds.iter().zip(&self.due_until).enumerate() {
            let from = place.get(index).copied().flatten().unwrap_or(bounds.start);
            let due = due.unwrap_or(bounds.start).min(bounds.last_stable);
            (from <= bounds.high_watermark && (from >= bounds.start || from >= due)).then_some(())?;
            self.read_until[index] = from.min(due).max(bounds.start);
            offsets += due.past(from);
        }
        Some(offsets)
    }

    /// A group that has gone back is applying old records again, and its rows go back with it.
    pub async fn allow_for_rewind(&mut self) -> Result<(), ReconcileError> {
        let commits = self.commits().await?.unwrap_or_default();
        self.due_until
            .iter_mut()
            .zip(commits)
            .for_each(|(due, now)| *due = now.map_or(*due, |now| Some(now.min((*due)?))));
        Ok(())
    }

    /// A sink may commit past a dead letter only with the next record, and will never apply it.
    pub fn pass_over(&mut self, dead_letters: &DeadLetters) {
        for (partition, due) in (0..).zip(&mut self.due_until) {
            while let Some(next) = due.filter(|next| dead_letters.contains_key(&(partition, *next))) {
                *due = Some(next.plus(1));
            }
        }
    }

    /// Waits for the group to commit further on each of `partitions`. Until it has, their pending records may never arrive.
    pub async fn watch_commits(&mut self, partitions: &BTreeSet<i32>, time: Duration) -> Result<(), ReconcileError> {
        let give_up = Instant::now() + time;
        self.stalled_partitions = partitions.iter().copied().collect();
        while !self.stalled_partitions.is_empty() {
            let commits = self.commits().await?.unwrap_or_default();
            self.stalled_partitions.retain(|id| commits.get(*id as usize) <= self.due_until.get(*id as usize));
            if self.stalled_partitions.is_empty() || Instant::now() >= give_up {
                break;
            }
            sleep(BETWEEN_COMMIT_READS).await;
        }
        Ok(())
    }

    /// Reads the records as the visitors are shown them.
    pub fn visitors_decoder(&self) -> Arc<Decoder> {
        if self.transformer.is_some() { Arc::default() } else { self.decoder.clone() }
    }

    pub fn transformed(&self) -> Transformed {
        self.transformer.as_ref().map(|transformer| transformer.seen()).unwrap_or_default()
    }

    /// Those that are yet to be read.
    pub fn offsets(&self) -> u64 {
        self.bounds.iter().zip(&self.read_until).map(|(one, read)| one.last_stable.past(*read)).sum()
    }

    pub fn offsets_held_back(&self) -> u64 {
        self.bounds.iter().map(|one| one.high_watermark.past(one.last_stable)).sum()
    }

    pub fn has_commit_past_open_transaction(&self) -> bool {
        self.due_until.iter().zip(&self.bounds).any(|(due, bounds)| *due > Some(bounds.last_stable))
    }

    pub fn has_lost_start(&self) -> bool {
        self.is_partial || self.starts.iter().any(|start| *start > Offset::ZERO)
    }

    pub fn offsets_deleted(&self) -> u64 {
        self.starts.iter().map(|start| start.get()).sum()
    }

    /// A single one on a partition may have been a transaction's marker.
    pub fn offsets_expired_unread(&self) -> u64 {
        let unread = self.starts.iter().zip(&self.due_until).filter_map(|(start, due)| Some(start.past((*due)?)));
        unread.filter(|count| *count > 1).sum()
    }

    /// A commit from before the topic was created again can lie there.
    pub fn has_commit_beyond_end(&self) -> bool {
        self.due_until.iter().zip(&self.bounds).any(|(due, bounds)| *due > Some(bounds.high_watermark))
    }

    async fn scan<V: Visitor>(
        &self,
        scanner: &Scanner,
        is_sample: bool,
        ranges: Vec<(ScanRange, V)>,
    ) -> Result<Vec<(ScanRange, V)>, ReconcileError> {
        let ranges = ranges.into_iter().filter(|(range, _)| range.next < range.end).map(|(range, visitor)| {
            let counts = range.read_committed && !is_sample;
            (range, Transforming { visitor, transformer: self.transformer.clone(), counts })
        });
        let scanned = self.cluster.scan(&self.topology, ranges.collect(), &scanner.options(&self.cluster, None)).await;
        self.decoder.take_failure().map_or(Ok(()), Err)?;
        scanned
            .into_iter()
            .map(|(mut range, own)| range.failure.take().map_or(Ok((range, own.visitor)), |error| Err(error.into())))
            .collect()
    }

    pub async fn sample(&self) -> Result<Sample, ReconcileError> {
        let filled = self.bounds.iter().enumerate().filter(|(_, one)| one.start < one.last_stable);
        let ranges = filled.take(SAMPLED_PARTITIONS).flat_map(|(index, &Bounds { start, last_stable: end, .. })| {
            let count = end.past(start).min(SAMPLED_OFFSETS);
            let ends = [start..start.plus(count), start.plus(end.past(start) - count).max(start.plus(count))..end];
            ends.map(|offsets| {
                (ScanRange::new(index, offsets, true), Sampler(self.visitors_decoder(), Sample::default()))
            })
        });
        let mut sample = Sample::default();
        self.scan(&Scanner::default(), true, ranges.collect())
            .await?
            .into_iter()
            .for_each(|(_, one)| sample.add(one.1));
        match self.decoder.has_registry() {
            _ if sample.decoded > 0 || sample.undecodable == 0 || self.takes_whole_values => Ok(sample),
            true => Err(ReconcileError::Undecodable(
                "they are no JSON objects, and the registry has no schema that reads them",
            )),
            false => Err(ReconcileError::Undecodable(
                "they are no JSON objects. For Avro or Protobuf, name the Schema Registry",
            )),
        }
    }

    /// Reads up to the known ends. A partition's range is not split, so that each key's records come in order.
    pub async fn read_on(&mut self, around: &Surroundings<'_>, side: &Arc<TopicSide>) -> Result<(), ReconcileError> {
        self.undecided_until.resize(self.bounds.len(), Offset::ZERO);
        let ends = self.read_until.iter_mut().zip(&mut self.undecided_until);
        let ranges = self.bounds.iter().zip(ends).enumerate().flat_map(|(index, (bounds, (decided, undecided)))| {
            let from = std::mem::replace(decided, bounds.last_stable);
            let undecided_from = std::mem::replace(undecided, bounds.high_watermark).max(bounds.last_stable);
            [(from..bounds.last_stable, true), (undecided_from..bounds.high_watermark, false)].map(
                |(offsets, is_decided)| {
                    (ScanRange::new(index, offsets, is_decided), Extractor::new(side, index as i32, is_decided))
                },
            )
        });
        let ranges = ranges.collect();
        let scanned = self.scan(around.scanner, false, ranges).await?;
        self.has_holes |= scanned.iter().any(|(range, _)| range.scanned.holes > 0);
        Ok(())
    }

    /// Reads what has been written since, so that every record that a row may have come from is known.
    pub async fn catch_up(&mut self, around: &Surroundings<'_>, side: &Arc<TopicSide>) -> Result<(), ReconcileError> {
        let (topology, bounds) = bounds(&self.cluster, &self.topic).await?;
        let has_shrunk = bounds.len() < self.bounds.len()
            || bounds.iter().zip(&self.read_until).any(|(now, read)| now.high_watermark < *read);
        if topology.topics[0].id != self.topology.topics[0].id || has_shrunk {
            return Err(ReconcileError::Recreated(self.topic.clone()));
        }
        self.read_until.resize(bounds.len(), Offset::ZERO);
        (self.topology, self.bounds) = (topology, bounds);
        self.read_on(around, side).await
    }
}
