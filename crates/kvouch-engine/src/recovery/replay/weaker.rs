//! What Kafka alone says of a replay whose consumer logs no decisions.

use std::sync::Arc;

use kvouch_core::recovery::replay::headers::{Stamp, failed_at};
use kvouch_core::recovery::replay::{Ledger, WeakerEvidence};
use kvouch_core::recovery::{Contract, Records, Status};
use kvouch_core::{Offset, Text, words};
use kvouch_kafka::records::Record;
use kvouch_kafka::{ScanRange, Visitor};

use super::unmetered;
use crate::recovery::{BadInput, CouldNotRun, Desk, Result, Started};

/// Of dead letters that have lost our headers, in one partition.
const MOST_LOOKUPS: usize = 100_000;

pub(super) fn dead_letter_topic(contract: &Contract) -> Option<&str> {
    let replay = contract.replay.as_ref()?;
    replay.dead_letter_topic.as_deref().or(replay.topic().is_none().then_some(&contract.source.topic))
}

struct Returning {
    run: String,
    topic: String,
    back: Records,
    /// Where those have failed that lack our headers.
    others: Vec<(Text, i32, Offset)>,
    /// Those that say nothing of where they are from.
    nameless: u64,
}

impl Visitor for Returning {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let stamp = Stamp::of(record.headers());
        let place =
            || failed_at(record.headers()).and_then(|place| Some((place.topic.into(), place.partition, place.offset?)));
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

impl Desk {
    /// A status, with the weaker evidence where there is no other.
    pub async fn inquire(&self, id: &str, group: Option<String>) -> Result<Status> {
        let (mut status, started) = (self.status(id, group).await?, self.started(id).await?);
        let is_silent = status.figures.unaccounted == status.figures.expected && status.figures.retrying == 0;
        let Some(ledger) = self.ledger(started.key).await?.filter(|_| is_silent && started.run.closed_at.is_none())
        else {
            return Ok(status);
        };
        let mut weaker = WeakerEvidence { republished: ledger.progress.republished, ..WeakerEvidence::default() };
        let mut known = |what: &str, records: Result<Records>| {
            records.map_err(|error| weaker.unknown.push(format!("{what}: {error}"))).ok()
        };
        // In this order: a consumer writes a dead letter before it commits.
        let passed = known("committed past", self.committed_past(&started, &ledger, status.group_id.as_deref()).await);
        let back = known("back in the dead-letter topic", self.come_back(&started, &ledger).await);
        weaker.not_back_in_dead_letter_topic =
            passed.clone().zip(back.as_ref()).map(|(passed, back)| passed.without(back).count());
        [weaker.committed_past, weaker.back_in_dead_letter_topic] =
            [passed, back].map(|records| Some(records?.count()));
        status.weaker_evidence = Some(weaker);
        Ok(status)
    }

    async fn committed_past(&self, started: &Started, ledger: &Ledger, group: Option<&str>) -> Result<Records> {
        let group = group.ok_or_else(|| BadInput("the contract names no group, so give one with --group".into()))?;
        let cluster = self.cluster(&ledger.progress.to_cluster)?;
        cluster.revive().await;
        self.check_targets(ledger).await?;
        let (commits, mut passed) = (cluster.group_commits(&group.into()).await?, Records::default());
        let note = |batch: kvouch_core::recovery::replay::Placement| {
            let commit =
                commits.get(&(batch.topic.as_str().into(), batch.partition)).and_then(|commit| commit.offset());
            let count = commit.map_or(0, |commit| commit.past(batch.first));
            batch.sources.iter().take(count as usize).for_each(|(partition, offset)| passed.insert(partition, offset));
        };
        self.store.each_placement(started.key, note).await?;
        Ok(passed)
    }

    async fn come_back(&self, Started { key, run, .. }: &Started, ledger: &Ledger) -> Result<Records> {
        let name = dead_letter_topic(&run.contract)
            .ok_or_else(|| BadInput("the contract has no `replay.dead_letter_topic`".into()))?;
        let cluster = self.cluster(&ledger.progress.to_cluster)?;
        let topology = Arc::new(cluster.topology(Some(&[name.into()])).await?);
        let mut ranges = Vec::new();
        for (index, bounds) in cluster.log_bounds(&topology, topology.whole_topic(name)?).await.into_iter().enumerate()
        {
            let (bounds, from) =
                (bounds?, ledger.dead_letter_ends.iter().flatten().nth(index).copied().unwrap_or(Offset::ZERO));
            if from < bounds.start || from > bounds.high_watermark {
                return Err(CouldNotRun(format!("{name}/{index} no longer has all that came after the replay began")));
            }
            let (back, others, nameless) = Default::default();
            let returning = Returning {
                run: run.contract.id.clone(),
                topic: run.contract.source.topic.clone(),
                back,
                others,
                nameless,
            };
            ranges.push((ScanRange::new(index, from..bounds.last_stable, true), returning));
        }
        let (mut back, mut nameless) = (Records::default(), 0);
        for (range, returning) in cluster.scan(&topology, ranges, &unmetered(cluster)).await {
            range.failure.map_or(Ok(()), Err)?;
            let places: Vec<_> = returning
                .others
                .iter()
                .map(|(topic, partition, offset)| Some((&**topic, *partition, *offset)))
                .collect();
            self.copied(*key, &places)
                .await?
                .into_iter()
                .flatten()
                .for_each(|(partition, offset)| back.insert(partition, offset));
            back.add(&returning.back);
            nameless += returning.nameless;
        }
        match nameless {
            0 => Ok(back),
            _ => Err(CouldNotRun(format!(
                "{name} has {} whose origin can't be told",
                words::counted(nameless, "new record")
            ))),
        }
    }
}
