//! Where a topic and its copy start and end at one moment, and how each is set up.

use std::sync::Arc;

use kvouch_core::coverage::{Gap, What};
use kvouch_core::diff::{DiffParams, Log, Side, Sides, TopicNames, TopicPair};
use kvouch_core::lag::Commit;
use kvouch_core::log::Leadership;
use kvouch_core::{Offset, Text, Timestamp, TopicId};
use kvouch_kafka::{Error, GroupCommits, Notice, Storage, Topology};

use super::differ::{CopyError, Differ};
use crate::scan::{Connection, period_starts};

/// With a period, this much more is read before it, for copies that have a timestamp of their own.
const MARGIN_SECONDS: f64 = 60.0;

/// The commits of a group that is to move from the source to the target.
pub struct CutOver(Sides<GroupCommits>);

impl CutOver {
    /// Whether the group has committed on either topic.
    pub fn concerns(&self, pair: &TopicPair) -> bool {
        let has = |side: Side, topic: Option<&Text>| self.0[side].keys().any(|(committed, _)| Some(committed) == topic);
        has(Side::Source, Some(&pair.source)) || has(Side::Target, pair.target.as_ref())
    }
}

pub struct Look {
    pub terms: DiffParams,
    pub logs: Sides<Vec<Log>>,
    pub topics: Sides<(Text, Option<TopicId>)>,
    /// The target's `max.message.bytes`.
    pub largest_batch: Option<u64>,
    /// Whether only the target is compacted, which loses records that the source keeps.
    pub loses_history: bool,
    pub(super) storage: Sides<Option<Storage>>,
    /// Why a side's answers may be out of date.
    pub(super) doubts: Vec<Gap>,
    /// Each holds one topic, so a partition's index is its number.
    pub(super) topologies: Sides<Arc<Topology>>,
}

#[derive(Default)]
struct SideLook {
    topology: Arc<Topology>,
    /// Whether records without a usable timestamp lie just before the period.
    is_widened: bool,
    logs: Vec<Log>,
    storage: Option<Storage>,
}

fn failed(side: Side) -> impl Fn(Error) -> CopyError {
    move |error| CopyError::Kafka { side, error }
}

impl Differ {
    /// The topics that we may describe, and whether both ends are one cluster. With `only`, one side's are not all listed.
    pub async fn catalogues(&self, only: Sides<Option<Vec<Text>>>) -> Result<(Sides<TopicNames>, bool), CopyError> {
        let read = async |side: Side| {
            let topology = self.ends[side].cluster.topology(only[side].as_deref()).await.map_err(failed(side))?;
            let denied = topology.topics.iter().filter_map(|topic| topic.problem.as_ref());
            let denied = denied.into_iter().find(|error| error.kind() == kvouch_kafka::ErrorKind::Denied).cloned();
            denied.map_or(Ok(topology), |error| Err(failed(side)(error)))
        };
        let (source, target) = tokio::try_join!(read(Side::Source), read(Side::Target))?;
        let same = if source.cluster_id.is_some() {
            source.cluster_id == target.cluster_id
        } else {
            source.brokers == target.brokers
        };
        let names = |topology: Topology| {
            let exists = |topic: &kvouch_kafka::Topic| {
                topic.problem.as_ref().is_none_or(|error| error.kind() != kvouch_kafka::ErrorKind::NotFound)
            };
            topology.topics.into_iter().filter(exists).map(|topic| topic.name).collect()
        };
        Ok((Sides { source: names(source), target: names(target) }, same))
    }

    pub async fn cut_over(&self, groups: &Sides<Text>) -> Result<CutOver, CopyError> {
        let read = async |side: Side| self.ends[side].cluster.group_commits(&groups[side]).await.map_err(failed(side));
        let (source, target) = tokio::try_join!(read(Side::Source), read(Side::Target))?;
        Ok(CutOver(Sides { source, target }))
    }

    /// `epochs` are the partitions' leader epochs at a server's last comparison.
    pub async fn look(
        &self,
        pair: &TopicPair,
        now: Timestamp,
        cut_over: Option<&CutOver>,
        epochs: Option<&Sides<Vec<Option<i32>>>>,
    ) -> Result<Look, CopyError> {
        // In this order, all that the target holds is in the source.
        let mut target = match &pair.target {
            Some(topic) => self.look_at(Side::Target, topic, cut_over, epochs).await?,
            None => SideLook::default(),
        };
        let mut source = self.look_at(Side::Source, &pair.source, cut_over, epochs).await?;
        // No time tells where the copies of such records are, so both sides are read whole.
        if source.is_widened || target.is_widened {
            source.logs.iter_mut().chain(&mut target.logs).for_each(|log| log.read_from = Offset::ZERO);
        }
        let by_key = self.options.by_key.or(source.storage.map(|storage| storage.retention.compacted));
        let doubt = |(side, look): (Side, &SideLook)| {
            let Notice { message, incomplete } = look.topology.warning()?;
            Some(Gap {
                blocks_pass: incomplete,
                ..Gap::listed(What::Brokers, format!("in the {}: {message}", side.name()))
            })
        };
        let identity =
            |look: &SideLook| look.topology.topics.first().map(|topic| (topic.name.clone(), topic.id.clone()));
        Ok(Look {
            terms: DiffParams {
                now,
                grace_seconds: self.options.grace.as_secs_f64(),
                period: self.options.period,
                by_key,
                restamps: target.storage.is_some_and(|storage| storage.restamps),
                cut_over: cut_over.is_some(),
            },
            topics: Sides {
                source: identity(&source).unwrap_or_default(),
                target: identity(&target).unwrap_or_default(),
            },
            largest_batch: target.storage.and_then(|storage| storage.largest_batch),
            loses_history: by_key != Some(true)
                && target.storage.is_some_and(|storage| storage.retention.compacted)
                && source.storage.is_none_or(|storage| !storage.retention.compacted),
            storage: Sides { source: source.storage, target: target.storage },
            doubts: [(Side::Source, &source), (Side::Target, &target)].into_iter().filter_map(doubt).collect(),
            logs: Sides { source: source.logs, target: target.logs },
            topologies: Sides { source: source.topology, target: target.topology },
        })
    }

    async fn look_at(
        &self,
        side: Side,
        name: &Text,
        cut_over: Option<&CutOver>,
        epochs: Option<&Sides<Vec<Option<i32>>>>,
    ) -> Result<SideLook, CopyError> {
        let cluster = &self.ends[side].cluster;
        cluster.reconnect().await;
        let topology = Arc::new(cluster.topology(Some(std::slice::from_ref(name))).await.map_err(failed(side))?);
        let topic = topology.whole_topic(name).map_err(failed(side))?;
        let first = (side == Side::Source).then_some(Timestamp::EPOCH);
        let since =
            self.options.period.since.map(|since| since.plus(-self.options.grace.as_secs_f64() - MARGIN_SECONDS));
        let (bounds, storage) = tokio::join!(cluster.log_bounds(&topology, topic), cluster.storage(name));
        let watched = Vec::from_iter(topic.partitions.clone().filter(|_| epochs.is_some()));
        let (first, since, leaderships) = tokio::join!(
            cluster.first_records(&topology, topic, first),
            period_starts(cluster, &topology, &bounds, since),
            cluster.leaderships(&topology, &watched, |partition| *epochs?[side].get(partition)?)
        );
        let log = |(index, bounds): (usize, Result<kvouch_core::log::Bounds, Error>)| {
            let read_from =
                since.get(index).and_then(|start| start.as_ref().ok()).map_or(Offset::ZERO, |start| start.offset);
            let leadership = leaderships.get(index).cloned().unwrap_or(Ok(Leadership::default()));
            let commit = |cut_over: &CutOver| cut_over.0[side].get(&(name.clone(), index as i32)).copied();
            Log {
                bounds: bounds.and_then(|bounds| leadership.clone().map(|_| bounds)).map_err(|error| error.message()),
                leadership: leadership.unwrap_or_default(),
                first_at: first.get(index).and_then(|found| (*found.as_ref().ok()?)?.at),
                read_from,
                commit: cut_over.and_then(commit).unwrap_or(Commit::Never),
            }
        };
        let logs = bounds.into_iter().enumerate().map(log).collect();
        let is_widened = since.iter().flatten().any(|start| start.is_widened);
        Ok(SideLook { logs, storage: storage.ok(), is_widened, topology })
    }
}

impl Look {
    /// For each partition of the source that can be read, where its records of this time begin.
    pub(super) async fn source_offsets_at(
        &self,
        source: &Connection,
        since: Timestamp,
    ) -> Result<Vec<Offset>, CopyError> {
        let wanted: Vec<(usize, Timestamp)> = (0..self.logs.source.len()).map(|index| (index, since)).collect();
        let found = source.cluster.offsets_at(&self.topologies.source, &wanted).await;
        let offset = |(found, log): (Result<Option<kvouch_kafka::Found>, Error>, &Log)| match &log.bounds {
            Ok(bounds) => Ok(found.map_err(failed(Side::Source))?.map_or(bounds.high_watermark, |found| found.offset)),
            Err(_) => Ok(Offset::ZERO),
        };
        found.into_iter().zip(&self.logs.source).map(offset).collect()
    }
}
