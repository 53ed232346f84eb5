//! Sends scans through the store to the instances to which Kafka has assigned their partitions.
//!
//! A scan changes nothing, so it needs no fence, and whoever asked for one that fails can make it itself. The results
//! are therefore those of a single instance.

use std::collections::BTreeMap;
use std::time::Instant;

use kvouch_core::log::Read;
use kvouch_core::{Text, checkpoint};
use kvouch_kafka::ScanRange;
use kvouch_store::{RandomId, Reply, Store, StoreError, with_timeout};
use parking_lot::Mutex;

use super::failures::Failures;
use super::remote::{LAYOUT, RemoteAnswer, RemoteScan, RemoteVisitor, Source, ids, offsets_in, poll_pause};

/// What this instance has done for one topic since it started.
#[derive(Debug, Clone, Copy, Default)]
pub struct ScanStats {
    /// The offsets that it has read, for itself or for others, in scans that can be remote.
    pub offsets: u64,
    /// The scans that it asked of another instance, and then had to make itself.
    pub fallbacks: u64,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RemoteScanError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("it has fallen silent")]
    Silent,
    #[error("{0}")]
    Refused(String),
}

pub struct ScanQueue {
    pub(crate) store: Store,
    /// This instance, as a reader.
    pub(crate) own: RandomId,
    failures: Failures,
    stats: Mutex<BTreeMap<(Text, Text), ScanStats>>,
}

impl ScanQueue {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, own: RandomId::random(), failures: Failures::default(), stats: Mutex::default() }
    }

    /// By cluster and topic.
    pub(crate) fn stats(&self) -> BTreeMap<(Text, Text), ScanStats> {
        self.stats.lock().clone()
    }

    pub(crate) fn count(&self, cluster: &Text, topic: &Text, add: impl FnOnce(&mut ScanStats)) {
        add(self.stats.lock().entry((cluster.clone(), topic.clone())).or_default());
    }

    /// Each partition's reads go to one reader, even while two believe that it is theirs.
    pub(super) async fn divide(
        &self,
        source: Source<'_>,
        reads: &[Read],
        fewest: u64,
    ) -> BTreeMap<RandomId, Vec<Read>> {
        let (cluster, topic) = source.assigned_as.unwrap_or((&source.connection.name, source.topic));
        let mut readers = BTreeMap::new();
        if offsets_in(reads) >= fewest {
            let live = with_timeout(self.store.readers(cluster, topic)).await.unwrap_or_default();
            for (reader, assigned) in live.into_iter().filter(|(one, _)| !self.failures.has(*one, Instant::now())) {
                let partitions: Vec<i32> = checkpoint::read(&assigned).unwrap_or_default();
                readers.extend(partitions.into_iter().map(|partition| (partition as usize, reader)));
            }
        }
        let mut parts: BTreeMap<RandomId, Vec<Read>> = BTreeMap::new();
        for read in reads {
            parts.entry(*readers.get(&read.partition).unwrap_or(&self.own)).or_default().push(read.clone());
        }
        let small: Vec<_> = parts.extract_if(.., |_, reads| offsets_in(reads) < fewest).collect();
        parts.entry(self.own).or_default().extend(small.into_iter().flat_map(|(_, reads)| reads));
        parts
    }

    pub(super) async fn request<V: RemoteVisitor>(
        &self,
        reader: RandomId,
        source: Source<'_>,
        reads: Vec<(Read, V)>,
    ) -> Result<Vec<(ScanRange, V)>, RemoteScanError> {
        let (cluster, topic) = (source.connection.name.clone(), source.topic.clone());
        let request =
            checkpoint::to_bytes(&(LAYOUT, V::KIND, RemoteScan { cluster, topic, ids: ids(source.topology), reads }));
        let (scan, sent_at) = (with_timeout(self.store.request_scan(reader, request)).await?, Instant::now());
        let bytes = loop {
            tokio::time::sleep(poll_pause(sent_at)).await;
            match with_timeout(self.store.scan_reply(scan)).await? {
                Reply::Awaited => {}
                Reply::Given(bytes) => break bytes,
                Reply::Never => return Err(RemoteScanError::Silent),
            }
        };
        let whole = |(Read { partition, offsets, undecided }, scanned, visitor)| {
            (ScanRange { scanned, ..ScanRange::new(partition, offsets.end..offsets.end, !undecided) }, visitor)
        };
        let answer: RemoteAnswer<V> = checkpoint::read(&bytes).unwrap_or_else(|error| Err(error.to_string()));
        let pieces = answer.inspect_err(|_| self.failures.note(reader, Instant::now()));
        Ok(pieces.map_err(RemoteScanError::Refused)?.into_iter().map(whole).collect())
    }
}
