//! Finds the transaction that holds a last stable offset back, and whether any coordinator knows of it.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use futures_util::future::join_all;
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::describe_producers_request::TopicRequest;
use kacrab_protocol::generated::describe_producers_response::ProducerState;
use kacrab_protocol::generated::describe_transactions_response::TransactionState as Described;
use kacrab_protocol::generated::{
    DescribeAclsRequestData, DescribeProducersRequestData, DescribeTransactionsRequestData, ErrorCode,
    ListTransactionsRequestData,
};
use kvouch_core::replicas::{LogSample, Transaction, TransactionState};
use kvouch_core::{Offset, Timestamp};

use crate::error::{Error, ErrorKind, Result};
use crate::wire::text;
use crate::{Cluster, Topology};

const STATE_TOPIC: &str = "__transaction_state";
/// In a filter of ACLs.
const TRANSACTIONAL_ID: i8 = 5;
const ANY: i8 = 1;

impl Cluster {
    /// `samples` are those of `partitions`, in the same order.
    pub(super) async fn add_transactions(&self, topology: &Topology, partitions: &[usize], samples: &mut [LogSample]) {
        let mut held: Vec<(usize, &mut LogSample)> = partitions
            .iter()
            .copied()
            .zip(samples)
            .filter(|(_, sample)| sample.in_open_transactions() > Some(0))
            .collect();
        let producers = self.oldest_transactions(topology, &held.iter().map(|one| one.0).collect::<Vec<_>>()).await;
        let ids: BTreeSet<i64> = producers.iter().flatten().flatten().map(|producer| producer.producer_id).collect();
        let (described, listing) = self.describe_transactions_of(ids.into_iter().collect()).await;
        let mut orphans = Vec::new();
        for (position, ((index, sample), producer)) in held.iter_mut().zip(producers).enumerate() {
            let producer = producer.unwrap_or_else(|error| {
                sample.problem.get_or_insert(error.message());
                None
            });
            // Any other transaction than the one at the last stable offset has begun since that was read.
            let Some(producer) =
                producer.filter(|one| Offset::from_wire(one.current_txn_start_offset) <= sample.last_stable)
            else {
                continue;
            };
            let known = described.iter().find(|known| known.producer_id == producer.producer_id);
            let name = &topology.topic_of(*index).name;
            let open = known.filter(|known| {
                known
                    .topics
                    .iter()
                    .any(|topic| *topic.topic.as_str() == **name && topic.partitions.contains(&sample.partition))
            });
            orphans.extend(open.is_none().then_some(position));
            sample.transaction = Some(Box::new(Transaction {
                producer_id: producer.producer_id,
                start_offset: Offset::from_wire(producer.current_txn_start_offset).unwrap_or(Offset::ZERO),
                transactional_id: known.map(|known| known.transactional_id.to_string()),
                started_at: open.and_then(|open| Timestamp::from_wire(open.transaction_start_time_ms)),
                last_write_at: Timestamp::from_wire(producer.last_timestamp),
                state: TransactionState::Open {
                    timeout_seconds: open.map_or(0.0, |open| f64::from(open.transaction_timeout_ms) / 1000.0),
                },
            }));
        }
        if orphans.is_empty() {
            return;
        }
        let sees_all = match listing {
            Ok(()) => self.sees_every_transaction().await,
            Err(error) => Err(error),
        };
        // A coordinator forgets a partition only after its marker is written. So a transaction that it does not know,
        // and that the partition still shows afterwards, has not merely ended in between.
        let again = self
            .oldest_transactions(topology, &orphans.iter().map(|position| held[*position].0).collect::<Vec<_>>())
            .await;
        for (position, again) in orphans.into_iter().zip(again) {
            let (index, sample) = &mut held[position];
            let Some(mut transaction) = sample.transaction.take() else { continue };
            let stands = again.map(|again| {
                again.is_some_and(|one| one.current_txn_start_offset == transaction.start_offset.to_wire())
            });
            transaction.state = match (stands, &sees_all) {
                (Ok(false), _) => continue,
                (Err(error), _) => TransactionState::Unknown { why: error.message() },
                (_, Err(error)) => TransactionState::Unknown { why: error.message() },
                (Ok(true), Ok(())) => TransactionState::Hanging {
                    abort_command: self.abort_command(topology, *index, transaction.start_offset),
                },
            };
            sample.transaction = Some(transaction);
        }
    }

    /// For each partition, the producer whose open transaction starts first.
    pub(crate) async fn oldest_transactions(
        &self,
        topology: &Topology,
        partitions: &[usize],
    ) -> Vec<Result<Option<ProducerState>>> {
        let wanted: Vec<(usize, ())> = partitions.iter().map(|index| (*index, ())).collect();
        let oldest = |producers: Vec<ProducerState>| {
            let open = producers.into_iter().filter(|one| one.current_txn_start_offset >= 0);
            open.min_by_key(|one| one.current_txn_start_offset)
        };
        self.producers(topology, &wanted).await.into_iter().map(|producers| producers.map(oldest)).collect()
    }

    /// For each partition, the producers that its leader remembers.
    pub(crate) async fn producers(
        &self,
        topology: &Topology,
        wanted: &[(usize, ())],
    ) -> Vec<Result<Vec<ProducerState>>> {
        self.ask_leaders(topology, wanted, |broker, share| async move {
            let topic = |(topic, run): (&crate::Topic, &[(usize, ())])| TopicRequest {
                name: text(&topic.name),
                partition_indexes: run.iter().map(|(index, ())| topology.partitions[*index].id).collect(),
                ..Default::default()
            };
            let request = |_| DescribeProducersRequestData {
                topics: topology.by_topic(&share).map(topic).collect(),
                ..Default::default()
            };
            let response = broker.call(0, request).await?;
            let topics = response
                .topics
                .into_iter()
                .filter_map(|reply| Some((topology.topic(reply.name.as_str())?, reply.partitions)));
            let replies = topics.flat_map(|(topic, partitions)| {
                partitions.into_iter().map(move |reply| {
                    let checked = Error::check(
                        reply.error_code,
                        "see a partition's producers",
                        format_args!("Read on topic {}", topic.name),
                    );
                    (topic, reply.partition_index, checked.map(|()| reply.active_producers))
                })
            });
            Ok(topology.in_order(&share, replies))
        })
        .await
    }

    /// What the coordinators say of these producers, and whether all of them answered.
    async fn describe_transactions_of(&self, producers: Vec<i64>) -> (Vec<Described>, Result<()>) {
        let (brokers, producers) = (self.brokers(), &producers);
        let asking = brokers.iter().filter(|_| !producers.is_empty()).map(|(_, broker)| async move {
            let list = |_| ListTransactionsRequestData {
                producer_id_filters: producers.clone(),
                duration_filter: -1,
                ..Default::default()
            };
            let listed = broker.call(0, list).await?;
            Error::check(listed.error_code, "list transactions", "Describe on every transactional id")?;
            let ids: Vec<KafkaString> = listed.transaction_states.into_iter().map(|one| one.transactional_id).collect();
            let described = broker.call(0, |_| describe(&ids)).await?.transaction_states;
            described.iter().try_for_each(|one| check(one.error_code))?;
            Ok(described)
        });
        let replies: Vec<Result<Vec<Described>>> = join_all(asking.collect::<Vec<_>>()).await;
        let complete = replies.iter().find_map(|reply| reply.as_ref().err()).cloned().map_or(Ok(()), Err);
        (replies.into_iter().flatten().flatten().collect(), complete)
    }

    /// A listing silently leaves out the ids that we may not describe, and those of a coordinator that is down. An id
    /// is hidden either by default or by an ACL, so we try a made-up one, and each that some ACL names.
    pub(crate) async fn sees_every_transaction(&self) -> Result<()> {
        let state = self.topology(Some(&[STATE_TOPIC.into()])).await?;
        if let Some(problem) = state
            .topics
            .iter()
            .filter_map(|topic| topic.problem.clone())
            .find(|error| error.kind() != ErrorKind::NotFound)
        {
            return Err(problem);
        }
        if state.partitions.iter().any(|partition| partition.leader.is_none()) {
            return Err(Error::new(ErrorKind::Moved, "a transaction coordinator is down"));
        }
        let filter = |_| DescribeAclsRequestData {
            resource_type_filter: TRANSACTIONAL_ID,
            resource_name_filter: None,
            pattern_type_filter: ANY,
            principal_filter: None,
            host_filter: None,
            operation: ANY,
            permission_type: ANY,
            ..Default::default()
        };
        let acls = self.ask_any(0, filter).await?;
        if acls.error_code != ErrorCode::SecurityDisabled.code() {
            Error::check(acls.error_code, "check that no ACL hides a transaction from us", "Describe on the cluster")?;
        }
        let made_up = text(&format!("{:016x}", RandomState::new().hash_one(0)));
        let ids: Vec<KafkaString> =
            acls.resources.into_iter().map(|resource| resource.resource_name).chain([made_up]).collect();
        let tried = self.ask_any(0, |_| describe(&ids)).await?.transaction_states;
        tried
            .iter()
            .filter_map(|one| check(one.error_code).err())
            .find(|error| error.kind() == ErrorKind::Denied)
            .map_or(Ok(()), Err)
    }

    fn abort_command(&self, topology: &Topology, index: usize, start: Offset) -> String {
        let quoted = |word: &str| match word.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c)) {
            true => word.to_owned(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        };
        let settings = self.settings();
        let config =
            if settings.security.protocol() == "PLAINTEXT" { "" } else { " --command-config client.properties" };
        format!(
            "kafka-transactions.sh --bootstrap-server {}{config} abort --topic {} --partition {} --start-offset {start}",
            quoted(&settings.bootstrap.first().map(ToString::to_string).unwrap_or_default()),
            quoted(&topology.topic_of(index).name),
            topology.partitions[index].id
        )
    }
}

fn describe(ids: &[KafkaString]) -> DescribeTransactionsRequestData {
    DescribeTransactionsRequestData { transactional_ids: ids.to_vec(), ..Default::default() }
}

fn check(code: i16) -> Result<()> {
    Error::check(code, "see every transaction", "Describe on every transactional id")
}
