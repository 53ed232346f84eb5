//! Reads what the rules ask for, and keeps count of how far that has got.

mod replayed;
mod spill_file;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kvouch_core::log::Read;
use kvouch_kafka::{Cluster, Meter, ScanOptions, ScanRange, Sessions, Topology, Visitor, pieces};

pub(crate) use self::replayed::replay_of;
pub use self::spill_file::SpillFile;

/// In time-outs: an election takes about one.
const PATIENCE: u32 = 3;

#[derive(Debug, Default)]
pub struct Scanner {
    pub meter: Arc<Meter>,
    /// The offsets that the meter will have counted once all that has been asked for so far is read.
    planned: AtomicU64,
    is_impatient: bool,
}

pub(crate) fn size(reads: &[Read]) -> u64 {
    reads.iter().map(|read| read.offsets.end.past(read.offsets.start)).sum()
}

impl Scanner {
    pub fn new(bytes_a_second: Option<u64>) -> Self {
        Self { meter: Arc::new(Meter::limited_to(bytes_a_second)), ..Self::default() }
    }

    /// Its scans wait for no leader, since somebody else tries again.
    pub(crate) fn impatient() -> Self {
        Self { is_impatient: true, ..Self::default() }
    }

    pub fn planned(&self) -> u64 {
        self.planned.load(Relaxed)
    }

    /// Says how many more offsets the meter will count.
    pub fn expect(&self, offsets: u64) {
        self.planned.store(self.meter.offsets() + offsets, Relaxed);
    }

    pub(crate) fn plan<const N: usize>(&self, reads: [&Vec<Read>; N]) {
        self.expect(reads.map(|reads| size(reads)).iter().sum());
    }

    /// `topology` holds one topic. The pieces of a partition come back in the order of their offsets.
    pub(crate) async fn scan<V: Visitor>(
        &self,
        cluster: &Arc<Cluster>,
        topology: &Arc<Topology>,
        reads: &[Read],
        sessions: Option<Arc<Sessions>>,
        visitor: impl Fn(&Read) -> V,
    ) -> Vec<(ScanRange, V)> {
        let (total, mut ranges) = (size(reads), Vec::new());
        for read in reads {
            let piece = |offsets| (ScanRange::new(read.partition, offsets, !read.undecided), visitor(read));
            ranges.extend(pieces(read.offsets.clone(), total).map(piece));
        }
        cluster.scan(topology, ranges, &self.options(cluster, sessions)).await
    }

    pub(crate) fn options(&self, cluster: &Cluster, sessions: Option<Arc<Sessions>>) -> ScanOptions {
        ScanOptions {
            meter: self.meter.clone(),
            sessions,
            patience: cluster.settings().timeout * if self.is_impatient { 0 } else { PATIENCE },
            until: None,
        }
    }
}
