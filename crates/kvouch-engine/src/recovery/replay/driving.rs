//! Drives a replay from where it stands to its end: at its pace, with its first batch alone, until something stops it.

use std::time::Duration;

use kvouch_core::recovery::replay::{Hazard, Hold, Ledger, Preflight, ReplayState};
use kvouch_core::recovery::{Act, Records, Run, Status};
use kvouch_core::{Offset, Text};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::feed::{Chunk, Feed};
use super::guard::Guard;
use super::journal::{Journal, keep_current};
use super::sender::Sender;
use super::settling::settle;
use super::targets::Targets;
use super::{Course, Remainder, ReplayOrder, ledger};
use crate::recovery::actions::{refuse_closed, text};
use crate::recovery::{Action, Desk, Order, Refused, Result, json, now};

const ROUNDS_A_SECOND: u64 = 10;
/// How soon a stop is noticed.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// With no record sent between them.
const MOST_FAULTY_ROUNDS: u64 = 100;

/// A replay that is ours to drive.
pub struct Taken {
    course: Course,
    journal: Journal,
    allow: Vec<Hazard>,
}

#[derive(Clone)]
enum Halt {
    Asked,
    /// For what the consumer did.
    Own(String),
    /// For records that could not be sent.
    Faults(String),
}

/// What the tasks of a replay share.
struct Crew<'a> {
    desk: &'a Desk,
    course: &'a Course,
    journal: &'a Mutex<Journal>,
    guard: Guard<'a>,
    halt: watch::Sender<Option<Halt>>,
    /// The first batch, once it has passed.
    passed: watch::Sender<Option<Records>>,
}

impl Desk {
    /// Goes ahead with what a preflight has shown. Whoever has driven the replay so far can no longer do so.
    pub async fn take_up(&self, preflight: &Preflight, order: &ReplayOrder) -> Result<Taken> {
        if !preflight.ready {
            return Err(Refused(format!("nothing was replayed: `{}` goes ahead even so", preflight.flag())));
        }
        let (course, by) = (self.course(&preflight.run_id).await?, text("who does it", &order.by)?);
        let allowed: Vec<&str> = order.allow.iter().map(|hazard| hazard.name()).collect();
        let note = (!allowed.is_empty()).then(|| format!("allowed {}", allowed.join(", ")));
        let sign = |run: &mut Run| {
            refuse_closed(run)?;
            refuse_stopped(run)?;
            let act = Act { at: now(), by: by.clone(), action: "replayed".into(), note: note.clone() };
            if run.acts.last().is_none_or(|last| Act { at: act.at, ..last.clone() } != act) {
                run.acts.push(act);
            }
            Ok(None)
        };
        self.change(course.id(), sign).await?;
        let first = Ledger {
            dead_letter_ends: dead_letter_ends(&course).await,
            ..Ledger::new(course.to_cluster.clone(), now())
        };
        let (driver, stored) = self.store.take_up_replay(course.started.key, json(&first)).await?;
        let mut journal = Journal::new(self.store.clone(), driver, ledger(&stored)?);
        journal.ledger.carry_on(now());
        journal.save().await?;
        Ok(Taken { course, journal, allow: order.allow.clone() })
    }

    /// The status says how it has ended.
    pub async fn drive(&self, Taken { course, journal, allow }: Taken) -> Result<Status> {
        let journal = Mutex::new(journal);
        let outcome = tokio::select! {
            outcome = self.send_all(&course, &journal, &allow) => outcome,
            error = keep_current(&journal) => Err(error),
        };
        let mut journal = journal.into_inner();
        let Ledger { progress, is_halted, has_met_faults, .. } = &mut journal.ledger;
        *has_met_faults |= matches!(outcome, Ok(Some(Halt::Faults(_))));
        *is_halted = matches!(outcome, Ok(Some(Halt::Own(_))));
        (progress.state, progress.reason) = match &outcome {
            Ok(None) => (ReplayState::Finished, None),
            Ok(Some(Halt::Asked)) => (ReplayState::Stopped, Some("somebody has stopped the run".into())),
            Ok(Some(Halt::Own(why) | Halt::Faults(why))) => (ReplayState::Stopped, Some(why.clone())),
            Err(error) => (ReplayState::Interrupted, Some(error.to_string())),
        };
        // The run is stopped first, so that a kill just now can't let the replay carry on unasked.
        if let Ok(Some(Halt::Own(why) | Halt::Faults(why))) = &outcome {
            let note = Some(why[..why.floor_char_boundary(1000)].into());
            self.act(course.id(), Order { by: "kvouch".into(), note, action: Action::Stop }).await?;
        }
        let saved = journal.save().await;
        outcome.and(saved)?;
        self.status(course.id(), None).await
    }

    async fn send_all(&self, course: &Course, journal: &Mutex<Journal>, allow: &[Hazard]) -> Result<Option<Halt>> {
        settle(course, journal, allow.contains(&Hazard::Resend)).await?;
        let Remainder { sent, wanted, holds, done } = self.remainder(course).await?;
        let (total, since) = (course.cohort.all().count(), journal.lock().await.ledger.guarded_since);
        journal.lock().await.ledger.progress.republished = sent;
        self.scanner.expect(wanted.count());
        let (mut feed, mut sender) = (Feed::new(course, wanted)?, Sender::new(Targets::new(course, holds).await?));
        let is_resumed = since > journal.lock().await.ledger.progress.started_at;
        let guard = Guard { desk: self, course, since, is_resumed, done };
        let crew = Crew {
            desk: self,
            course,
            journal,
            guard,
            halt: watch::Sender::new(None),
            passed: watch::Sender::new(None),
        };
        let (chunks, arrivals) = mpsc::channel(1);
        let reading = async {
            while let Some(chunk) = feed.next().await.transpose() {
                let has_failed = chunk.is_err();
                if chunks.send(chunk).await.is_err() || has_failed {
                    break;
                }
            }
            drop(chunks);
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = crew.send(&mut sender, arrivals, total) => outcome,
            outcome = crew.listen() => outcome,
            outcome = crew.keep_watch() => outcome,
            outcome = reading => outcome,
        };
        if matches!(outcome, Ok(None)) {
            sender.targets.holds.add_all(Hold::Gone, &feed.gone());
        }
        let progress = &mut journal.lock().await.ledger.progress;
        progress.held = sender.targets.holds.list();
        progress.left = total.saturating_sub(progress.republished + sender.targets.holds.count());
        outcome
    }
}

impl Crew<'_> {
    async fn send(
        &self,
        sender: &mut Sender,
        mut arrivals: mpsc::Receiver<Result<Chunk>>,
        total: u64,
    ) -> Result<Option<Halt>> {
        let (rate, mut halt) = (self.course.replay.records_per_second, self.halt.subscribe());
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
                Ok::<_, crate::recovery::RecoveryError>(first)
            };
            let first = tokio::select! {
                biased;
                _ = halt.wait_for(Option::is_some) => None,
                first = waiting => Some(first?),
            };
            let first = match first {
                None => return Ok(self.halt.borrow().clone()),
                Some(Err(why)) => return Ok(Some(Halt::Own(why))),
                Some(Ok(left)) => left,
            };
            let quota = rate.map_or(u64::MAX, |rate| rate.div_ceil(ROUNDS_A_SECOND)).min(first.unwrap_or(u64::MAX));
            let (began, round) = (Instant::now(), sender.round(quota, self.journal).await?);
            let (count, ledger) =
                (round.sent.iter().map(|batch| batch.count()).sum(), &mut self.journal.lock().await.ledger);
            self.desk.scanner.meter.count(count, round.bytes as u64);
            due = began + rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(count as f64 / rate as f64));
            ledger.progress.left = total.saturating_sub(ledger.progress.republished + sender.targets.holds.count());
            faulty_rounds = if count > 0 { 0 } else { faulty_rounds + round.faults.min(1) };
            if ledger.has_met_faults {
                continue;
            } else if first.is_some() && round.faults > 0 {
                return Ok(Some(Halt::Faults("a record of the first batch could not be sent".into())));
            } else if faulty_rounds >= MOST_FAULTY_ROUNDS {
                return Ok(Some(Halt::Faults(format!("the target has refused {MOST_FAULTY_ROUNDS} records in a row"))));
            }
        }
    }

    /// How many records the first batch still lacks, if it is under way. Once it is whole, this waits for its outcome; the
    /// error is then a reason to stop.
    async fn first_batch(&self) -> Result<std::result::Result<Option<u64>, String>> {
        if self.passed.borrow().is_some() {
            return Ok(Ok(None));
        }
        let (mut first, republished, is_past) = {
            let Ledger { first_batch, progress, is_past_first_batch, .. } = &self.journal.lock().await.ledger;
            (first_batch.clone(), progress.republished, *is_past_first_batch)
        };
        if let Some(size) = self.course.replay.first_batch.filter(|_| !is_past) {
            if republished < size {
                return Ok(Ok(Some(size - republished)));
            }
            self.journal.lock().await.save().await?;
            first = self.desk.republished(self.course.started.key).await?;
            if let Some(reason) = self.guard.first_batch(&first).await? {
                return Ok(Err(reason));
            }
            let ledger = &mut self.journal.lock().await.ledger;
            (ledger.first_batch, ledger.is_past_first_batch) = (first.clone(), true);
        }
        self.passed.send_replace(Some(first));
        Ok(Ok(None))
    }

    /// Ends only with an error, as does the next. A halt is left to the sender, which finishes its round.
    async fn keep_watch(&self) -> Result<Option<Halt>> {
        let first = self.passed.subscribe().wait_for(Option::is_some).await.ok().and_then(|first| first.clone());
        let reason = self.guard.keep_watch(&first.unwrap_or_default()).await?;
        self.halt.send_replace(Some(Halt::Own(reason)));
        std::future::pending().await
    }

    async fn listen(&self) -> Result<Option<Halt>> {
        let mut revision = None;
        loop {
            let newest = self.desk.store.revision(self.course.started.key).await?;
            if std::mem::replace(&mut revision, newest) != newest {
                let run = self.desk.started(self.course.id()).await?.run;
                if run.is_stopped || run.closed_at.is_some() {
                    self.halt.send_if_modified(|halt| halt.is_none() && halt.replace(Halt::Asked).is_none());
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

/// None where there is no such topic, or it can't be read.
async fn dead_letter_ends(course: &Course) -> Option<Vec<Offset>> {
    let name = Text::from(super::weaker::dead_letter_topic(&course.started.run.contract)?);
    let topology = course.target.topology(Some(std::slice::from_ref(&name))).await.ok()?;
    let bounds = course.target.log_bounds(&topology, topology.whole_topic(&name).ok()?).await;
    bounds.into_iter().map(|bounds| Some(bounds.ok()?.high_watermark)).collect()
}

pub(super) fn refuse_stopped(run: &Run) -> Result<()> {
    let why = run.acts.iter().rfind(|act| act.action == "stopped").and_then(|act| act.note.as_ref());
    let (id, why) = (&run.contract.id, why.map(|why| format!(" ({why})")).unwrap_or_default());
    match run.is_stopped {
        true => Err(Refused(format!("run {id} is stopped{why}: `kvouch recovery resume {id} --execute` goes on"))),
        false => Ok(()),
    }
}
