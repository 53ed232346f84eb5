//! Tells the other instances which partitions are assigned to this one, and scans those for them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kvouch_core::log::Read;
use kvouch_core::{Text, checkpoint};
use kvouch_kafka::ScanRange;
use kvouch_store::{RandomId, StoreError, with_timeout};
use tokio::task::{AbortHandle, JoinSet};

use crate::audit::round::{ReceiptCollector, RoundVisitor};
use crate::diff::ChecksumVisitor;
use crate::runtime::context::Context;
use crate::scan::remote::{LAYOUT, RemoteAnswer, RemoteScan, RemoteVisitor, VisitorKind, ids, offsets_in, poll_pause};
use crate::scan::{ScanQueue, Scanner};

/// Registering also clears the store of what dead instances have left.
const REGISTER_EVERY: Duration = Duration::from_secs(60);

/// Why a scan is not made here. The asker logs it, and scans by itself.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("it is kvouch {LAYOUT}")]
    OtherLayout,
    #[error("its config has no such cluster")]
    UnknownCluster,
    #[error("it sees another topic under that name")]
    OtherTopic,
    #[error(transparent)]
    Unreadable(#[from] checkpoint::CheckpointError),
    #[error(transparent)]
    Kafka(#[from] kvouch_kafka::Error),
}

type Partitions = BTreeMap<(Text, Text), Vec<i32>>;

struct ScanWorker {
    context: Arc<Context>,
    queue: Arc<ScanQueue>,
    /// What the store has been told, and when.
    registered: Option<(Partitions, Instant)>,
    tasks: JoinSet<()>,
    running: BTreeMap<RandomId, AbortHandle>,
    quiet_since: Instant,
}

/// Never ends. The store's failures are logged by the instance's other tasks.
pub(super) async fn run(context: Arc<Context>, queue: Arc<ScanQueue>) -> StoreError {
    let (registered, tasks, running) = Default::default();
    let mut worker = ScanWorker { context, queue, registered, tasks, running, quiet_since: Instant::now() };
    loop {
        if worker.poll().await.is_err_and(|error| error.is_fenced()) {
            worker.registered = None;
        }
        tokio::time::sleep(poll_pause(worker.quiet_since)).await;
    }
}

impl ScanWorker {
    async fn poll(&mut self) -> Result<(), StoreError> {
        let (ScanQueue { store, own, .. }, partitions) = (&*self.queue, self.context.status().partitions());
        if !self.registered.as_ref().is_some_and(|(told, at)| *told == partitions && at.elapsed() < REGISTER_EVERY) {
            let rows = partitions
                .clone()
                .into_iter()
                .map(|((cluster, topic), own)| (cluster, topic, checkpoint::to_bytes(&own)));
            with_timeout(store.register_reader(*own, rows.collect())).await?;
            self.registered = Some((partitions, Instant::now()));
        }
        // In this order, a scan that has been answered is either not listed or still counts as running.
        while self.tasks.try_join_next().is_some() {}
        self.running.retain(|_, task| !task.is_finished());
        let requested = with_timeout(store.requested_scans(*own)).await?;
        self.running.extract_if(.., |scan, _| !requested.contains(scan)).for_each(|(_, task)| task.abort());
        // No scan waits for another, which may take hours. Their askers' turns bound how many there are.
        for scan in requested {
            if let Entry::Vacant(entry) = self.running.entry(scan) {
                entry.insert(self.tasks.spawn(answer(self.context.clone(), self.queue.clone(), scan)));
                self.quiet_since = Instant::now();
            }
        }
        Ok(())
    }
}

/// A scan whose answer is not stored is listed again.
async fn answer(context: Arc<Context>, queue: Arc<ScanQueue>, scan: RandomId) {
    let Ok(Some(bytes)) = with_timeout(queue.store.scan_request(scan)).await else { return };
    let answer = match checkpoint::read::<(String, VisitorKind)>(&bytes) {
        Ok((layout, kind)) if layout == LAYOUT => match kind {
            VisitorKind::Receipts => read::<ReceiptCollector>(&context, &queue, &bytes).await,
            VisitorKind::Audit => read::<RoundVisitor>(&context, &queue, &bytes).await,
            VisitorKind::Checksums => read::<ChecksumVisitor>(&context, &queue, &bytes).await,
        },
        _ => Err(Refusal::OtherLayout),
    };
    // A refusal has the same bytes whatever the visitor.
    let answer = answer.unwrap_or_else(|why| checkpoint::to_bytes(&RemoteAnswer::<()>::Err(why.to_string())));
    with_timeout(queue.store.answer_scan(scan, answer)).await.ok();
}

async fn read<V: RemoteVisitor>(context: &Context, queue: &ScanQueue, request: &[u8]) -> Result<Vec<u8>, Refusal> {
    let (_, _, mut scan): (String, VisitorKind, RemoteScan<V>) = checkpoint::read(request)?;
    let cluster = context.status().connections.get(&scan.cluster).ok_or(Refusal::UnknownCluster)?.cluster.clone();
    cluster.reconnect().await;
    let topology = cluster.topology(Some(std::slice::from_ref(&scan.topic))).await?;
    if ids(&topology) != scan.ids || scan.reads.iter().any(|(read, _)| read.partition >= topology.partitions.len()) {
        return Err(Refusal::OtherTopic);
    }
    V::share_state(scan.reads.iter_mut().map(|(_, visitor)| visitor));
    let key = |read: &Read| (read.partition, read.offsets.start, read.offsets.end);
    let visitors: BTreeMap<_, &V> = scan.reads.iter().map(|(read, visitor)| (key(read), visitor)).collect();
    let reads: Vec<Read> = scan.reads.iter().map(|(read, _)| read.clone()).collect();
    let visitor = |read: &Read| visitors[&key(read)].clone();
    let scanned = Scanner::failing_fast().scan(&cluster, &Arc::new(topology), &reads, None, visitor).await;
    let found = |(ScanRange { partition, next, end, read_committed, scanned, failure, .. }, visitor)| match failure {
        Some(error) => Err(error),
        None => Ok((Read { partition, offsets: next..end, undecided: !read_committed }, scanned, visitor)),
    };
    let pieces = scanned.into_iter().map(found).collect::<Result<_, _>>()?;
    queue.count(&scan.cluster, &scan.topic, |stats| stats.offsets += offsets_in(&reads));
    Ok(checkpoint::to_bytes(&RemoteAnswer::<V>::Ok(pieces)))
}
