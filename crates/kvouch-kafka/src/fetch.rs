//! Fetches raw batches from one broker.

use bytes::Bytes;
use foldhash::HashMap;
use kacrab_protocol::generated::fetch_request::{FetchPartition, FetchTopic};
use kacrab_protocol::generated::fetch_response::PartitionData;
use kacrab_protocol::generated::{FetchRequestData, FetchResponseData};
use kvouch_core::Offset;

use crate::broker::Broker;
use crate::error::{Error, ErrorKind, Result};
use crate::records::Aborted;
use crate::wire::text;
use crate::{Topic, Topology};

/// From this version on, a fetch names topics by their ids.
pub(crate) const BY_ID: i16 = 13;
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
    let response = broker.call(slot, |version| request(version, topology, wanted, most_bytes, read_committed)).await?;
    answers(topology, wanted, response, false, read_committed)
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
