//! Tells the others which partitions have been dealt to us, and reads those for them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kvouch_core::log::Read;
use kvouch_core::{Text, checkpoint};
use kvouch_kafka::{Cluster, ScanRange};
use kvouch_store::{StoreError, Token};
use tokio::task::{AbortHandle, JoinSet};

use super::{Answer, Errands, Portable, Post, Purpose, Question, RELEASE, identity, pause};
use crate::runtime::patiently;
use crate::scan::{Scanner, size};
use crate::{audit, diff};

/// That also clears the store of what others have left behind.
const ENLIST_EVERY: Duration = Duration::from_secs(60);

/// The partitions that are ours to read, by cluster and topic.
pub type Hand = BTreeMap<(Text, Text), Vec<i32>>;
type Clusters = BTreeMap<Text, Arc<Cluster>>;

/// What a runner works with at one moment.
pub(crate) struct Dealings {
    pub partitions: Hand,
    pub clusters: Clusters,
}

struct Runner {
    post: Arc<Post>,
    /// What the store has been told, and when.
    enlisted: Option<(Hand, Instant)>,
    tasks: JoinSet<()>,
    running: BTreeMap<Token, AbortHandle>,
    quiet_since: Instant,
}

impl Errands {
    /// Ends only if it is dropped. The others' own looks at the store tell of its failures.
    pub(crate) async fn run(self, dealings: impl Fn() -> Dealings) {
        let Some(post) = self.0 else { return };
        let (enlisted, tasks, running) = Default::default();
        let mut runner = Runner { post, enlisted, tasks, running, quiet_since: Instant::now() };
        loop {
            if runner.look(dealings()).await.is_err_and(|error| error.is_fenced()) {
                runner.enlisted = None;
            }
            tokio::time::sleep(pause(runner.quiet_since)).await;
        }
    }

    /// So that the others need not wait for our silence.
    pub(crate) async fn resign(&self) -> Result<(), StoreError> {
        let Some(post) = &self.0 else { return Ok(()) };
        post.store.resign(post.runner).await
    }
}

impl Runner {
    async fn look(&mut self, Dealings { partitions, clusters }: Dealings) -> Result<(), StoreError> {
        let Post { store, runner, .. } = &*self.post;
        if !self.enlisted.as_ref().is_some_and(|(told, at)| *told == partitions && at.elapsed() < ENLIST_EVERY) {
            let row = |((cluster, topic), own): (&(Text, Text), _)| {
                (cluster.clone(), topic.clone(), checkpoint::to_bytes(own))
            };
            patiently(store.enlist(*runner, partitions.iter().map(row).collect())).await?;
            self.enlisted = Some((partitions, Instant::now()));
        }
        // In this order, one that has been answered is either not listed or still counts as running.
        while self.tasks.try_join_next().is_some() {}
        self.running.retain(|_, task| !task.is_finished());
        let awaited = patiently(store.errands(*runner)).await?;
        self.running.extract_if(.., |errand, _| !awaited.contains(errand)).for_each(|(_, task)| task.abort());
        // None waits for another, which may take hours. Their senders' turns bound how many there are.
        for errand in awaited {
            if let Entry::Vacant(entry) = self.running.entry(errand) {
                entry.insert(self.tasks.spawn(self.post.clone().run(errand, clusters.clone())));
                self.quiet_since = Instant::now();
            }
        }
        Ok(())
    }
}

impl Post {
    /// An answer that is not stored is asked for again.
    async fn run(self: Arc<Self>, errand: Token, clusters: Clusters) {
        let Ok(Some(bytes)) = patiently(self.store.question(errand)).await else { return };
        let answer = match checkpoint::read::<(String, Purpose)>(&bytes) {
            Ok((release, purpose)) if release == RELEASE => match purpose {
                Purpose::Receipts => self.answer::<audit::Collecting>(&bytes, &clusters).await,
                Purpose::Audit => self.answer::<audit::RoundTracing>(&bytes, &clusters).await,
                Purpose::Survey => self.answer::<diff::Surveying>(&bytes, &clusters).await,
            },
            _ => Err(format!("it is kvouch {RELEASE}")),
        };
        // A refusal has the same bytes whatever the visitor.
        let answer = answer.unwrap_or_else(|why| checkpoint::to_bytes(&Answer::<()>::Err(why)));
        patiently(self.store.answer(errand, answer)).await.ok();
    }

    async fn answer<V: Portable>(&self, bytes: &[u8], clusters: &Clusters) -> Result<Vec<u8>, String> {
        let (_, _, mut question): (String, Purpose, Question<V>) =
            checkpoint::read(bytes).map_err(|error| error.to_string())?;
        let (name, topic) = (&question.cluster, &question.topic);
        let cluster = clusters.get(name).ok_or("its config has no such cluster")?;
        cluster.revive().await;
        let topology = cluster.topology(Some(std::slice::from_ref(topic))).await.map_err(|error| error.to_string())?;
        let is_known = |(read, _): &(Read, V)| read.partition < topology.partitions.len();
        if identity(&topology) != question.identity || !question.reads.iter().all(is_known) {
            return Err("it sees another topic under that name".into());
        }
        V::reunite(question.reads.iter_mut().map(|(_, visitor)| visitor));
        let key = |read: &Read| (read.partition, read.offsets.start, read.offsets.end);
        let visitors: BTreeMap<_, &V> = question.reads.iter().map(|(read, visitor)| (key(read), visitor)).collect();
        let reads: Vec<Read> = question.reads.iter().map(|(read, _)| read.clone()).collect();
        let visitor = |read: &Read| visitors[&key(read)].clone();
        let scanned = Scanner::impatient().scan(cluster, &Arc::new(topology), &reads, None, visitor).await;
        let found = |(ScanRange { partition, next, end, read_committed, census, failure }, visitor)| match failure {
            Some(error) => Err(error.to_string()),
            None => Ok((Read { partition, offsets: next..end, undecided: !read_committed }, census, visitor)),
        };
        let pieces = scanned.into_iter().map(found).collect::<Answer<V>>()?;
        self.note(name, topic, |effort| effort.offsets += size(&reads));
        Ok(checkpoint::to_bytes(&Answer::Ok(pieces)))
    }
}
