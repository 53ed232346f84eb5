//! Drives a replay from where it stands to its end: at its pace, with its first batch alone, until something stops it.

use std::time::Duration;

use kvouch_core::recovery::replay::{LogEnds, ReplayCheckpoint};
use kvouch_core::recovery::{Hazard, Hold, Records};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::checkpoint_writer::CheckpointWriter;
use super::guard::Guard;
use super::in_doubt::resolve_in_doubt;
use super::live::LiveWatch;
use super::sender::Sender;
use super::setup::{Remainder, ReplaySetup, republished};
use super::source_reader::{Chunk, SourceReader};
use super::targets::Targets;
use crate::recovery::{RecoveryError, Refused, Result};
use crate::scan::Scanner;

const ROUNDS_A_SECOND: u64 = 10;
/// How soon a stop is noticed.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// The limit on rounds in a row that refuse a record and send none.
const MOST_FAULTY_ROUNDS: u64 = 100;

#[derive(Clone)]
pub(super) enum StopReason {
    Asked,
    /// The consumer has failed, or a check has.
    Guard(String),
    /// Records could not be sent.
    Faults(String),
}

enum FirstBatch {
    Lacks(u64),
    Failed(String),
    Passed,
}

/// What the tasks of a replay share.
struct ReplayContext<'a> {
    scanner: &'a Scanner,
    setup: &'a ReplaySetup,
    writer: &'a Mutex<CheckpointWriter>,
    guard: Guard<'a>,
    halt: watch::Sender<Option<StopReason>>,
    /// The first batch, once it has passed.
    passed: watch::Sender<Option<Records>>,
}

/// None once all is sent.
pub(super) async fn send_all(
    setup: &ReplaySetup,
    scanner: &Scanner,
    writer: &Mutex<CheckpointWriter>,
    allow: &[Hazard],
) -> Result<Option<StopReason>> {
    resolve_in_doubt(setup, writer, allow.contains(&Hazard::Resend)).await?;
    let ReplayCheckpoint { log_ends, latest_per_key, progress, .. } = writer.lock().await.checkpoint.clone();
    setup.skip(&progress.superseded, progress.started_at).await?;
    // Whoever allows newer records says that their order does not matter.
    let is_watched = latest_per_key || setup.is_observed() || !allow.contains(&Hazard::NewerRecords);
    let mut live = LiveWatch::new(setup, if is_watched { log_ends } else { LogEnds::default() }).await?;
    let Remainder { sent, wanted, holds, done, .. } = setup.remainder().await?;
    let (total, since) = (setup.cohort.all().count(), writer.lock().await.checkpoint.guarded_since);
    writer.lock().await.checkpoint.progress.republished = sent;
    scanner.expect(wanted.count());
    let (mut reader, mut sender) = (SourceReader::new(setup, wanted)?, Sender::new(Targets::new(setup, holds).await?));
    sender.targets.latest_per_key = latest_per_key;
    let is_resumed = since > writer.lock().await.checkpoint.progress.started_at;
    let (guard, halt, passed) =
        (Guard { setup, since, is_resumed, done }, watch::Sender::new(None), watch::Sender::new(None));
    let context = ReplayContext { scanner, setup, writer, guard, halt, passed };
    let (chunks, arrivals) = mpsc::channel(1);
    let reading = async {
        while let Some(chunk) = reader.next().await.transpose() {
            let has_failed = chunk.is_err();
            if chunks.send(chunk).await.is_err() || has_failed {
                break;
            }
        }
        drop(chunks);
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = context.send((&mut sender, &mut live), arrivals, total) => outcome,
        outcome = context.listen() => outcome,
        outcome = context.keep_watch() => outcome,
        outcome = reading => outcome,
    };
    let outcome = match outcome {
        Ok(reason) => context.look(&mut sender, &mut live).await.map(|()| reason),
        failed => failed,
    };
    if matches!(outcome, Ok(None)) {
        sender.targets.holds.add_all(Hold::Gone, &reader.gone());
    }
    let superseded = sender.targets.holds.records(Hold::Superseded);
    let outcome = setup.skip(&superseded.clone().without(&progress.superseded), progress.started_at).await.and(outcome);
    let progress = &mut writer.lock().await.checkpoint.progress;
    progress.superseded = superseded;
    progress.held = sender.targets.holds.list();
    progress.left = total.saturating_sub(progress.republished + sender.targets.holds.count());
    outcome
}

impl ReplayContext<'_> {
    async fn send(
        &self,
        (sender, live): (&mut Sender, &mut LiveWatch<'_>),
        mut arrivals: mpsc::Receiver<Result<Chunk>>,
        total: u64,
    ) -> Result<Option<StopReason>> {
        let (rate, mut halt) = (self.setup.replay.records_per_second, self.halt.subscribe());
        let (mut due, mut faulty_rounds) = (Instant::now(), 0);
        loop {
            while sender.has_room() && (sender.is_idle() || !arrivals.is_empty()) {
                let Some(chunk) = arrivals.recv().await else { return Ok(None) };
                sender.take(chunk?).await?;
            }
            let waiting = async {
                let first = self.first_batch().await?;
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                Ok::<_, RecoveryError>(first)
            };
            let first = tokio::select! {
                biased;
                _ = halt.wait_for(Option::is_some) => None,
                first = waiting => Some(first?),
            };
            let first = match first {
                None => return Ok(self.halt.borrow().clone()),
                Some(FirstBatch::Failed(why)) => return Ok(Some(StopReason::Guard(why))),
                Some(FirstBatch::Lacks(records)) => Some(records),
                Some(FirstBatch::Passed) => None,
            };
            let quota = rate.map_or(u64::MAX, |rate| rate.div_ceil(ROUNDS_A_SECOND)).min(first.unwrap_or(u64::MAX));
            self.look(sender, live).await?;
            let (began, round) = (Instant::now(), sender.round(quota, self.writer).await?);
            round.sent.iter().for_each(|(topic, partition, count)| live.note_copies(topic, *partition, *count));
            // What comes during a wait has not raced with this round.
            if rate.is_some() || first.is_some() {
                self.look(sender, live).await?;
            }
            let (count, checkpoint) =
                (round.sent.iter().map(|(.., count)| count).sum(), &mut self.writer.lock().await.checkpoint);
            self.scanner.meter.count(count, round.bytes as u64);
            due = began + rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(count as f64 / rate as f64));
            checkpoint.progress.left =
                total.saturating_sub(checkpoint.progress.republished + sender.targets.holds.count());
            faulty_rounds = if count > 0 { 0 } else { faulty_rounds + round.faults.min(1) };
            if checkpoint.has_met_faults {
                continue;
            } else if first.is_some() && round.faults > 0 {
                return Ok(Some(StopReason::Faults("a record of the first batch could not be sent".into())));
            } else if faulty_rounds >= MOST_FAULTY_ROUNDS {
                return Ok(Some(StopReason::Faults(format!(
                    "the target has refused {MOST_FAULTY_ROUNDS} records in a row"
                ))));
            }
        }
    }

    async fn look(&self, sender: &mut Sender, live: &mut LiveWatch<'_>) -> Result<()> {
        let is_compacted = sender.targets.is_any_compacted();
        let (look, writer) = (live.look(&mut sender.targets.newer, is_compacted).await?, &mut self.writer.lock().await);
        if !look.raced.is_empty() {
            writer.checkpoint.progress.raced.add(&look.raced);
            writer.save().await?;
        }
        if look.is_full {
            // Without ends, the next try makes a new preflight.
            writer.checkpoint.log_ends = LogEnds::default();
            return Err(Refused("too many keys have got newer records during the replay: run it again".into()));
        }
        Ok(())
    }

    /// Once the first batch is whole, this waits for its outcome.
    async fn first_batch(&self) -> Result<FirstBatch> {
        if self.passed.borrow().is_some() {
            return Ok(FirstBatch::Passed);
        }
        let (mut first, sent, is_past) = {
            let ReplayCheckpoint { first_batch, progress, is_past_first_batch, .. } =
                &self.writer.lock().await.checkpoint;
            (first_batch.clone(), progress.republished, *is_past_first_batch)
        };
        if let Some(size) = self.setup.replay.first_batch.filter(|_| !is_past) {
            if sent < size {
                return Ok(FirstBatch::Lacks(size - sent));
            }
            self.writer.lock().await.save().await?;
            first = republished(&self.setup.runs, self.setup.started.key).await?;
            if let Some(reason) = self.guard.first_batch(&first).await? {
                return Ok(FirstBatch::Failed(reason));
            }
            let checkpoint = &mut self.writer.lock().await.checkpoint;
            (checkpoint.first_batch, checkpoint.is_past_first_batch) = (first.clone(), true);
        }
        self.passed.send_replace(Some(first));
        Ok(FirstBatch::Passed)
    }

    /// Ends only with an error. A stop is left to the sender, which finishes its round.
    async fn keep_watch(&self) -> Result<Option<StopReason>> {
        let first = self.passed.subscribe().wait_for(Option::is_some).await.ok().and_then(|first| first.clone());
        let reason = self.guard.keep_watch(&first.unwrap_or_default()).await?;
        self.halt.send_replace(Some(StopReason::Guard(reason)));
        std::future::pending().await
    }

    /// Notices that somebody has stopped or closed the run. Ends only with an error.
    async fn listen(&self) -> Result<Option<StopReason>> {
        let mut revision = None;
        loop {
            let newest = self.setup.runs.store.revision(self.setup.started.key).await?;
            if std::mem::replace(&mut revision, newest) != newest {
                let run = self.setup.runs.started(self.setup.id()).await?.run;
                if run.is_stopped || run.closed_at.is_some() {
                    self.halt.send_if_modified(|halt| halt.is_none() && halt.replace(StopReason::Asked).is_none());
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }
}
