//! The part of a sweep that finds records which are written, and do not become visible.

use std::time::Duration;

use kvouch_core::lag::Hidden;
use kvouch_core::{Offset, words};

use super::Log;
use crate::configs::TopicConfig;
use crate::offsets::Bound;
use crate::{Cluster, Topology};

/// The pauses in which replication gets the chance to catch up: a second in all.
const PAUSES_MILLIS: [u64; 3] = [50, 250, 700];

impl Cluster {
    /// Read before the watermarks, which on a healthy partition have then passed them. A partition without followers
    /// hides nothing, and a service that refuses the request can't be shown to.
    pub(super) async fn replicated_log_ends(&self, topology: &Topology, partitions: &[usize]) -> Vec<(usize, Offset)> {
        let replicated: Vec<usize> =
            partitions.iter().copied().filter(|index| topology.partitions[*index].replicas.len() > 1).collect();
        let ends = self.bounds(topology, &replicated, Bound::LogEnd, 0).await;
        replicated.into_iter().zip(ends).filter_map(|(index, end)| Some((index, end.ok()?))).collect()
    }

    pub(super) async fn find_hidden(
        &self,
        topology: &Topology,
        mut ends: Vec<(usize, Offset)>,
        logs: &mut [Log],
        configs: &[Option<TopicConfig>],
    ) {
        let is_hidden = |logs: &[Log], &(index, end): &(usize, Offset)| {
            logs[index].high_watermark.is_some_and(|watermark| watermark < end)
        };
        ends.retain(|end| is_hidden(logs, end));
        for pause in PAUSES_MILLIS {
            if ends.is_empty() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
            self.read_ends(topology, &ends.iter().map(|end| end.0).collect::<Vec<_>>(), logs).await;
            ends.retain(|end| is_hidden(logs, end));
        }
        for (index, end) in ends {
            let partition = &topology.partitions[index];
            let min_isr = configs[partition.topic].and_then(|config| config.min_isr);
            let why =
                match min_isr.filter(|least| partition.in_sync.len() < partition.replicas.len().min(*least as usize)) {
                    Some(least) => {
                        let lagging = partition.replicas.iter().filter(|broker| !partition.in_sync.contains(broker));
                        let lagging = words::list(lagging.map(|broker| format!("broker {broker}")));
                        format!("without {lagging}, the in-sync set is under min.insync.replicas={least}")
                    }
                    None => "a follower holds the high watermark back, and `kvouch replicas` names it".into(),
                };
            let log = &mut logs[index];
            log.hidden =
                log.high_watermark.map(|watermark| Box::new(Hidden { offsets: end.past(watermark), why: why.into() }));
        }
    }
}
