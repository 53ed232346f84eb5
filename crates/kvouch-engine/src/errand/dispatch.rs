//! Divides a topic's reads among the instances, and gathers what they have found.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use kvouch_core::log::Read;
use kvouch_core::{Text, checkpoint};
use kvouch_kafka::{Cluster, ScanRange, Topology};
use kvouch_store::{Reply, Token};

use super::{Answer, Errands, Portable, Post, Question, RELEASE, identity, pause};
use crate::runtime::patiently;
use crate::scan::{Scanner, size};

/// A topic that is to be read.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    /// The cluster's, in the config.
    pub name: &'a Text,
    pub cluster: &'a Arc<Cluster>,
    pub topic: &'a Text,
    /// It holds that topic alone.
    pub topology: &'a Arc<Topology>,
    /// The cluster and topic whose partitions are dealt, where those are others. Each of ours goes with that of its number.
    pub dealt_as: Option<(&'a Text, &'a Text)>,
}

impl Errands {
    /// As [`Scanner::scan`], but the partitions may come back in any order.
    pub(crate) async fn scan<V: Portable>(
        &self,
        scanner: &Scanner,
        source: Source<'_>,
        reads: &[Read],
        visitor: impl Fn(&Read) -> V,
    ) -> Vec<(ScanRange, V)> {
        let Some(post) = &self.0 else {
            return scanner.scan(source.cluster, source.topology, reads, None, visitor).await;
        };
        let visitor = &visitor;
        let part = |(runner, reads): (Token, Vec<Read>)| async move {
            if runner != post.runner {
                match post.send(runner, source, reads.iter().map(|read| (read.clone(), visitor(read))).collect()).await
                {
                    Ok(found) => return found,
                    Err(why) => {
                        let (cluster, topic) = (&**source.name, &**source.topic);
                        tracing::warn!(cluster, topic, why, "another instance's partitions are read here");
                        post.note(source.name, source.topic, |effort| effort.failed_errands += 1);
                    }
                }
            }
            post.note(source.name, source.topic, |effort| effort.offsets += size(&reads));
            scanner.scan(source.cluster, source.topology, &reads, None, visitor).await
        };
        let parts = post.divide(source, reads, V::WORTH_AN_ERRAND).await;
        join_all(parts.into_iter().map(part)).await.into_iter().flatten().collect()
    }
}

impl Post {
    /// Each partition's reads go to one runner, even while two believe that it is theirs.
    async fn divide(&self, source: Source<'_>, reads: &[Read], fewest_offsets: u64) -> BTreeMap<Token, Vec<Read>> {
        let (cluster, topic) = source.dealt_as.unwrap_or((source.name, source.topic));
        let mut readers = BTreeMap::new();
        if size(reads) >= fewest_offsets {
            let runners = patiently(self.store.runners(cluster, topic)).await.unwrap_or_default();
            for (runner, dealt) in runners.into_iter().filter(|(one, _)| !self.failures.has(*one, Instant::now())) {
                let partitions: Vec<i32> = checkpoint::read(&dealt).unwrap_or_default();
                readers.extend(partitions.into_iter().map(|partition| (partition as usize, runner)));
            }
        }
        let mut parts: BTreeMap<Token, Vec<Read>> = BTreeMap::new();
        for read in reads {
            parts.entry(*readers.get(&read.partition).unwrap_or(&self.runner)).or_default().push(read.clone());
        }
        let slight: Vec<_> = parts.extract_if(.., |_, reads| size(reads) < fewest_offsets).collect();
        parts.entry(self.runner).or_default().extend(slight.into_iter().flat_map(|(_, reads)| reads));
        parts
    }

    async fn send<V: Portable>(
        &self,
        runner: Token,
        source: Source<'_>,
        reads: Vec<(Read, V)>,
    ) -> Result<Vec<(ScanRange, V)>, String> {
        let (cluster, topic) = (source.name.clone(), source.topic.clone());
        let question = Question { cluster, topic, identity: identity(source.topology), reads };
        let sending = self.store.send_errand(runner, checkpoint::to_bytes(&(RELEASE, V::PURPOSE, question)));
        let (errand, sent_at) = (patiently(sending).await.map_err(|error| error.to_string())?, Instant::now());
        let bytes = loop {
            tokio::time::sleep(pause(sent_at)).await;
            match patiently(self.store.reply(errand)).await.map_err(|error| error.to_string())? {
                Reply::Awaited => {}
                Reply::Given(bytes) => break bytes,
                Reply::Never => return Err("it has fallen silent".into()),
            }
        };
        let whole = |(Read { partition, offsets, undecided }, census, visitor)| {
            (ScanRange { census, ..ScanRange::new(partition, offsets.end..offsets.end, !undecided) }, visitor)
        };
        let answer: Answer<V> = checkpoint::read(&bytes).unwrap_or_else(|error| Err(error.to_string()));
        Ok(answer.inspect_err(|_| self.failures.note(runner, Instant::now()))?.into_iter().map(whole).collect())
    }
}
