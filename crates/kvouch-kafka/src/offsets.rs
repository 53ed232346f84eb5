//! Asks where logs start and end, and where a timestamp falls in them.

use kacrab_protocol::generated::ListOffsetsRequestData;
use kacrab_protocol::generated::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kvouch_core::log::Bounds;
use kvouch_core::{Offset, Timestamp};

use crate::broker::Broker;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::text;
use crate::{Cluster, Topic, Topology};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const EARLIEST_LOCAL: i64 = -4;
const AS_CONSUMER: i32 = -1;
/// Any replica answers this replica id with its own log end. An id of 0 or more would pass for a follower.
const AS_DEBUGGER: i32 = -2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bound {
    LogStart,
    /// Where the log starts on the broker's own disk. Anything before that is in tiered storage.
    LocalLogStart,
    LastStable,
    HighWatermark,
    LogEnd,
}

/// The first record stamped at or after a time.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    pub offset: Offset,
    pub at: Option<Timestamp>,
    /// For the end of a log, this is the leader's own epoch.
    pub(crate) leader_epoch: Option<i32>,
}

impl Cluster {
    /// The bounds of each partition. The stable offset is read after the watermark, so that a gap is a real transaction.
    pub async fn log_bounds(&self, topology: &Topology, topic: &Topic) -> Vec<Result<Bounds>> {
        self.bounds_of(topology, &Vec::from_iter(topic.partitions.clone())).await
    }

    /// The bounds of some partitions, in their order.
    pub async fn bounds_of(&self, topology: &Topology, partitions: &[usize]) -> Vec<Result<Bounds>> {
        let watermarks = self.bounds(topology, partitions, Bound::HighWatermark, 0).await;
        let (stable, starts) = tokio::join!(
            self.bounds(topology, partitions, Bound::LastStable, 0),
            self.bounds(topology, partitions, Bound::LogStart, 0)
        );
        let bounds = |((high_watermark, stable), start): ((Result<Offset>, Result<Offset>), Result<Offset>)| {
            let (high_watermark, start) = (high_watermark?, start?);
            let start = start.min(high_watermark);
            Ok(Bounds { start, last_stable: stable?.clamp(start, high_watermark), high_watermark })
        };
        watermarks.into_iter().zip(stable).zip(starts).map(bounds).collect()
    }

    /// For each partition, where the records end that consumers may read.
    pub async fn high_watermarks(&self, topology: &Topology, topic: &Topic) -> Vec<Result<Offset>> {
        self.bounds(topology, &Vec::from_iter(topic.partitions.clone()), Bound::HighWatermark, 0).await
    }

    /// For each partition, where its leader's log ends.
    pub async fn log_ends(&self, topology: &Topology, topic: &Topic) -> Vec<Result<Offset>> {
        self.bounds(topology, &topic.partitions.clone().collect::<Vec<_>>(), Bound::LogEnd, 0).await
    }

    /// For each partition, its first record stamped at or after a time. Empty if no time is given.
    pub async fn first_records(
        &self,
        topology: &Topology,
        topic: &Topic,
        at: Option<Timestamp>,
    ) -> Vec<Result<Option<Found>>> {
        let wanted: Vec<_> = topic.partitions.clone().filter_map(|index| Some((index, at?))).collect();
        self.offsets_at(topology, &wanted).await
    }

    /// One request to each leader. `partitions` are indexes of `topology.partitions`, in rising order.
    pub(crate) async fn bounds(
        &self,
        topology: &Topology,
        partitions: &[usize],
        bound: Bound,
        slot: usize,
    ) -> Vec<Result<Offset>> {
        self.find_bounds(topology, partitions, bound, slot).await.into_iter().map(offset_of).collect()
    }

    pub(crate) async fn find_bounds(
        &self,
        topology: &Topology,
        partitions: &[usize],
        bound: Bound,
        slot: usize,
    ) -> Vec<Result<Option<Found>>> {
        let timestamp = match bound {
            Bound::LogStart => EARLIEST,
            Bound::LocalLogStart => EARLIEST_LOCAL,
            Bound::LastStable | Bound::HighWatermark | Bound::LogEnd => LATEST,
        };
        let wanted: Vec<(usize, i64)> = partitions.iter().map(|index| (*index, timestamp)).collect();
        let replica_id = if bound == Bound::LogEnd { AS_DEBUGGER } else { AS_CONSUMER };
        let answers = self.ask_leaders(topology, &wanted, |broker, share| async move {
            if bound == Bound::LocalLogStart && broker.version::<ListOffsetsRequestData>().await? < 8 {
                return Err(Error::new(ErrorKind::Unsupported, "the broker has no tiered storage"));
            }
            let mut answers =
                self.list_offsets(&broker, slot, topology, &share, replica_id, bound == Bound::LastStable).await?;
            for (answer, (index, _)) in answers.iter_mut().zip(&share).filter(|_| bound == Bound::HighWatermark) {
                let epoch = answer.as_ref().ok().and_then(|found| found.as_ref()?.leader_epoch);
                if epoch.is_some() && epoch < topology.partitions[*index].leader_epoch {
                    let message = format!("the leader at {} has not heard of the latest election", broker.address);
                    *answer = Err(Error::new(ErrorKind::Moved, message));
                }
            }
            Ok(answers)
        });
        answers.await
    }

    /// Where one broker's replicas end, whether it leads them or follows.
    pub(crate) async fn own_log_ends(
        &self,
        broker: i32,
        topology: &Topology,
        partitions: &[usize],
    ) -> Vec<Result<Offset>> {
        let wanted: Vec<(usize, i64)> = partitions.iter().map(|index| (*index, LATEST)).collect();
        match async { self.list_offsets(&*self.broker(broker)?, 0, topology, &wanted, AS_DEBUGGER, false).await }.await
        {
            Ok(answers) => answers.into_iter().map(offset_of).collect(),
            Err(error) => vec![Err(error); partitions.len()],
        }
    }

    /// For each partition, the first record stamped at or after its time; none where there is no such record.
    pub async fn offsets_at(&self, topology: &Topology, wanted: &[(usize, Timestamp)]) -> Vec<Result<Option<Found>>> {
        let wanted: Vec<(usize, i64)> = wanted.iter().map(|(index, at)| (*index, at.millis())).collect();
        self.ask_leaders(topology, &wanted, |broker, share| async move {
            self.list_offsets(&broker, 0, topology, &share, AS_CONSUMER, false).await
        })
        .await
    }

    async fn list_offsets(
        &self,
        broker: &Broker,
        slot: usize,
        topology: &Topology,
        wanted: &[(usize, i64)],
        replica_id: i32,
        read_committed: bool,
    ) -> Result<Vec<Result<Option<Found>>>> {
        let partition = |&(index, timestamp): &(usize, i64)| ListOffsetsPartition {
            partition_index: topology.partitions[index].id,
            current_leader_epoch: -1,
            timestamp,
            ..Default::default()
        };
        let request = |_| ListOffsetsRequestData {
            replica_id,
            isolation_level: read_committed.into(),
            topics: (topology.by_topic(wanted))
                .map(|(topic, run)| ListOffsetsTopic {
                    name: text(&topic.name),
                    partitions: run.iter().map(partition).collect(),
                    ..Default::default()
                })
                .collect(),
            timeout_ms: i32::try_from(self.settings().timeout.as_millis() / 2).unwrap_or(i32::MAX),
            ..Default::default()
        };
        let response = broker.call(slot, request).await?;
        let topics = response.topics.iter().filter_map(|reply| Some((topology.topic(reply.name.as_str())?, reply)));
        let replies = topics.flat_map(|(topic, reply)| {
            reply.partitions.iter().map(move |reply| {
                let checked =
                    Error::check(reply.error_code, "list offsets", format_args!("Describe on topic {}", topic.name));
                let (at, leader_epoch) =
                    (Timestamp::from_wire(reply.timestamp), Some(reply.leader_epoch).filter(|epoch| *epoch >= 0));
                let found = Offset::from_wire(reply.offset).map(|offset| Found { offset, at, leader_epoch });
                (topic, reply.partition_index, checked.map(|()| found))
            })
        });
        Ok(topology.in_order(wanted, replies))
    }
}

pub(crate) fn offset_of(found: Result<Option<Found>>) -> Result<Offset> {
    Ok(found?.ok_or_else(Error::omitted)?.offset)
}
