//! Where a topic and its copy start and end at one moment, and how each is set up.

use std::sync::Arc;

use kvouch_core::diff::{DiffParams, Log, Side, Sides, TopicNames, TopicPair};
use kvouch_core::lag::Commit;
use kvouch_core::{Offset, Text, Timestamp, TopicId};
use kvouch_kafka::{Error, GroupCommits, Storage, Topology};

use super::differ::{CopyError, Differ};
use crate::scan::Connection;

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
    /// Each holds one topic, so a partition's index is its number.
    pub(super) topologies: Sides<Arc<Topology>>,
}

#[derive(Default)]
struct SideLook {
    topology: Topology,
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

    pub async fn look(&self, pair: &TopicPair, now: Timestamp, cut_over: Option<&CutOver>) -> Result<Look, CopyError> {
        // In this order, all that the target holds is in the source.
        let target = match &pair.target {
            Some(topic) => self.look_at(Side::Target, topic, cut_over).await?,
            None => SideLook::default(),
        };
        let source = self.look_at(Side::Source, &pair.source, cut_over).await?;
        let compacted = [source.storage, target.storage].map(|storage| storage.map(|storage| storage.compacted));
        let by_key = if compacted.contains(&Some(true)) { Some(true) } else { compacted[0].and(compacted[1]) };
        let identity =
            |look: &SideLook| look.topology.topics.first().map(|topic| (topic.name.clone(), topic.id.clone()));
        Ok(Look {
            terms: DiffParams {
                now,
                grace_seconds: self.options.grace.as_secs_f64(),
                period: self.options.period,
                by_key: self.options.by_key.or(by_key),
                restamps: target.storage.is_some_and(|storage| storage.restamps),
                cut_over: cut_over.is_some(),
            },
            topics: Sides {
                source: identity(&source).unwrap_or_default(),
                target: identity(&target).unwrap_or_default(),
            },
            largest_batch: target.storage.and_then(|storage| storage.largest_batch),
            logs: Sides { source: source.logs, target: target.logs },
            topologies: Sides { source: source.topology.into(), target: target.topology.into() },
        })
    }

    async fn look_at(&self, side: Side, name: &Text, cut_over: Option<&CutOver>) -> Result<SideLook, CopyError> {
        let cluster = &self.ends[side].cluster;
        cluster.reconnect().await;
        let topology = cluster.topology(Some(std::slice::from_ref(name))).await.map_err(failed(side))?;
        let topic = topology.whole_topic(name).map_err(failed(side))?;
        let first = (side == Side::Source).then_some(Timestamp::EPOCH);
        let since =
            self.options.period.since.map(|since| since.plus(-self.options.grace.as_secs_f64() - MARGIN_SECONDS));
        let (bounds, storage) = tokio::join!(cluster.log_bounds(&topology, topic), cluster.storage(name));
        let (first, since) = tokio::join!(
            cluster.first_records(&topology, topic, first),
            cluster.first_records(&topology, topic, since)
        );
        let log = |(index, bounds): (usize, Result<kvouch_core::log::Bounds, Error>)| {
            let read_from = match (since.get(index), &bounds) {
                (Some(Ok(found)), Ok(bounds)) => found.map_or(bounds.last_stable, |found| found.offset),
                _ => Offset::ZERO,
            };
            let commit = |cut_over: &CutOver| cut_over.0[side].get(&(name.clone(), index as i32)).copied();
            Log {
                bounds: bounds.map_err(|error| error.message()),
                first_at: first.get(index).and_then(|found| (*found.as_ref().ok()?)?.at),
                read_from,
                commit: cut_over.and_then(commit).unwrap_or(Commit::Never),
            }
        };
        let logs = bounds.into_iter().enumerate().map(log).collect();
        Ok(SideLook { logs, storage: storage.ok(), topology })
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
