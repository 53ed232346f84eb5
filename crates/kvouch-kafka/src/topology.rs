//! A cluster's brokers, topics and partitions at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;
use kacrab_protocol::KafkaUuid;
use kacrab_protocol::generated::metadata_response::MetadataResponseTopic;
use kacrab_protocol::generated::{ErrorCode, MetadataResponseData};
use kvouch_core::{Text, TopicId, words};

use crate::error::{Error, ErrorKind, Result};
use crate::{Address, Notice};

#[derive(Debug, Clone, Default)]
pub struct Topology {
    pub cluster_id: Option<String>,
    pub brokers: BTreeMap<i32, Address>,
    pub topics: Vec<Topic>,
    /// The partitions of all topics, in one list. An index into it stands for a partition throughout a sweep.
    pub partitions: Vec<Partition>,
    /// The brokers that answer, although the others no longer list them.
    pub(crate) cut_off: Vec<i32>,
    /// Whether only one of several brokers has answered.
    pub(crate) is_unconfirmed: bool,
    by_name: HashMap<Text, usize>,
}

#[derive(Debug, Clone)]
pub struct Topic {
    pub name: Text,
    pub id: Option<TopicId>,
    pub internal: bool,
    /// Indexes of `Topology::partitions`, in the order of their numbers.
    pub partitions: Range<usize>,
    /// Why no partitions are listed.
    pub problem: Option<Error>,
    pub(crate) wire_id: KafkaUuid,
}

#[derive(Debug, Clone)]
pub struct Partition {
    /// An index of `Topology::topics`.
    pub topic: usize,
    pub id: i32,
    pub leader: Option<i32>,
    pub leader_epoch: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl Topology {
    pub(crate) fn from_wire(response: MetadataResponseData) -> Self {
        let brokers = response.brokers.iter().filter_map(|broker| {
            Some((broker.node_id, Address { host: broker.host.to_string(), port: u16::try_from(broker.port).ok()? }))
        });
        let cluster_id = response.cluster_id.map(|id| id.to_string());
        let mut topology = Self { cluster_id, brokers: brokers.collect(), ..Self::default() };
        response.topics.into_iter().for_each(|topic| topology.add(topic));
        topology
    }

    pub fn topic_index(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topic_index(name).map(|index| &self.topics[index])
    }

    /// A topic that exists, and whose partitions are all listed.
    pub fn whole_topic(&self, name: &str) -> Result<&Topic> {
        let topic = self.topic(name).ok_or_else(Error::omitted)?;
        let is_whole = (0..).zip(&self.partitions[topic.partitions.clone()]).all(|(id, partition)| partition.id == id);
        let gap = || Error::new(ErrorKind::Moved, format!("not all partitions of topic {name} are listed yet"));
        topic.problem.clone().or_else(|| (!is_whole || topic.partitions.is_empty()).then(gap)).map_or(Ok(topic), Err)
    }

    pub fn topic_of(&self, partition: usize) -> &Topic {
        &self.topics[self.partitions[partition].topic]
    }

    pub(crate) fn partitions_of(&self, topics: &BTreeSet<usize>) -> Vec<usize> {
        topics.iter().flat_map(|topic| self.topics[*topic].partitions.clone()).collect()
    }

    #[inline]
    pub fn partition_index(&self, topic: &Topic, id: i32) -> Option<usize> {
        let partitions = &self.partitions[topic.partitions.clone()];
        let usual = usize::try_from(id).ok().filter(|index| partitions.get(*index).is_some_and(|found| found.id == id));
        let position = usual.or_else(|| partitions.binary_search_by_key(&id, |partition| partition.id).ok())?;
        Some(topic.partitions.start + position)
    }

    /// The leader here of a partition of an `older` topology; none if its topic has been replaced since.
    pub(crate) fn leader_of(&self, older: &Self, index: usize) -> Option<i32> {
        let then = older.topic_of(index);
        let topic = self.topic(&then.name).filter(|topic| topic.id == then.id)?;
        self.partitions[self.partition_index(topic, older.partitions[index].id)?].leader
    }

    pub(crate) fn lacks_ids(&self) -> bool {
        self.topics.iter().any(|topic| topic.id.is_none() && !topic.partitions.is_empty())
    }

    /// Takes over each partition for which `other` has a newer leader epoch.
    pub(crate) fn take_newer_leaders(&mut self, other: &Self) {
        for theirs in &other.partitions {
            let then = &other.topics[theirs.topic];
            let topic = self.topic(&then.name).filter(|topic| topic.id == then.id);
            let Some(index) = topic.and_then(|topic| self.partition_index(topic, theirs.id)) else { continue };
            if theirs.leader_epoch > self.partitions[index].leader_epoch {
                self.partitions[index] = Partition { topic: self.partitions[index].topic, ..theirs.clone() };
                let leader = theirs.leader.and_then(|id| other.brokers.get_key_value(&id));
                self.brokers.extend(leader.map(|(id, address)| (*id, address.clone())));
            }
        }
    }

    /// Says which brokers are cut off or, as `incomplete`, that the one which has answered may be.
    pub fn warning(&self) -> Option<Notice> {
        if self.is_unconfirmed && self.partitions.iter().any(|partition| partition.in_sync.len() > 1) {
            let message = "only one broker answers, so it may be cut off, and another may lead its partitions by now";
            return Some(Notice { message: message.into(), incomplete: true });
        }
        let brokers = words::list(self.cut_off.iter().map(|id| format!("broker {id}")));
        let message = format!(
            "cut off from the controller: {brokers}. The others no longer list it, so its answers are not used, \
             and what clients still write to it may be lost"
        );
        (!self.cut_off.is_empty()).then_some(Notice { message, incomplete: false })
    }

    /// Splits questions about partitions into runs on one topic, as requests list them.
    pub(crate) fn by_topic<'a, Q>(
        &'a self,
        wanted: &'a [(usize, Q)],
    ) -> impl Iterator<Item = (&'a Topic, &'a [(usize, Q)])> {
        let runs = wanted.chunk_by(|one, other| self.partitions[one.0].topic == self.partitions[other.0].topic);
        runs.map(|run| (self.topic_of(run[0].0), run))
    }

    /// Puts a reply's answers in the order of the questions, which are sorted by partition.
    pub(crate) fn in_order<'a, Q, A>(
        &'a self,
        wanted: &[(usize, Q)],
        replies: impl Iterator<Item = (&'a Topic, i32, Result<A>)>,
    ) -> Vec<Result<A>> {
        let mut answers: Vec<Option<Result<A>>> = wanted.iter().map(|_| None).collect();
        let mut next = 0;
        for (topic, id, answer) in replies {
            let Some(index) = self.partition_index(topic, id) else { continue };
            // Brokers mostly answer a topic's partitions in the order asked.
            let usual = Some(next).filter(|next| wanted.get(*next).is_some_and(|asked| asked.0 == index));
            if let Some(position) = usual.or_else(|| wanted.binary_search_by_key(&index, |asked| asked.0).ok()) {
                (answers[position], next) = (Some(answer), position + 1);
            }
        }
        answers.into_iter().map(|answer| answer.unwrap_or_else(|| Err(Error::omitted()))).collect()
    }

    /// Adds the topics of `more` that this lacks.
    pub fn extend(&mut self, more: Self) {
        for topic in more.topics {
            let partitions = more.partitions[topic.partitions.clone()].to_vec();
            self.push(topic, partitions);
        }
    }

    fn add(&mut self, topic: MetadataResponseTopic) {
        let Some(name) = topic.name.as_ref().map(|name| Text::from(name.as_str())) else { return };
        let problem = match ErrorCode::from(topic.error_code) {
            ErrorCode::UnknownTopicOrPartition => {
                Some(Error::new(ErrorKind::NotFound, format!("there is no topic {name}")))
            }
            _ => Error::check(topic.error_code, format_args!("describe topic {name}"), "Describe on the topic").err(),
        };
        let mut partitions: Vec<Partition> = (topic.partitions.into_iter())
            .map(|partition| Partition {
                topic: 0,
                id: partition.partition_index,
                leader: Some(partition.leader_id).filter(|id| *id >= 0),
                leader_epoch: Some(partition.leader_epoch).filter(|epoch| *epoch >= 0),
                replicas: partition.replica_nodes,
                in_sync: partition.isr_nodes,
            })
            .collect();
        partitions.sort_unstable_by_key(|partition| partition.id);
        partitions.dedup_by_key(|partition| partition.id);
        let id = (!topic.topic_id.is_nil()).then(|| topic.topic_id.to_string().into());
        self.push(
            Topic { name, id, internal: topic.is_internal, partitions: 0..0, problem, wire_id: topic.topic_id },
            partitions,
        );
    }

    fn push(&mut self, topic: Topic, partitions: Vec<Partition>) {
        if self.by_name.contains_key(&topic.name) {
            return;
        }
        let (index, first) = (self.topics.len(), self.partitions.len());
        self.partitions.extend(partitions.into_iter().map(|partition| Partition { topic: index, ..partition }));
        self.by_name.insert(topic.name.clone(), index);
        self.topics.push(Topic { partitions: first..self.partitions.len(), ..topic });
    }
}
