//! The part of a sweep that reads where logs start and end.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use kvouch_core::{Offset, Text};
use tokio::join;

use super::{Log, Sweep};
use crate::configs::TopicConfig;
use crate::error::{ErrorKind, Result};
use crate::offsets::{Bound, offset_of};
use crate::{Cluster, Topology};

/// A broker works on one connection's requests with one thread, so many partitions are split over two.
const SPLIT_FROM: usize = 2000;
const START_SLOT: usize = 2;
const CONFIG_SLOT: usize = 3;

/// What can be read of some topics before their commits are known.
pub(crate) struct Starts {
    topics: BTreeSet<usize>,
    offsets: Vec<Result<Offset>>,
    configs: Vec<Option<TopicConfig>>,
}

impl Cluster {
    /// Finds out where each log that is behind starts on the broker's own disk, unless its topic is known to keep all
    /// of it there.
    pub async fn find_local_starts(&self, sweep: &mut Sweep) {
        let mut doubtful = Vec::new();
        for (index, log) in sweep.logs.iter_mut().enumerate().filter(|(_, log)| log.high_watermark.is_some()) {
            match sweep.configs[sweep.topology.partitions[index].topic] {
                Some(config) if !config.tiered => log.local_start = log.start,
                _ => doubtful.push(index),
            }
        }
        for (index, answer) in
            doubtful.iter().zip(self.bounds(&sweep.topology, &doubtful, Bound::LocalLogStart, 0).await)
        {
            let log = &mut sweep.logs[*index];
            log.local_start =
                answer.map_or_else(|error| log.start.filter(|_| error.kind() == ErrorKind::Unsupported), Some);
        }
    }

    pub(crate) async fn read_starts(&self, topology: &Topology, topics: BTreeSet<usize>) -> Starts {
        let partitions = topology.partitions_of(&topics);
        let names: Vec<Text> = topics.iter().map(|topic| topology.topics[*topic].name.clone()).collect();
        let (offsets, configs) = join!(
            self.bounds(topology, &partitions, Bound::LogStart, START_SLOT),
            self.topic_configs(&names, CONFIG_SLOT)
        );
        let configs = configs.unwrap_or_default();
        let configs = names.iter().map(|name| configs.get(name)?.as_ref().ok().copied()).collect();
        Starts { topics, offsets, configs }
    }

    /// Reads the logs that the groups consume, but for what was read `early`.
    pub(super) async fn read_logs(&self, sweep: &mut Sweep, early: Starts) {
        let topology = &sweep.topology;
        let topics: BTreeSet<usize> =
            sweep.groups.iter().flat_map(|group| group.topics.iter().flatten()).map(|one| one.topic).collect();
        let partitions = topology.partitions_of(&topics);
        sweep.logs = vec![Log::default(); topology.partitions.len()];
        sweep.configs = vec![None; topology.topics.len()];
        let log_ends = self.replicated_log_ends(topology, &partitions).await;
        let ((), late) = join!(
            self.read_ends(topology, &partitions, &mut sweep.logs),
            self.read_starts(topology, &topics - &early.topics)
        );
        early.store(topology, &mut sweep.logs, &mut sweep.configs);
        late.store(topology, &mut sweep.logs, &mut sweep.configs);
        sweep.notices.extend(self.find_hidden(topology, log_ends, &mut sweep.logs, &sweep.configs).await);
        if topics.iter().any(|topic| sweep.configs[*topic].is_none() && !topology.topics[*topic].partitions.is_empty())
        {
            let message = "retention and compaction are not allowed for where a topic's settings could not be read: that needs \
                           DescribeConfigs on the topic";
            sweep.note(message.into(), false);
        }
    }

    /// The last stable offset is read second. If it is still below the high watermark, a transaction is really open,
    /// and the gap is not just what was written between the two reads.
    pub(crate) async fn read_ends(&self, topology: &Topology, partitions: &[usize], logs: &mut [Log]) {
        let shares = partitions.chunks(partitions.len().div_ceil(2).max(SPLIT_FROM / 2));
        let reading = shares.enumerate().map(|(slot, share)| async move {
            let watermarks = self.bounds(topology, share, Bound::HighWatermark, slot).await;
            watermarks.into_iter().zip(self.find_bounds(topology, share, Bound::LastStable, slot).await)
        });
        for (index, (watermark, stable)) in
            partitions.iter().zip(join_all(reading.collect::<Vec<_>>()).await.into_iter().flatten())
        {
            let log = &mut logs[*index];
            log.high_watermark = log.keep(watermark);
            log.leader_epoch = stable.as_ref().ok().and_then(|found| found.as_ref()?.leader_epoch);
            log.last_stable =
                log.keep(offset_of(stable)).zip(log.high_watermark).map(|(stable, watermark)| stable.min(watermark));
        }
    }
}

impl Starts {
    pub fn store(self, topology: &Topology, logs: &mut [Log], configs: &mut [Option<TopicConfig>]) {
        for (index, start) in topology.partitions_of(&self.topics).into_iter().zip(self.offsets) {
            logs[index].start = logs[index].keep(start);
        }
        self.topics.iter().zip(self.configs).for_each(|(topic, config)| configs[*topic] = config);
    }
}

impl Log {
    fn keep(&mut self, answer: Result<Offset>) -> Option<Offset> {
        answer.map_err(|error| self.problem.get_or_insert(error)).ok()
    }
}
