//! The part of a sweep that finds records which are written, and do not become visible.

use std::time::Duration;

use kvouch_core::lag::Hidden;
use kvouch_core::{Offset, words};

use super::{Log, Notice};
use crate::configs::TopicConfig;
use crate::error::Result;
use crate::offsets::Bound;
use crate::{Cluster, Topology};

/// The pauses in which replication gets the chance to catch up: a second in all.
const PAUSES_MILLIS: [u64; 3] = [50, 250, 700];

impl Cluster {
    /// Log ends are read before the watermarks, which on a healthy partition have then passed them. A partition
    /// without followers hides nothing.
    pub(super) async fn replicated_log_ends(
        &self,
        topology: &Topology,
        partitions: &[usize],
    ) -> Vec<(usize, Result<Offset>)> {
        let replicated: Vec<usize> =
            partitions.iter().copied().filter(|index| topology.partitions[*index].replicas.len() > 1).collect();
        let ends = self.bounds(topology, &replicated, Bound::LogEnd, 0).await;
        replicated.into_iter().zip(ends).collect()
    }

    /// Returns a warning if some log's end could not be read, although its watermark could.
    pub(super) async fn find_hidden(
        &self,
        topology: &Topology,
        ends: Vec<(usize, Result<Offset>)>,
        logs: &mut [Log],
        configs: &[Option<TopicConfig>],
    ) -> Option<Notice> {
        let failures = || {
            ends.iter()
                .filter(|(index, _)| logs[*index].high_watermark.is_some())
                .filter_map(|(index, end)| Some((*index, end.as_ref().err()?)))
        };
        // A service that always refuses must not keep every answer inconclusive, unless there is a sign of trouble.
        let incomplete = failures().any(|(index, error)| {
            let partition = &topology.partitions[index];
            error.is_transient() || partition.in_sync.len() < partition.replicas.len()
        });
        let notice = failures().next().map(|(_, error)| Notice {
            message: format!("records that are hidden above a high watermark may be missed: {error}"),
            incomplete,
        });
        ends.iter().for_each(|(index, end)| logs[*index].is_end_unread = end.is_err());
        let mut ends: Vec<(usize, Offset)> =
            ends.into_iter().filter_map(|(index, end)| Some((index, end.ok()?))).collect();
        let is_hidden = |logs: &[Log], &(index, end): &(usize, Offset)| {
            logs[index].high_watermark.is_some_and(|watermark| watermark < end)
        };
        ends.retain(|end| is_hidden(logs, end));
        for pause in PAUSES_MILLIS {
            if ends.is_empty() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
            self.read_ends(topology, &ends.iter().map(|end| end.0).collect::<Vec<_>>(), logs).await;
            ends.retain(|end| is_hidden(logs, end));
        }
        for (index, end) in ends {
            let partition = &topology.partitions[index];
            let min_isr = configs[partition.topic].and_then(|config| config.min_isr);
            let lagging: Vec<_> =
                partition.replicas.iter().filter(|broker| !partition.in_sync.contains(broker)).collect();
            let without = words::list(lagging.iter().map(|broker| format!("broker {broker}")));
            let why = match min_isr {
                Some(least) if partition.in_sync.len() < partition.replicas.len().min(least as usize) => {
                    format!("without {without}, the in-sync set is under min.insync.replicas={least}")
                }
                None if !lagging.is_empty() => {
                    format!("without {without}, the in-sync set may be under min.insync.replicas")
                }
                _ => "a follower holds the high watermark back, and `kvouch replicas` names it".into(),
            };
            let log = &mut logs[index];
            log.hidden =
                log.high_watermark.map(|watermark| Box::new(Hidden { offsets: end.past(watermark), why: why.into() }));
        }
        notice
    }
}
