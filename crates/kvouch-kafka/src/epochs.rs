//! Finds out from leader epochs whether a log was cut, also where it has since grown past the cut (KIP-320).

use kacrab_protocol::generated::OffsetForLeaderEpochRequestData;
use kacrab_protocol::generated::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kvouch_core::Offset;
use kvouch_core::log::Leadership;

use crate::broker::Broker;
use crate::error::{Error, ErrorKind, Result};
use crate::offsets::Bound;
use crate::wire::text;
use crate::{Cluster, Topology};

impl Cluster {
    /// Each partition's leader epoch now, and where the records end that it had under the `earlier` one. Call it after
    /// reading the logs' bounds, so that no record below those is of a later epoch. `partitions` are in rising order.
    pub async fn leaderships(
        &self,
        topology: &Topology,
        partitions: &[usize],
        earlier: impl Fn(usize) -> Option<i32>,
    ) -> Vec<Result<Leadership>> {
        let ends = self.find_bounds(topology, partitions, Bound::HighWatermark, 0).await;
        let epochs: Vec<Result<Option<i32>>> =
            ends.into_iter().map(|end| Ok(end?.and_then(|found| found.leader_epoch))).collect();
        let has_changed = |(index, epoch): (&usize, &Result<Option<i32>>)| {
            let now = epoch.as_ref().ok().copied().flatten();
            Some((*index, earlier(*index).filter(|before| Some(*before) < now)?))
        };
        let changed: Vec<(usize, i32)> = partitions.iter().zip(&epochs).filter_map(has_changed).collect();
        let ask = |broker, share: Vec<_>| async move { epoch_ends(&broker, topology, &share).await };
        let mut cuts = changed.iter().zip(self.ask_leaders(topology, &changed, ask).await).peekable();
        let leadership = |(index, epoch): (&usize, Result<Option<i32>>)| {
            let previous_epoch_end = match cuts.next_if(|((changed, _), _)| changed == index) {
                Some((_, Err(error))) if error.kind() != ErrorKind::Unsupported => return Err(error),
                asked => asked.and_then(|(_, end)| end.ok()?),
            };
            Ok(Leadership { epoch: epoch?, previous_epoch_end })
        };
        partitions.iter().zip(epochs).map(leadership).collect()
    }
}

async fn epoch_ends(
    broker: &std::sync::Arc<Broker>,
    topology: &Topology,
    wanted: &[(usize, i32)],
) -> Result<Vec<Result<Option<Offset>>>> {
    let partition = |&(index, leader_epoch): &(usize, i32)| OffsetForLeaderPartition {
        partition: topology.partitions[index].id,
        current_leader_epoch: -1,
        leader_epoch,
        ..Default::default()
    };
    let request = |_| OffsetForLeaderEpochRequestData {
        replica_id: -1,
        topics: (topology.by_topic(wanted))
            .map(|(topic, run)| OffsetForLeaderTopic {
                topic: text(&topic.name),
                partitions: run.iter().map(partition).collect(),
                ..Default::default()
            })
            .collect(),
        ..Default::default()
    };
    let response = broker.call(0, request).await?;
    let topics = response.topics.iter().filter_map(|reply| Some((topology.topic(reply.topic.as_str())?, reply)));
    let replies = topics.flat_map(|(topic, reply)| {
        reply.partitions.iter().map(move |reply| {
            let checked = Error::check(reply.error_code, "check the log for a cut", "Describe on the topic");
            (topic, reply.partition, checked.map(|()| Offset::from_wire(reply.end_offset)))
        })
    });
    Ok(topology.in_order(wanted, replies))
}
