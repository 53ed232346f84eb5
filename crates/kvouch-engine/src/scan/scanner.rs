//! The one way in which checks read records. It counts how far the reading has got, for a progress bar.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::join_all;
use kvouch_core::log::Read;
use kvouch_kafka::{Cluster, Meter, ScanOptions, ScanRange, Sessions, Topology, Visitor, split_range};

use super::queue::ScanQueue;
use super::remote::{Connection, RemoteVisitor, Source, offsets_in};

/// How many time-outs a scan waits for a partition's leader. An election takes about one.
const LEADER_WAIT_IN_TIMEOUTS: u32 = 3;

#[derive(Default)]
pub struct Scanner {
    pub meter: Arc<Meter>,
    /// The offsets that the meter will have counted once all that has been asked for so far is read.
    planned: AtomicU64,
    /// Set where somebody else tries again, so that no leader is waited for.
    fails_fast: bool,
    /// Set where instances share the work.
    queue: Option<Arc<ScanQueue>>,
}

impl Scanner {
    pub fn new(bytes_a_second: Option<u64>) -> Self {
        Self { meter: Arc::new(Meter::limited_to(bytes_a_second)), ..Self::default() }
    }

    pub(crate) fn failing_fast() -> Self {
        Self { fails_fast: true, ..Self::default() }
    }

    pub(crate) fn with_queue(queue: Option<Arc<ScanQueue>>) -> Self {
        Self { queue, ..Self::default() }
    }

    pub fn planned(&self) -> u64 {
        self.planned.load(Relaxed)
    }

    /// Says how many more offsets the meter will count.
    pub fn expect(&self, offsets: u64) {
        self.planned.store(self.meter.offsets() + offsets, Relaxed);
    }

    pub(crate) fn plan<const N: usize>(&self, reads: [&Vec<Read>; N]) {
        self.expect(reads.map(|reads| offsets_in(reads)).iter().sum());
    }

    /// Reads on this instance. `topology` holds one topic. A partition's pieces come back in the order of their offsets.
    pub(crate) async fn scan<V: Visitor>(
        &self,
        cluster: &Arc<Cluster>,
        topology: &Arc<Topology>,
        reads: &[Read],
        sessions: Option<Arc<Sessions>>,
        visitor: impl Fn(&Read) -> V,
    ) -> Vec<(ScanRange, V)> {
        let (total, mut ranges) = (offsets_in(reads), Vec::new());
        for read in reads {
            let piece = |offsets| (ScanRange::new(read.partition, offsets, !read.undecided), visitor(read));
            ranges.extend(split_range(read.offsets.clone(), total).map(piece));
        }
        cluster.scan(topology, ranges, &self.options(cluster, sessions)).await
    }

    /// As [`Self::scan`], but each partition is read by the instance to which it is assigned, so they come in any order.
    pub(crate) async fn scan_where_assigned<V: RemoteVisitor>(
        &self,
        source: Source<'_>,
        reads: &[Read],
        visitor: impl Fn(&Read) -> V,
    ) -> Vec<(ScanRange, V)> {
        let (Connection { name, cluster, .. }, visitor) = (source.connection, &visitor);
        let Some(queue) = &self.queue else {
            return self.scan(cluster, source.topology, reads, None, visitor).await;
        };
        let mut parts = Vec::new();
        for (reader, reads) in queue.divide(source, reads, V::FEWEST_OFFSETS).await {
            parts.push(async move {
                if reader != queue.own {
                    let visitors = reads.iter().map(|read| (read.clone(), visitor(read))).collect();
                    match queue.request(reader, source, visitors).await {
                        Ok(found) => return found,
                        Err(why) => {
                            let (cluster, topic) = (&**name, &**source.topic);
                            tracing::warn!(cluster, topic, %why, "another instance's partitions are read here");
                            queue.count(name, source.topic, |stats| stats.fallbacks += 1);
                        }
                    }
                }
                queue.count(name, source.topic, |stats| stats.offsets += offsets_in(&reads));
                self.scan(cluster, source.topology, &reads, None, visitor).await
            });
        }
        join_all(parts).await.into_iter().flatten().collect()
    }

    pub(crate) fn options(&self, cluster: &Cluster, sessions: Option<Arc<Sessions>>) -> ScanOptions {
        ScanOptions {
            meter: self.meter.clone(),
            sessions,
            patience: cluster.settings().timeout * if self.fails_fast { 0 } else { LEADER_WAIT_IN_TIMEOUTS },
            until: None,
        }
    }
}
