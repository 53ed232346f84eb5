//! Finds out what became of the batches that were under way when a replay was cut off.
//!
//! A broker that remembers the producer takes a batch once, however often it is sent. One that has forgotten it takes the batch
//! again, and says nothing. So the target's tail is read first. What is not there is sent again under the same id and sequence,
//! since the first request may still be on its way, or in the log above the high watermark.

use std::sync::Arc;

use foldhash::HashMap;
use kvouch_core::Offset;
use kvouch_core::recovery::Records;
use kvouch_core::recovery::replay::headers::Stamp;
use kvouch_core::recovery::replay::{Holds, Ledger, Pending};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Appended, ProducerId, ScanRange, Visitor};
use tokio::sync::Mutex;

use super::feed::{Feed, Item};
use super::journal::Journal;
use super::targets::Targets;
use super::{Course, unmetered};
use crate::recovery::{Refused, Result};

/// A batch is in the log whole or not at all, so any of its records says where it begins.
struct Searching {
    run: String,
    topic: String,
    positions: HashMap<(i32, Offset), u64>,
    first: Option<Offset>,
}

impl Visitor for Searching {
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        let stamp = Some(Stamp::of(record.headers())).filter(|stamp| stamp.run == Some(self.run.as_bytes()));
        let position = stamp.and_then(|stamp| self.positions.get(&stamp.copied_from(&self.topic)?));
        self.first = self.first.or_else(|| record.offset.get().checked_sub(*position?).map(Offset::new));
    }

    fn has_enough(&self) -> bool {
        self.first.is_some()
    }
}

enum Tail {
    Has(Offset),
    Lacks,
    /// Why it can't tell.
    Silent(String),
}

/// With `may_repeat`, a batch of which nothing can be found out is sent again.
pub(super) async fn settle(course: &Course, journal: &Mutex<Journal>, may_repeat: bool) -> Result<()> {
    let Ledger { producer: (id, epoch), pending, .. } = journal.lock().await.ledger.clone();
    if pending.is_empty() {
        return Ok(());
    }
    let mut targets = Targets::new(course, Holds::default()).await?;
    targets.learn(pending.iter().map(|batch| batch.topic.as_str().into())).await?;
    // These stay pending to the end, or after a second kill the batches behind them would look like the first of their lanes.
    let mut left_out: Vec<Pending> = Vec::new();
    for batch in pending {
        let producer = left_out.iter().all(|one| !one.shares_lane(&batch)).then_some(ProducerId { id, epoch });
        let Some(first) = find_or_send(course, &mut targets, (producer, &batch), may_repeat).await? else {
            left_out.push(batch);
            continue;
        };
        let mut journal = journal.lock().await;
        journal.ledger.pending.remove(left_out.len());
        journal.place(batch.at(first));
    }
    journal.lock().await.ledger.pending.clear();
    journal.lock().await.save().await
}

/// None if the batch is not in the target, and never will be. Without a producer it is only looked for, since it must not
/// overtake one that was left out.
async fn find_or_send(
    course: &Course,
    targets: &mut Targets,
    (producer, batch): (Option<ProducerId>, &Pending),
    may_repeat: bool,
) -> Result<Option<Offset>> {
    let is_same = |lane: &usize| targets.topology.topic_of(*lane).id.as_deref() == batch.topic_id.as_deref();
    let doubt = |why: &str| match may_repeat {
        true => Ok(()),
        false => Err(Refused(format!(
            "{} were on their way to {}/{} when the replay was cut off, and may have arrived: {why}. \
             `--allow resend` sends them again",
            kvouch_core::words::counted(batch.sources.count(), "record"),
            batch.topic,
            batch.partition
        ))),
    };
    let Some(lane) = targets.lane_of(&batch.topic, batch.partition).filter(is_same) else {
        return doubt("that topic has been deleted since").map(|()| None);
    };
    let silence = match search(course, targets, lane, batch).await? {
        Tail::Has(first) => return Ok(Some(first)),
        Tail::Lacks => None,
        Tail::Silent(why) => Some(why),
    };
    let Some(producer) = producer else { return silence.map_or(Ok(()), |why| doubt(&why)).map(|()| None) };
    if let Some(why) = &silence
        && !matches!(targets.cluster.last_sequence(&targets.topology, lane, producer).await, Ok(Some(_)))
    {
        doubt(&format!("{why}, and the broker does not say that it remembers the producer"))?;
    }
    let Some(items) = read_again(course, batch).await? else {
        return silence
            .map_or(Ok(()), |why| doubt(&format!("{why}, and some are gone from the source")))
            .map(|()| None);
    };
    let bytes = targets.batch(lane, items.iter(), (producer, batch.sequence));
    let answer = targets.cluster.clone().produce(&mut targets.topology, &[(lane, bytes)]).await.pop();
    match answer.transpose()? {
        Some(Appended::At(first)) => Ok(Some(first)),
        _ => silence.map_or(Ok(()), |why| doubt(&format!("{why}, and the broker refuses them now"))).map(|()| None),
    }
}

async fn search(course: &Course, targets: &Targets, lane: usize, batch: &Pending) -> Result<Tail> {
    let (cluster, topology) = (&targets.cluster, Arc::new(targets.topology.clone()));
    let bounds = targets.bounds(lane).await?;
    let searching = Searching {
        run: course.id().into(),
        topic: course.topic().into(),
        positions: batch.sources.iter().zip(0..).collect(),
        first: None,
    };
    let range = ScanRange::new(lane, batch.target_end.max(bounds.start)..bounds.high_watermark, false);
    let scanned = cluster.scan(&topology, vec![(range, searching)], &unmetered(cluster)).await.pop();
    Ok(match scanned.map(|(range, searching)| (searching.first, range.failure, range.census.holes)) {
        Some((Some(first), ..)) => Tail::Has(first),
        Some((_, Some(error), _)) => Tail::Silent(format!("the target can't be read ({error})")),
        Some((.., 0)) if bounds.start <= batch.target_end && batch.target_end <= bounds.high_watermark => Tail::Lacks,
        _ => Tail::Silent("records have been removed from the target since".into()),
    })
}

/// In the batch's order. None unless all are still there.
async fn read_again(course: &Course, batch: &Pending) -> Result<Option<Vec<Item>>> {
    let (mut wanted, mut items) = (Records::default(), HashMap::default());
    batch.sources.add_to(&mut wanted);
    let mut feed = Feed::new(course, wanted)?;
    while let Some(chunk) = feed.next().await? {
        items.extend(chunk.into_iter().flatten().map(|item| (item.record, item)));
    }
    Ok(batch.sources.iter().map(|record| items.remove(&record)).collect())
}
