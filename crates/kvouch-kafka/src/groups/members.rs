//! Reads who is in a group and owns what. Each kind of group has a request of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::future::join_all;
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::{
    ConsumerGroupDescribeRequestData, ConsumerProtocolAssignmentData, ConsumerProtocolSubscriptionData,
    DescribeGroupsRequestData, ShareGroupDescribeRequestData, StreamsGroupDescribeRequestData,
    describe_groups_response, streams_group_describe_response,
};
use kvouch_core::Text;
use kvouch_core::lag::{GroupType, Owner};

use super::listed::{ByGroup, Listed, batches, take};
use crate::Cluster;
use crate::broker::Broker;
use crate::error::{Error, Result};
use crate::wire::text;

const SLOT: usize = 1;

#[derive(Debug, Clone, Default)]
pub(crate) struct Membership {
    pub kind: Option<GroupType>,
    pub state: Option<Text>,
    pub members: u32,
    pub client_ids: Vec<Text>,
    /// By topic and partition. Of a share group's several owners, one is kept.
    pub owners: BTreeMap<Text, BTreeMap<i32, Arc<Owner>>>,
    /// Every topic that some member wants; none where that can't be told.
    pub subscriptions: Option<BTreeSet<Text>>,
}

impl Membership {
    fn new<'a>(kind: GroupType, state: &KafkaString, client_ids: impl Iterator<Item = &'a KafkaString>) -> Self {
        // Copied, so that they don't keep the whole reply in memory.
        let client_ids: Vec<Text> = client_ids.map(|id| id.as_str().into()).collect();
        // In the middle of a rebalance, the members that have yet to rejoin are missing.
        let settled = !client_ids.is_empty() && state.as_str() == "Stable";
        Self {
            kind: Some(kind),
            state: Some(state.as_str().into()),
            members: u32::try_from(client_ids.len()).unwrap_or(u32::MAX),
            client_ids,
            owners: BTreeMap::new(),
            subscriptions: settled.then(BTreeSet::new),
        }
    }

    fn subscribe<'a>(&mut self, topics: impl IntoIterator<Item = &'a KafkaString>) {
        if let Some(known) = &mut self.subscriptions {
            known.extend(topics.into_iter().map(|topic| Text::from(topic.as_str())));
        }
    }

    fn assign(&mut self, owner: &Arc<Owner>, topic: &KafkaString, partitions: &[i32]) {
        if !partitions.is_empty() {
            self.subscribe([topic]);
            self.owners
                .entry(topic.as_str().into())
                .or_default()
                .extend(partitions.iter().map(|id| (*id, owner.clone())));
        }
    }
}

macro_rules! owner {
    ($member:expr) => {
        Arc::new(Owner {
            consumer_id: $member.member_id.to_string(),
            client_id: Some($member.client_id.to_string()),
            host: Some($member.client_host.to_string()),
        })
    };
}

/// Sends one kind of request, and makes a `Membership` of each group in the reply.
macro_rules! describe {
    ($broker:expr, $request:ident { $field:ident: $ids:expr }, $convert:expr) => {{
        let reply = $broker.call(SLOT, |_| $request { $field: $ids.to_vec(), ..Default::default() }).await?;
        let groups = reply.groups.iter().map(|group| {
            let action = format_args!("describe group {}", group.group_id);
            let checked = Error::check(group.error_code, action, "Describe on the group and all its topics");
            (Text::from(group.group_id.as_str()), checked.map(|()| group).map($convert))
        });
        groups.collect::<ByGroup<Membership>>()
    }};
}

/// Consumer groups and share groups are described alike, in different types.
macro_rules! assigned_by_broker {
    ($kind:expr) => {
        |group| {
            let mut membership =
                Membership::new($kind, &group.group_state, group.members.iter().map(|one| &one.client_id));
            for member in &group.members {
                let owner = owner!(member);
                membership.subscribe(&member.subscribed_topic_names);
                for topic in &member.assignment.topic_partitions {
                    membership.assign(&owner, &topic.topic_name, &topic.partitions);
                }
            }
            membership
        }
    };
}

impl Cluster {
    pub(crate) async fn memberships(&self, groups: &[&Listed]) -> Vec<Result<Membership>> {
        // The listing has said all there is to say of a group without members.
        let batches =
            batches(groups, |group| (group.state.as_deref() != Some("Empty")).then(|| group.kind.map(GroupType::name)));
        let batches: Vec<_> = batches.into_iter().filter(|(_, key, _)| key.is_some()).collect();
        let asking = batches.iter().map(|(coordinator, _, positions)| async move {
            let ids: Vec<KafkaString> = positions.iter().map(|position| text(&groups[*position].id)).collect();
            describe(&*self.broker(*coordinator)?, groups[positions[0]].kind, &ids).await
        });
        let replies = join_all(asking.collect::<Vec<_>>()).await;
        let empty =
            |group: &&Listed| Ok(Membership { kind: group.kind, state: group.state.clone(), ..Membership::default() });
        let mut answers: Vec<Result<Membership>> = groups.iter().map(empty).collect();
        for ((.., positions), mut reply) in batches.iter().zip(replies) {
            positions.iter().for_each(|position| answers[*position] = take(&mut reply, groups[*position]));
        }
        answers
    }
}

async fn describe(broker: &Broker, kind: Option<GroupType>, ids: &[KafkaString]) -> Result<ByGroup<Membership>> {
    let mut described = match kind {
        Some(GroupType::Consumer) => return describe_consumer_groups(broker, ids).await,
        Some(GroupType::Share) => {
            describe!(broker, ShareGroupDescribeRequestData { group_ids: ids }, assigned_by_broker!(GroupType::Share))
        }
        Some(GroupType::Streams) => describe!(broker, StreamsGroupDescribeRequestData { group_ids: ids }, streams),
        Some(GroupType::Classic) | None => describe!(broker, DescribeGroupsRequestData { groups: ids }, classic),
    };
    // Where the listing gave no kind, the classic request calls a live group of the newer protocol "Dead".
    let dead =
        |membership: &Result<Membership>| membership.as_ref().is_ok_and(|one| one.state.as_deref() == Some("Dead"));
    let doubtful: Vec<KafkaString> =
        described.iter().filter(|(_, one)| kind.is_none() && dead(one)).map(|(id, _)| text(id)).collect();
    if !doubtful.is_empty() {
        let newer = describe_consumer_groups(broker, &doubtful).await.unwrap_or_default();
        described.extend(newer.into_iter().filter(|(_, membership)| membership.is_ok()));
    }
    Ok(described)
}

async fn describe_consumer_groups(broker: &Broker, ids: &[KafkaString]) -> Result<ByGroup<Membership>> {
    Ok(describe!(broker, ConsumerGroupDescribeRequestData { group_ids: ids }, assigned_by_broker!(GroupType::Consumer)))
}

fn classic(group: &describe_groups_response::DescribedGroup) -> Membership {
    let mut membership =
        Membership::new(GroupType::Classic, &group.group_state, group.members.iter().map(|one| &one.client_id));
    if group.protocol_type.as_str() != "consumer" {
        return Membership { subscriptions: None, ..membership };
    }
    for member in &group.members {
        match embedded(&member.member_metadata, ConsumerProtocolSubscriptionData::read) {
            Some(subscription) => membership.subscribe(&subscription.topics),
            None => membership.subscriptions = None,
        }
        let owner = owner!(member);
        for topic in embedded(&member.member_assignment, ConsumerProtocolAssignmentData::read)
            .iter()
            .flat_map(|one| &one.assigned_partitions)
        {
            membership.assign(&owner, &topic.topic, &topic.partitions);
        }
    }
    membership
}

/// Clients write these structures themselves. Every version begins as version 0 does, and that part is all we need.
fn embedded<T>(bytes: &Bytes, read: fn(&mut Bytes, i16) -> kacrab_protocol::Result<T>) -> Option<T> {
    let mut bytes = bytes.clone();
    bytes.try_get_i16().ok()?;
    read(&mut bytes, 0).ok()
}

/// A Streams member is assigned tasks. A task is one partition of each topic that its subtopology reads.
fn streams(group: &streams_group_describe_response::DescribedGroup) -> Membership {
    let mut membership =
        Membership::new(GroupType::Streams, &group.group_state, group.members.iter().map(|one| &one.client_id));
    let Some(subtopologies) = group.topology.as_ref().and_then(|topology| topology.subtopologies.as_ref()) else {
        return Membership { subscriptions: None, ..membership };
    };
    for subtopology in subtopologies {
        let topics = || {
            subtopology
                .source_topics
                .iter()
                .chain(subtopology.repartition_source_topics.iter().map(|topic| &topic.name))
        };
        membership.subscribe(topics());
        for member in &group.members {
            let owner = owner!(member);
            for tasks in
                member.assignment.active_tasks.iter().filter(|tasks| tasks.subtopology_id == subtopology.subtopology_id)
            {
                topics().for_each(|topic| membership.assign(&owner, topic, &tasks.partitions));
            }
        }
    }
    membership
}
