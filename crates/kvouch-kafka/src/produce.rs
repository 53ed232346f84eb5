//! An idempotent producer whose id and sequences are its caller's to keep, so that they can outlive the process.

use std::time::Duration;

use bytes::Bytes;
use kacrab_protocol::generated::produce_request::{PartitionProduceData, TopicProduceData};
use kacrab_protocol::generated::produce_response::PartitionProduceResponse;
use kacrab_protocol::generated::{ErrorCode, InitProducerIdRequestData, ProduceRequestData};
use kvouch_core::log::Bounds;
use kvouch_core::{Offset, Text};
use tokio::time::Instant;

use crate::broker::SLOTS;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::text;
use crate::{Cluster, Topology};

/// A scan takes the first slots, and a broker serves each slot's requests in turn.
const SLOT: usize = 2 * SLOTS - 1;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How many time-outs retries go on for. A dead leader is replaced after about one.
const RETRY_TIMEOUTS: u32 = 6;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ProducerId {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Appended {
    /// Written by this request, or by an earlier one with the same sequence. Every in-sync replica has the batch.
    At(Offset),
    /// Refused for its contents. The text names the broker's error code.
    Refused(String),
    /// The log does not end, for this producer, where the batch begins.
    OutOfSequence,
}

impl Cluster {
    pub async fn new_producer(&self) -> Result<ProducerId> {
        let request = |_| InitProducerIdRequestData { transaction_timeout_ms: i32::MAX, ..Default::default() };
        self.with_retries(|| async {
            let reply = self.ask_any(0, request).await?;
            Error::check(reply.error_code, "become an idempotent producer", "Write on a topic")?;
            Ok(ProducerId { id: reply.producer_id, epoch: reply.producer_epoch })
        })
        .await
    }

    /// The bounds of one partition, once any election of its leader is over.
    pub async fn bounds_with_retries(&self, topology: &Topology, partition: usize) -> Result<Bounds> {
        self.with_retries(|| async {
            let (name, id) = (&topology.topic_of(partition).name, topology.partitions[partition].id);
            let newer = self.topology(Some(std::slice::from_ref(name))).await?;
            let leaderless = || Error::new(ErrorKind::Moved, format!("{name}/{id} has no leader"));
            newer.leader_of(topology, partition).ok_or_else(leaderless)?;
            let index = newer.partition_index(newer.whole_topic(name)?, id).ok_or_else(leaderless)?;
            self.bounds_of(&newer, &[index]).await.pop().ok_or_else(Error::omitted)?
        })
        .await
    }

    async fn with_retries<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        let until = Instant::now() + self.settings().timeout * RETRY_TIMEOUTS;
        loop {
            match attempt().await {
                Err(error) if error.is_transient() && Instant::now() < until => {}
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            self.reconnect().await;
        }
    }

    /// Sends one batch to each of these indexes of `topology.partitions`, which are in order, and goes on trying through a
    /// change of leader. After an error a batch may be in the log or not. `topology` learns of new leaders.
    pub async fn produce(&self, topology: &mut Topology, batches: &[(usize, Bytes)]) -> Vec<Result<Appended>> {
        let until = Instant::now() + self.settings().timeout * RETRY_TIMEOUTS;
        let leaderless = Error::new(ErrorKind::Moved, "there is no leader");
        let mut answers = vec![Err(leaderless); batches.len()];
        loop {
            let is_open = |position: &usize| answers[*position].as_ref().is_err_and(Error::is_transient);
            let has_leader = |position: &usize| topology.partitions[batches[*position].0].leader.is_some();
            let open: Vec<usize> = (0..batches.len()).filter(is_open).filter(has_leader).collect();
            let wanted: Vec<_> = open.iter().map(|position| (batches[*position].0, &batches[*position].1)).collect();
            let started = Instant::now();
            for (position, answer) in open.into_iter().zip(self.produce_once(topology, &wanted).await) {
                answers[position] = answer;
            }
            let is_done = !answers.iter().any(|answer| answer.as_ref().is_err_and(Error::is_transient));
            // A slow call may mean that `ask_leaders` retried with a new leader, which it does not put in `topology`.
            if !is_done || started.elapsed() >= crate::broker::BACKOFF[0] {
                self.reconnect().await;
                self.find_leaders(topology).await;
            }
            if is_done || Instant::now() >= until {
                return answers;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn find_leaders(&self, topology: &mut Topology) {
        let names: Vec<Text> = topology.topics.iter().map(|topic| topic.name.clone()).collect();
        let Ok(newer) = self.topology(Some(&names)).await else { return };
        for index in 0..topology.partitions.len() {
            topology.partitions[index].leader = newer.leader_of(topology, index);
        }
    }

    async fn produce_once(&self, topology: &Topology, wanted: &[(usize, &Bytes)]) -> Vec<Result<Appended>> {
        let timeout_ms = i32::try_from(self.settings().timeout.as_millis() * 3 / 4).unwrap_or(i32::MAX);
        self.ask_leaders(topology, wanted, |broker, share| async move {
            let partition = |(index, batch): &(usize, &Bytes)| PartitionProduceData {
                index: topology.partitions[*index].id,
                records: Some(Bytes::clone(batch)),
                ..Default::default()
            };
            let request = |_| ProduceRequestData {
                acks: -1,
                timeout_ms,
                topic_data: (topology.by_topic(&share))
                    .map(|(topic, run)| TopicProduceData {
                        name: text(&topic.name),
                        partition_data: run.iter().map(partition).collect(),
                        ..Default::default()
                    })
                    .collect(),
                ..Default::default()
            };
            let replies = broker.call(SLOT, request).await?.responses;
            let topics = replies.iter().filter_map(|reply| Some((topology.topic(reply.name.as_str())?, reply)));
            let answers = topics.flat_map(|(topic, reply)| {
                reply.partition_responses.iter().map(move |one| (topic, one.index, appended(&topic.name, one)))
            });
            Ok(topology.in_order(&share, answers))
        })
        .await
    }

    /// The last sequence of this producer in a partition. None if its leader has never had one, or has forgotten it.
    pub async fn last_sequence(&self, topology: &Topology, partition: usize, of: ProducerId) -> Result<Option<i32>> {
        let producers = self.producers(topology, &[(partition, ())]).await.pop().ok_or_else(Error::omitted)??;
        Ok(producers.iter().find(|one| one.producer_id == of.id).map(|one| one.last_sequence))
    }
}

fn appended(topic: &str, reply: &PartitionProduceResponse) -> Result<Appended> {
    use ErrorCode::*;
    match ErrorCode::from(reply.error_code) {
        code @ (MessageTooLarge | RecordListTooLarge | InvalidRecord | InvalidTimestamp | CorruptMessage) => {
            Ok(Appended::Refused(format!("{code:?}")))
        }
        OutOfOrderSequenceNumber | UnknownProducerId => Ok(Appended::OutOfSequence),
        _ => {
            Error::check(reply.error_code, format_args!("write to {topic}/{}", reply.index), "Write on the topic")?;
            Offset::from_wire(reply.base_offset).map(Appended::At).ok_or_else(Error::omitted)
        }
    }
}
