//! What Kafka alone says of a replay whose consumer logs no decisions.

use kvouch_core::recovery::replay::headers::{Stamp, failed_at};
use kvouch_core::recovery::replay::{Placement, ReplayCheckpoint, WeakerEvidence};
use kvouch_core::recovery::{Contract, OriginHeaders, Records};
use kvouch_core::{Offset, Text, words};
use kvouch_kafka::records::Record;
use kvouch_kafka::{ScanRange, Visitor};
use kvouch_store::Store;

use super::setup::{ReplaySetup, check_targets};
use crate::recovery::clusters::{Clusters, open_topic, unmetered};
use crate::recovery::matching::copied;
use crate::recovery::runs::Started;
use crate::recovery::{BadInput, CouldNotRun, Result};

/// The limit, for each partition, on dead letters that have lost our headers.
const MOST_LOOKUPS: usize = 100_000;

fn dead_letter_topic(contract: &Contract) -> Option<&str> {
    let replay = contract.replay.as_ref()?;
    replay.dead_letter_topic.as_deref().or(replay.topic().is_none().then_some(&contract.source.topic))
}

#[derive(Default)]
struct DeadLetterVisitor {
    run: String,
    topic: String,
    origin_headers: Option<OriginHeaders>,
    back: Records,
    /// Where each dead letter without our headers has failed.
    others: Vec<(Text, i32, Offset)>,
    /// Dead letters that say nothing of where they are from.
    nameless: u64,
}

impl Visitor for DeadLetterVisitor {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let stamp = Stamp::of(record.headers());
        let place = || {
            failed_at(record.headers(), self.origin_headers.as_ref())
                .and_then(|place| Some((place.topic.into(), place.partition?, place.offset?)))
        };
        match stamp.copied_from(&self.topic) {
            _ if aborted => {}
            Some((partition, offset)) if stamp.run == Some(self.run.as_bytes()) => self.back.insert(partition, offset),
            _ if stamp.run.is_some() => {}
            _ => match place().filter(|_| self.others.len() < MOST_LOOKUPS) {
                Some(place) => self.others.push(place),
                None => self.nameless += 1,
            },
        }
    }
}

/// Where each partition of the dead-letter topic ends. None where there is no such topic, or it can't be read.
pub(super) async fn dead_letter_ends(setup: &ReplaySetup) -> Option<Vec<Offset>> {
    let (_, bounds) = open_topic(&setup.target, dead_letter_topic(&setup.started.run.contract)?).await.ok()?;
    bounds.into_iter().map(|bounds| Some(bounds.ok()?.high_watermark)).collect()
}

pub(super) async fn weaker_evidence(
    store: &Store,
    clusters: &Clusters,
    started: &Started,
    checkpoint: &ReplayCheckpoint,
    group: Option<&str>,
) -> WeakerEvidence {
    let mut unknown = Vec::new();
    let mut known =
        |what: &str, records: Result<Records>| records.map_err(|error| unknown.push(format!("{what}: {error}"))).ok();
    // The commits are read first, since a consumer writes a dead letter before it commits.
    let passed = known("committed past", committed_past(store, clusters, started, checkpoint, group).await);
    let back = known("back in the dead-letter topic", dead_letters(store, clusters, started, checkpoint).await);
    WeakerEvidence {
        republished: checkpoint.progress.republished,
        committed_past: passed.as_ref().map(Records::count),
        back_in_dead_letter_topic: back.as_ref().map(Records::count),
        not_back_in_dead_letter_topic: passed.zip(back).map(|(passed, back)| passed.without(&back).count()),
        unknown,
    }
}

async fn committed_past(
    store: &Store,
    clusters: &Clusters,
    started: &Started,
    checkpoint: &ReplayCheckpoint,
    group: Option<&str>,
) -> Result<Records> {
    let group = group.ok_or_else(|| BadInput("the contract names no group, so give one with --group".into()))?;
    let cluster = clusters.get(&checkpoint.progress.to_cluster)?;
    cluster.reconnect().await;
    check_targets(cluster, checkpoint).await?;
    let (commits, mut passed) = (cluster.group_commits(&group.into()).await?, Records::default());
    let note = |batch: Placement| {
        let commit = commits.get(&(batch.topic.as_str().into(), batch.partition)).and_then(|commit| commit.offset());
        let count = commit.map_or(0, |commit| commit.past(batch.first));
        batch.sources.iter().take(count as usize).for_each(|(partition, offset)| passed.insert(partition, offset));
    };
    store.each_placement(started.key, note).await?;
    Ok(passed)
}

async fn dead_letters(
    store: &Store,
    clusters: &Clusters,
    started: &Started,
    checkpoint: &ReplayCheckpoint,
) -> Result<Records> {
    let contract @ Contract { id, source, .. } = &started.run.contract;
    let name =
        dead_letter_topic(contract).ok_or_else(|| BadInput("the contract has no `replay.dead_letter_topic`".into()))?;
    let cluster = clusters.get(&checkpoint.progress.to_cluster)?;
    let ((topology, bounds), mut ranges) = (open_topic(cluster, name).await?, Vec::new());
    for (index, bounds) in bounds.into_iter().enumerate() {
        let (bounds, from) =
            (bounds?, checkpoint.dead_letter_ends.iter().flatten().nth(index).copied().unwrap_or(Offset::ZERO));
        if from < bounds.start || from > bounds.high_watermark {
            return Err(CouldNotRun(format!("{name}/{index} no longer has all that came after the replay began")));
        }
        let origin_headers = contract.replay.as_ref().and_then(|replay| replay.origin_headers.clone());
        let visitor = DeadLetterVisitor {
            run: id.clone(),
            topic: source.topic.clone(),
            origin_headers,
            ..DeadLetterVisitor::default()
        };
        ranges.push((ScanRange::new(index, from..bounds.last_stable, true), visitor));
    }
    let (mut back, mut nameless) = (Records::default(), 0);
    for (range, visitor) in cluster.scan(&topology, ranges, &unmetered(cluster)).await {
        range.failure.map_or(Ok(()), Err)?;
        let places = visitor.others.iter().map(|(topic, partition, offset)| Some((&**topic, *partition, *offset)));
        let records = copied(store, started.key, &Vec::from_iter(places)).await?;
        records.into_iter().flatten().for_each(|(partition, offset)| back.insert(partition, offset));
        back.add(&visitor.back);
        nameless += visitor.nameless;
    }
    let untold = || format!("{name} has {} whose origin can't be told", words::counted(nameless, "new record"));
    if nameless == 0 { Ok(back) } else { Err(CouldNotRun(untold())) }
}
