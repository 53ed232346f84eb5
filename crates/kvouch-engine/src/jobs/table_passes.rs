//! Runs one check's look-ups and full passes, each on a task of its own, so that a long pass delays no look-up.

use std::sync::Arc;
use std::time::Duration;

use kvouch_core::coverage::What;
use kvouch_core::reconcile::{FullPass, TableState, WrongRow, WrongRows};
use kvouch_core::{Offset, Timestamp};
use kvouch_kafka::Cluster;
use kvouch_sources::{Registry, off_thread};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use xxhash_rust::xxh3::xxh3_64;

use crate::Clock;
use crate::reconcile::topic::{Finding, Recent, Reconciled, Remedy, Surroundings, TopicCheck};
use crate::reconcile::{Comparison, KeyHasher};
use crate::scan::Scanner;

/// Each takes up to 256 MiB.
static FULL_PASS_TURNS: Semaphore = Semaphore::const_new(2);
/// A full pass that comes before its time waits so many times as long as the last one read, to spare the database.
const PAUSE_IN_READINGS: f64 = 10.0;
/// Where the check has no schedule, full passes take a hundredth of the time, within these bounds. A consumer can damage
/// rows that no new record names, so a small table should not wait an hour.
const USUAL_PAUSE_IN_READINGS: f64 = 100.0;
const SHORTEST_USUAL_PAUSE_IN_POLLS: u32 = 4;
const LONGEST_USUAL_PAUSE: Duration = Duration::from_secs(3600);
/// A database that never answers must not pass for one whose rows are right.
const LOOK_UP_IN_POLLS: u32 = 20;
const SHORTEST_LOOK_UP_TIME: Duration = Duration::from_secs(60);
const SHORTEST_FULL_PASS_TIME: Duration = Duration::from_secs(6 * 3600);

#[derive(Debug, Clone)]
pub struct WatchedCheck {
    pub name: String,
    pub check: TopicCheck,
    pub comparison: Comparison,
    pub full_pass_every: Option<Duration>,
    pub registry: Option<Registry>,
}

impl WatchedCheck {
    /// A hash of all that can change what it finds.
    fn definition(&self) -> u64 {
        let (check, Comparison { key, tolerance, exceptions, .. }) = (&self.check, &self.comparison);
        let tolerance = Vec::from_iter(tolerance.iter().map(|(column, most)| (column, most.to_string())));
        let parts =
            (check.table.database.location(), check.table.relation.sql(), check.settings(), key, tolerance, exceptions);
        xxh3_64(serde_json::json!(parts).to_string().as_bytes())
    }
}

#[derive(Default)]
struct LookUp {
    place: Vec<Option<Offset>>,
    keys: u64,
    findings: Vec<Finding>,
    needs_full_pass: bool,
}

/// Dropping this ends the tasks.
pub(super) struct TablePasses {
    hasher: KeyHasher,
    look_up: JoinSet<Result<LookUp, String>>,
    full_pass: JoinSet<Result<(FullPass, WrongRows), String>>,
    /// When the last full pass failed.
    failed_at: Option<Timestamp>,
}

impl Default for TablePasses {
    fn default() -> Self {
        Self { hasher: KeyHasher::random(), look_up: JoinSet::new(), full_pass: JoinSet::new(), failed_at: None }
    }
}

fn wrong_row(Finding { key_hash, kind, count, columns, record, held, remedy, .. }: &Finding) -> WrongRow<'_> {
    // The group has not reached a pending record, and so can't be seen to go back before it.
    let record = record.or(*held).filter(|_| *remedy != Remedy::Wait);
    WrongRow { key_hash: xxh3_64(key_hash.as_bytes()), kind: *kind, count: *count, columns, record }
}

async fn within<T>(time: Duration, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let late = || format!("it did not finish within {}", kvouch_core::words::duration(time.as_secs_f64()));
    timeout(time, work).await.unwrap_or_else(|_| Err(late()))
}

impl TablePasses {
    /// Starts what is due, and takes what ends before `until` into the state. It is safe to cancel.
    pub async fn advance(
        &mut self,
        (watched, cluster): (&WatchedCheck, &Arc<Cluster>),
        state: &mut TableState,
        (poll_interval, until): (Duration, Instant),
        mut clock: Clock,
    ) {
        if state.reset_if_changed(watched.definition()) {
            *self = Self::default();
        }
        if self.look_up.is_empty() {
            let time = SHORTEST_LOOK_UP_TIME.max(poll_interval * LOOK_UP_IN_POLLS) + watched.check.settle();
            self.look_up.spawn(within(
                time,
                look_up(watched.clone(), cluster.clone(), self.hasher.clone(), state.looked_up_until.clone()),
            ));
        }
        if let Ok(Some(ended)) = timeout_at(until, self.look_up.join_next()).await {
            match (ended.unwrap_or_else(|error| Err(error.to_string())), clock.now()) {
                (Ok(LookUp { place, keys, findings, needs_full_pass }), now) => {
                    findings.iter().for_each(|finding| state.add_wrong_row(now, wrong_row(finding)));
                    state.doubted_at = needs_full_pass.then_some(now).or(state.doubted_at);
                    state.note_look_up(now, place, keys);
                }
                (Err(why), _) => state.look_up_failure = Some(why),
            }
        }
        // The first look-up fixes the place, so that the full pass covers all before it.
        if self.full_pass.is_empty()
            && !state.looked_up_until.is_empty()
            && self.is_full_pass_due(watched, state, poll_interval, clock.now())
        {
            let passing = full_pass(watched.clone(), cluster.clone(), self.hasher.clone(), clock.clone());
            self.full_pass.spawn(passing);
        }
        if let Ok(Some(ended)) = timeout_at(until, self.full_pass.join_next()).await {
            match ended.unwrap_or_else(|error| Err(error.to_string())) {
                Ok((pass, wrong)) => state.note_full_pass(pass, wrong),
                Err(why) => (state.full_pass_failure, self.failed_at) = (Some(why), Some(clock.now())),
            }
        }
    }

    fn is_full_pass_due(
        &self,
        watched: &WatchedCheck,
        state: &TableState,
        poll_interval: Duration,
        now: Timestamp,
    ) -> bool {
        let last = state.full_pass.as_ref();
        let pause = last.map_or(0.0, |last| last.reading_seconds * PAUSE_IN_READINGS);
        let has_paused = last.is_none_or(|last| now.seconds_since(last.ended_at) >= pause)
            && self.failed_at.is_none_or(|at| now.seconds_since(at) >= pause.max(poll_interval.as_secs_f64()));
        let usual = |last: &FullPass| {
            let shortest = (poll_interval * SHORTEST_USUAL_PAUSE_IN_POLLS).as_secs_f64();
            (last.reading_seconds * USUAL_PAUSE_IN_READINGS).max(shortest).min(LONGEST_USUAL_PAUSE.as_secs_f64())
        };
        let every = |last| watched.full_pass_every.map_or_else(|| usual(last), |every| every.as_secs_f64());
        let is_old = last.is_none_or(|last| now.seconds_since(last.began_at) >= every(last));
        (is_old && state.full_pass_failure.is_none()) || (has_paused && state.needs_full_pass())
    }
}

async fn look_up(
    watched: WatchedCheck,
    cluster: Arc<Cluster>,
    hasher: KeyHasher,
    place: Vec<Option<Offset>>,
) -> Result<LookUp, String> {
    let scanner = Scanner::default();
    cluster.reconnect().await;
    let around = Surroundings::new(cluster, watched.registry, &scanner, hasher);
    let recent = watched.check.look_up_since(&watched.comparison, &around, &place).await;
    Ok(match recent.map_err(|error| error.to_string())? {
        Recent::Nothing(place) => LookUp { place, ..LookUp::default() },
        Recent::NeedsFullPass(place) => LookUp { place, needs_full_pass: true, ..LookUp::default() },
        Recent::Judged(reconciled) => {
            let Reconciled { due_until: place, tally, coverage, findings, spill, .. } = *reconciled;
            let mut blocking = coverage.gaps().iter().filter(|gap| gap.blocks_pass);
            // A row may then depend on records from before the look-up.
            let needs_history = watched.check.version.is_some() || watched.check.partial_updates == Some(true);
            let needs_full_pass = needs_history
                || !tally.unknown.is_empty()
                || blocking.any(|gap| [What::Records, What::Columns, What::Transforms].contains(&gap.what));
            let findings = off_thread(move || findings.collect()).await;
            spill.check().map_err(|error| error.to_string())?;
            LookUp { place, keys: tally.keys - tally.pending, findings, needs_full_pass }
        }
    })
}

async fn full_pass(
    watched: WatchedCheck,
    cluster: Arc<Cluster>,
    hasher: KeyHasher,
    mut clock: Clock,
) -> Result<(FullPass, WrongRows), String> {
    let (_turn, scanner) = (FULL_PASS_TURNS.acquire().await, Scanner::default());
    let (around, began_at) = (Surroundings::new(cluster, watched.registry, &scanner, hasher), clock.now());
    let reconciling =
        async { watched.check.reconcile(&watched.comparison, &around).await.map_err(|error| error.to_string()) };
    let Reconciled { mapping, tally, coverage, findings, spill, starts, due_until, reading_time, .. } =
        within(SHORTEST_FULL_PASS_TIME.max(watched.full_pass_every.unwrap_or_default()), reconciling).await?;
    let counting = move || {
        let mut wrong = WrongRows::default();
        findings.for_each(|finding| _ = wrong.add(wrong_row(&finding)));
        wrong
    };
    let (wrong, reading_seconds) = (off_thread(counting).await, reading_time.as_secs_f64());
    spill.check().map_err(|error| error.to_string())?;
    Ok((
        FullPass {
            began_at,
            ended_at: clock.now(),
            reading_seconds,
            keys: tally.keys,
            unknown_keys: tally.unknown.values().sum(),
            columns: mapping.columns.into_iter().map(|one| one.column.name).collect(),
            coverage,
            starts,
            due_until,
        },
        wrong,
    ))
}
