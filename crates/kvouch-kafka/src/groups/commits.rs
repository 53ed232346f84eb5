//! Reads groups' commits: one request to each coordinator, where the broker is new enough.

use futures_util::future::join_all;
use kacrab_protocol::generated::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kacrab_protocol::generated::offset_fetch_request::OffsetFetchRequestGroup;
use kacrab_protocol::generated::{DescribeShareGroupOffsetsRequestData, OffsetFetchRequestData};
use kvouch_core::lag::{Commit, GroupType};
use kvouch_core::{Offset, Text};

use super::listed::{ByGroup, Listed, batches, take};
use crate::Cluster;
use crate::broker::Broker;
use crate::error::{Error, Result};
use crate::wire::text;

/// From this version on, one OffsetFetch serves many groups.
const BATCHED: i16 = 8;

/// A group's commits, by topic.
pub(crate) type Commits = Vec<(Text, Vec<Committed>)>;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Committed {
    pub partition: i32,
    pub commit: Commit,
    pub share_lag: Option<u64>,
    /// Whether the commit names the epoch of a leader, which a consumer knows and a tool that resets offsets does not.
    pub has_epoch: bool,
}

impl Committed {
    pub fn never(partition: i32) -> Self {
        Self { partition, commit: Commit::Never, share_lag: None, has_epoch: false }
    }

    fn from_wire(partition: i32, offset: i64, error_code: i16) -> Self {
        let commit =
            if error_code == 0 { Offset::from_wire(offset).map_or(Commit::Never, Commit::At) } else { Commit::Unknown };
        Self { commit, ..Self::never(partition) }
    }
}

/// The two forms of the reply have fields of the same names, in different types.
macro_rules! commits_in {
    ($group:expr, $reply:expr) => {
        check($reply.error_code, $group).map(|()| {
            let topics = $reply.topics.iter().map(|topic| {
                let partitions = topic.partitions.iter();
                let commits = partitions.map(|one| Committed {
                    has_epoch: one.committed_leader_epoch >= 0,
                    ..Committed::from_wire(one.partition_index, one.committed_offset, one.error_code)
                });
                (Text::from(topic.name.as_str()), commits.collect())
            });
            topics.collect()
        })
    };
}

impl Cluster {
    pub(crate) async fn commits(&self, groups: &[&Listed]) -> Vec<Result<Commits>> {
        let batches = batches(groups, |group| group.kind == Some(GroupType::Share));
        let asking = batches.iter().map(|(coordinator, share, positions)| async move {
            let broker = self.broker(*coordinator)?;
            let ids: Vec<&Text> = positions.iter().map(|position| &groups[*position].id).collect();
            if *share { share_offsets(&broker, &ids).await } else { offsets(&broker, &ids).await }
        });
        let replies = join_all(asking.collect::<Vec<_>>()).await;
        let mut answers: Vec<Result<Commits>> = groups.iter().map(|_| Ok(Vec::new())).collect();
        for ((.., positions), mut reply) in batches.iter().zip(replies) {
            positions.iter().for_each(|position| answers[*position] = take(&mut reply, groups[*position]));
        }
        answers
    }
}

fn check(code: i16, group: &str) -> Result<()> {
    Error::check(code, format_args!("read the commits of group {group}"), "Describe on the group")
}

// `require_stable` stays off: it hides commits during a transaction, and makes the coordinator treat the read as a write.
async fn offsets(broker: &Broker, groups: &[&Text]) -> Result<ByGroup<Commits>> {
    if broker.version::<OffsetFetchRequestData>().await? < BATCHED {
        let asking = groups.iter().map(|&id| async move {
            let reply = broker
                .call(0, |_| OffsetFetchRequestData { group_id: text(id), topics: None, ..Default::default() })
                .await;
            (id.clone(), reply.and_then(|reply| commits_in!(id, reply)))
        });
        return Ok(join_all(asking.collect::<Vec<_>>()).await.into_iter().collect());
    }
    let group = |id: &&Text| OffsetFetchRequestGroup {
        group_id: text(id),
        member_epoch: -1,
        topics: None,
        ..Default::default()
    };
    let reply = broker
        .call(0, |_| OffsetFetchRequestData { groups: groups.iter().map(group).collect(), ..Default::default() })
        .await?;
    Ok(reply
        .groups
        .into_iter()
        .map(|group| (group.group_id.as_str().into(), commits_in!(group.group_id.as_str(), group)))
        .collect())
}

async fn share_offsets(broker: &Broker, groups: &[&Text]) -> Result<ByGroup<Commits>> {
    let group =
        |id: &&Text| DescribeShareGroupOffsetsRequestGroup { group_id: text(id), topics: None, ..Default::default() };
    let request =
        |_| DescribeShareGroupOffsetsRequestData { groups: groups.iter().map(group).collect(), ..Default::default() };
    let reply = broker.call(0, request).await?;
    let groups = reply.groups.iter().map(|group| {
        let topics = group.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|one| Committed {
                share_lag: u64::try_from(one.lag).ok(),
                ..Committed::from_wire(one.partition_index, one.start_offset, one.error_code)
            });
            (Text::from(topic.topic_name.as_str()), partitions.collect())
        });
        (group.group_id.as_str().into(), check(group.error_code, group.group_id.as_str()).map(|()| topics.collect()))
    });
    Ok(groups.collect())
}
