//! The requests that kvouch can send. Only the last five change a cluster.

use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};
use kacrab_protocol::generated::{self as messages, ApiKey};
use kacrab_protocol::{KafkaString, Result};

pub(crate) trait Request: Send {
    const KEY: ApiKey;
    const VERSIONS: RangeInclusive<i16>;
    type Response: Send;

    fn encode(&self, buffer: &mut BytesMut, version: i16) -> Result<()>;
    fn decode(body: &mut Bytes, version: i16) -> Result<Self::Response>;
    fn throttle_millis(response: &Self::Response) -> i32;
}

pub(crate) fn text(text: &str) -> KafkaString {
    text.to_owned().into()
}

pub(crate) fn unsigned_varint(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(5).position(|byte| *byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)))
}

macro_rules! requests {
    ($($key:ident $versions:expr, $request:ident => $response:ident $(, $throttle:ident)?;)*) => {$(
        impl Request for messages::$request {
            const KEY: ApiKey = ApiKey::$key;
            const VERSIONS: RangeInclusive<i16> = $versions;
            type Response = messages::$response;

            fn encode(&self, buffer: &mut BytesMut, version: i16) -> Result<()> {
                self.write(buffer, version)
            }

            fn decode(body: &mut Bytes, version: i16) -> Result<Self::Response> {
                Self::Response::read(body, version)
            }

            fn throttle_millis(_response: &Self::Response) -> i32 {
                0 $(+ _response.$throttle)?
            }
        }
    )*};
}

requests! {
    // v0 of the handshake is followed by bare tokens, which only brokers before 1.0 need.
    SaslHandshake 1..=1, SaslHandshakeRequestData => SaslHandshakeResponseData;
    SaslAuthenticate 0..=2, SaslAuthenticateRequestData => SaslAuthenticateResponseData;
    // Before v4, asking for a topic by name can create it.
    Metadata 4..=13, MetadataRequestData => MetadataResponseData, throttle_time_ms;
    ListOffsets 2..=11, ListOffsetsRequestData => ListOffsetsResponseData, throttle_time_ms;
    Fetch 4..=17, FetchRequestData => FetchResponseData, throttle_time_ms;
    // Before v3 it takes a right that only brokers have.
    OffsetForLeaderEpoch 3..=4, OffsetForLeaderEpochRequestData => OffsetForLeaderEpochResponseData, throttle_time_ms;
    FindCoordinator 1..=6, FindCoordinatorRequestData => FindCoordinatorResponseData, throttle_time_ms;
    ListGroups 0..=5, ListGroupsRequestData => ListGroupsResponseData, throttle_time_ms;
    DescribeGroups 0..=6, DescribeGroupsRequestData => DescribeGroupsResponseData, throttle_time_ms;
    ConsumerGroupDescribe 0..=1, ConsumerGroupDescribeRequestData => ConsumerGroupDescribeResponseData, throttle_time_ms;
    ShareGroupDescribe 1..=1, ShareGroupDescribeRequestData => ShareGroupDescribeResponseData, throttle_time_ms;
    StreamsGroupDescribe 0..=0, StreamsGroupDescribeRequestData => StreamsGroupDescribeResponseData, throttle_time_ms;
    // v10 answers with topic ids, but for "all topics" it stamps the current id on any commit, which proves nothing.
    OffsetFetch 2..=9, OffsetFetchRequestData => OffsetFetchResponseData, throttle_time_ms;
    DescribeShareGroupOffsets 0..=1, DescribeShareGroupOffsetsRequestData => DescribeShareGroupOffsetsResponseData, throttle_time_ms;
    DescribeCluster 0..=0, DescribeClusterRequestData => DescribeClusterResponseData, throttle_time_ms;
    DescribeProducers 0..=0, DescribeProducersRequestData => DescribeProducersResponseData, throttle_time_ms;
    ListTransactions 0..=2, ListTransactionsRequestData => ListTransactionsResponseData, throttle_time_ms;
    DescribeTransactions 0..=0, DescribeTransactionsRequestData => DescribeTransactionsResponseData, throttle_time_ms;
    DescribeAcls 1..=3, DescribeAclsRequestData => DescribeAclsResponseData, throttle_time_ms;
    DescribeConfigs 1..=4, DescribeConfigsRequestData => DescribeConfigsResponseData, throttle_time_ms;
    // These change a cluster.
    ConsumerGroupHeartbeat 0..=1, ConsumerGroupHeartbeatRequestData => ConsumerGroupHeartbeatResponseData, throttle_time_ms;
    CreateTopics 2..=7, CreateTopicsRequestData => CreateTopicsResponseData, throttle_time_ms;
    DeleteTopics 1..=5, DeleteTopicsRequestData => DeleteTopicsResponseData, throttle_time_ms;
    InitProducerId 0..=4, InitProducerIdRequestData => InitProducerIdResponseData, throttle_time_ms;
    Produce 3..=12, ProduceRequestData => ProduceResponseData, throttle_time_ms;
}
