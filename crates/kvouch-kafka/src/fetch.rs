//! Fetches raw batches from one broker.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use kacrab_protocol::generated::fetch_request::{FetchPartition, FetchTopic};
use kacrab_protocol::generated::fetch_response::PartitionData;
use kacrab_protocol::generated::{FetchRequestData, FetchResponseData};
use kvouch_core::Offset;

use crate::broker::Broker;
use crate::error::{Error, ErrorKind, Result};
use crate::records::Aborted;
use crate::wire::{Connection, text};
use crate::{Topic, Topology};

/// From this version on, a fetch names topics by their ids.
pub(crate) const BY_ID: i16 = 13;
/// Before 3.8 a broker gives tiered storage only this long, and then answers with nothing. As no fetch asks for a least
/// number of bytes, no other read waits.
const TIERED_WAIT_MILLIS: i32 = 5000;
/// Ends a session or, without one, opens none.
pub(crate) const CLOSING_EPOCH: i32 = -1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ask {
    pub offset: Offset,
    pub most_bytes: usize,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Fetched {
    /// The first batch may start before the offset asked for, and the last may be cut off. Only the first partition of a
    /// reply is sure to get a batch that exceeds its limit, so no bytes do not mean no records.
    pub batches: Bytes,
    pub aborted: Aborted,
    /// Where this kind of read had to stop: the last stable offset, or the high watermark.
    pub end: Option<Offset>,
    /// Whether the reply is empty because of a quota.
    pub throttled: bool,
}

/// Opens no fetch session, which could evict a real consumer's. `wanted` is sorted by partition.
pub(crate) async fn fetch(
    broker: &Broker,
    slot: usize,
    topology: &Topology,
    wanted: &[(usize, Ask)],
    most_bytes: usize,
    read_committed: bool,
) -> Result<Vec<Result<Fetched>>> {
    let response =
        call(broker, slot, topology, |version| request(version, topology, wanted, most_bytes, read_committed));
    answers(topology, wanted, response.await?, false, read_committed)
}

pub(crate) async fn call(
    broker: &Broker,
    slot: usize,
    topology: &Topology,
    build: impl Fn(i16) -> FetchRequestData,
) -> Result<FetchResponseData> {
    let build = &build;
    let attempt =
        |connection: Arc<Connection>| async move { connection.call_at(version(&connection, topology)?, build).await };
    broker.with_connection(slot, attempt).await
}

/// A broker offers fetches by id even while an old `inter.broker.protocol.version` leaves its topics without one.
pub(crate) fn version(connection: &Connection, topology: &Topology) -> Result<i16> {
    let offered = connection.version::<FetchRequestData>()?;
    Ok(if topology.lacks_ids() { offered.min(BY_ID - 1) } else { offered })
}

pub(crate) fn request(
    version: i16,
    topology: &Topology,
    wanted: &[(usize, Ask)],
    most_bytes: usize,
    read_committed: bool,
) -> FetchRequestData {
    let bytes = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    let partition = |&(index, ask): &(usize, Ask)| FetchPartition {
        partition: topology.partitions[index].id,
        fetch_offset: ask.offset.to_wire(),
        partition_max_bytes: bytes(ask.most_bytes),
        ..Default::default()
    };
    let topic = |(topic, run): (&Topic, &[(usize, Ask)])| {
        let listed = FetchTopic { partitions: run.iter().map(partition).collect(), ..Default::default() };
        if version >= BY_ID {
            FetchTopic { topic_id: topic.wire_id, ..listed }
        } else {
            FetchTopic { topic: text(&topic.name), ..listed }
        }
    };
    FetchRequestData {
        max_wait_ms: TIERED_WAIT_MILLIS,
        min_bytes: 0,
        max_bytes: bytes(most_bytes),
        isolation_level: read_committed.into(),
        session_id: 0,
        session_epoch: CLOSING_EPOCH,
        topics: topology.by_topic(wanted).map(topic).collect(),
        ..Default::default()
    }
}

/// An `incremental` reply leaves out the partitions that have nothing new, and a throttled one leaves out all.
pub(crate) fn answers(
    topology: &Topology,
    wanted: &[(usize, Ask)],
    response: FetchResponseData,
    incremental: bool,
    read_committed: bool,
) -> Result<Vec<Result<Fetched>>> {
    Error::check(response.error_code, "fetch", "Read on the topic")?;
    let throttled = response.throttle_time_ms > 0;
    let by_id: HashMap<_, &Topic> = topology.by_topic(wanted).map(|(topic, _)| (topic.wire_id, topic)).collect();
    let topics = response.responses.into_iter().filter_map(|reply| {
        let topic = if reply.topic.is_empty() {
            by_id.get(&reply.topic_id).copied()
        } else {
            topology.topic(reply.topic.as_str())
        };
        Some((topic?, reply.partitions))
    });
    let replies = topics.flat_map(|(topic, partitions)| {
        partitions.into_iter().map(move |reply| (topic, reply.partition_index, fetched(topic, reply, read_committed)))
    });
    let mut answers = topology.in_order(wanted, replies);
    let is_left_out =
        |answer: &&mut Result<Fetched>| answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Protocol);
    for answer in answers.iter_mut().filter(is_left_out).filter(|_| incremental || throttled) {
        *answer = Ok(Fetched { throttled, ..Fetched::default() });
    }
    Ok(answers)
}

fn fetched(topic: &Topic, reply: PartitionData, read_committed: bool) -> Result<Fetched> {
    Error::check(reply.error_code, format_args!("read topic {}", topic.name), "Read on the topic")?;
    let aborted = reply.aborted_transactions.iter().flatten().map(|one| (one.producer_id, one.first_offset));
    Ok(Fetched {
        batches: reply.records.unwrap_or_default(),
        aborted: Aborted::new(aborted),
        end: Offset::from_wire(if read_committed { reply.last_stable_offset } else { reply.high_watermark }),
        throttled: false,
    })
}
