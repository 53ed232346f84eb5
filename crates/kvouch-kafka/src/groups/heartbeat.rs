//! A member of kvouch's own group (KIP-848), to which the coordinator assigns partitions. It reads and commits nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kacrab_protocol::KafkaUuid;
use kacrab_protocol::generated::consumer_group_heartbeat_request::TopicPartitions;
use kacrab_protocol::generated::{ConsumerGroupHeartbeatRequestData, ErrorCode};
use kvouch_core::Text;

use crate::error::{Error, ErrorKind, Result};
use crate::wire::text;
use crate::{Cluster, Topology};

/// The groups of kvouch's own begin with this, and are not watched unless they are named.
pub(super) const OWN_PREFIX: &str = "_kvouch-";
const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// We give a partition up with the next heartbeat, since the store's locks order the hand-over.
const REBALANCE_MILLIS: i32 = 30_000;

pub struct Member {
    group: Text,
    id: String,
    epoch: i32,
    /// The coordinator's id, with the topology that was read when it was found.
    coordinator: Option<(i32, Topology)>,
    owned: Vec<TopicPartitions>,
}

pub struct HeartbeatReply {
    /// The partitions that are assigned to us, by topic.
    pub partitions: BTreeMap<Text, Vec<i32>>,
    pub next_in: Duration,
}

impl Member {
    pub fn new(name: &str) -> Self {
        let mut random = [0; 16];
        // The coordinator would take two members with one id for the same, and the locks would still keep them apart.
        aws_lc_rs::rand::fill(&mut random).ok();
        let (group, id) = (format!("{OWN_PREFIX}{name}").into(), URL_SAFE_NO_PAD.encode(random));
        Self { group, id, epoch: JOINING, coordinator: None, owned: Vec::new() }
    }

    /// Joins the group first, if this member is new or has been fenced.
    pub async fn heartbeat(&mut self, cluster: &Cluster, topics: &[Text]) -> Result<HeartbeatReply> {
        let (coordinator, mut topology) = match self.coordinator.take() {
            Some(known) => known,
            None => self.find_coordinator(cluster, topics).await?,
        };
        let request = |_| ConsumerGroupHeartbeatRequestData {
            rebalance_timeout_ms: REBALANCE_MILLIS,
            subscribed_topic_names: Some(topics.iter().map(|topic| text(topic)).collect()),
            topic_partitions: Some(self.owned.clone()),
            ..self.request(self.epoch)
        };
        let reply = cluster.broker(coordinator)?.call(0, request).await?;
        let code = ErrorCode::from(reply.error_code);
        if matches!(code, ErrorCode::FencedMemberEpoch | ErrorCode::UnknownMemberId | ErrorCode::GroupIdNotFound) {
            (self.epoch, self.owned) = (JOINING, Vec::new());
        }
        Error::check(reply.error_code, format_args!("join group {}", self.group), "Read on the group")?;
        self.epoch = reply.member_epoch;
        let mut next_in = Duration::from_millis(reply.heartbeat_interval_ms.unsigned_abs().into());
        if let Some(assignment) = reply.assignment {
            let assigned = assignment.topic_partitions.into_iter();
            let assigned: Vec<_> = assigned
                .map(|one| TopicPartitions { topic_id: one.topic_id, partitions: one.partitions, ..Default::default() })
                .collect();
            if sorted(&assigned) != sorted(&self.owned) {
                // Another member waits until we have confirmed this.
                (self.owned, next_in) = (assigned, Duration::ZERO);
                topology = cluster.topology(Some(topics)).await?;
            }
        }
        let named = |one: &TopicPartitions| {
            let topic = topology.topics.iter().find(|topic| topic.wire_id == one.topic_id)?;
            Some((topic.name.clone(), one.partitions.clone()))
        };
        let partitions = self.owned.iter().filter_map(named).collect();
        self.coordinator = Some((coordinator, topology));
        Ok(HeartbeatReply { partitions, next_in })
    }

    /// Leaves the group, so that the other members need not wait for our session to time out.
    pub async fn leave(self, cluster: &Cluster) -> Result<()> {
        let Some((coordinator, _)) = &self.coordinator else { return Ok(()) };
        cluster.broker(*coordinator)?.call(0, |_| self.request(LEAVING)).await.map(drop)
    }

    fn request(&self, member_epoch: i32) -> ConsumerGroupHeartbeatRequestData {
        let (group_id, member_id) = (text(&self.group), text(&self.id));
        ConsumerGroupHeartbeatRequestData { group_id, member_id, member_epoch, ..Default::default() }
    }

    async fn find_coordinator(&self, cluster: &Cluster, topics: &[Text]) -> Result<(i32, Topology)> {
        cluster.reconnect().await;
        let topology = cluster.topology(Some(topics)).await?;
        let found = cluster.find_coordinators(std::slice::from_ref(&self.group)).await.pop();
        let why = || format!("group {} has no coordinator yet, or we may not describe it", self.group);
        Ok((found.ok_or_else(|| Error::new(ErrorKind::Moved, why()))?.1, topology))
    }
}

fn sorted(topics: &[TopicPartitions]) -> Vec<(KafkaUuid, i32)> {
    let each = topics.iter().flat_map(|one| one.partitions.iter().map(|partition| (one.topic_id, *partition)));
    let mut all: Vec<_> = each.collect();
    all.sort_unstable();
    all
}
