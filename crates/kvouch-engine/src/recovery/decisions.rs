//! Adds decisions to their runs' logs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};

use foldhash::{HashMap, HashSet};
use kvouch_core::Timestamp;
use kvouch_core::recovery::{Decision, Rejected, Traces, parse_lines};
use kvouch_sources::off_thread;
use kvouch_store::{Doubts, LogRow, StoreError};

use super::RecoveryError::{BadInput, Damaged, NoSuchRun};
use super::Result;
use super::matching::{Match, matches};
use super::runs::{Runs, Started, now};

/// Orders the decisions of one millisecond. A batch takes a number for each of its bytes, and so has enough.
static ARRIVALS: AtomicI64 = AtomicI64::new(0);

const AMBIGUOUS: &str = "its offset may be one of the source or of the replay's target: give its `topic`";

/// What became of some lines. Each decision that is accepted or repeated is in the store.
#[derive(Debug, Clone, Default)]
pub struct Ingested {
    pub accepted: u64,
    pub repeated: u64,
    pub outside_cohort: u64,
    pub rejected: u64,
    pub passed_over: u64,
    pub rejections: Vec<Rejected>,
    /// The runs that had decisions, each with whether a server watches it.
    pub runs: BTreeMap<String, bool>,
}

impl Ingested {
    pub fn add(&mut self, more: Self) {
        (self.accepted, self.repeated) = (self.accepted + more.accepted, self.repeated + more.repeated);
        (self.rejected, self.passed_over) = (self.rejected + more.rejected, self.passed_over + more.passed_over);
        self.outside_cohort += more.outside_cohort;
        self.rejections.extend(more.rejections);
        self.runs.extend(more.runs);
    }

    fn reject(&mut self, lines: impl Iterator<Item = u64>, reason: &str) {
        self.rejections.extend(lines.map(|line| Rejected { line, reason: reason.into() }));
    }
}

/// The lines of a batch that are about one run.
#[derive(Default)]
struct RunLines {
    decisions: Vec<Decision>,
    rejected: Vec<(Rejected, Traces)>,
}

#[derive(Clone)]
pub struct Decisions {
    pub(super) runs: Runs,
}

impl Decisions {
    /// `only` is the run of a decision that names none, and the only one whose decisions are taken.
    pub async fn ingest(&self, lines: Vec<u8>, only: Option<&str>) -> Result<Ingested> {
        let received = (now(), ARRIVALS.fetch_add(lines.len() as i64, Ordering::Relaxed));
        let parsed = off_thread(move || parse_lines(&lines)).await;
        let mut done = Ingested { passed_over: parsed.other_lines, rejections: parsed.rejected, ..Ingested::default() };
        let mut by_run: BTreeMap<String, RunLines> = BTreeMap::new();
        for mut decision in parsed.decisions {
            match decision.run_id.take().or_else(|| only.map(String::from)) {
                Some(id) if only.is_some_and(|only| only != id) => done.passed_over += 1,
                Some(id) => by_run.entry(id).or_default().decisions.push(decision),
                None => done.reject([decision.line].into_iter(), "it has no `recoveryRunId`"),
            }
        }
        for line in parsed.traces {
            match line.1.run_id.as_deref().or(only) {
                Some(id) if only.is_some_and(|only| only != id) => {}
                Some(id) => by_run.entry(id.into()).or_default().rejected.push(line),
                // It may have been about any of the runs that the lines around it name.
                None => by_run.values_mut().for_each(|own| own.rejected.push(line.clone())),
            }
        }
        for (id, own) in by_run {
            let lines: Vec<u64> = own.decisions.iter().map(|decision| decision.line).collect();
            let appending = async {
                let started = self.runs.started(&id).await?;
                let is_watched = self.runs.is_watched(&started.run.cluster).await?;
                Ok((self.append(&started, own, received).await?, is_watched))
            };
            match appending.await {
                Ok((Some(more), is_watched)) => {
                    done.add(more);
                    done.runs.insert(id, is_watched);
                }
                Ok((None, _)) => done.reject(lines.into_iter(), &format!("run {id} is closed")),
                // A fault of one run must not hold up the decisions of the others.
                Err(error @ (NoSuchRun(_) | BadInput(_) | Damaged { .. })) => {
                    done.reject(lines.into_iter(), &error.to_string())
                }
                Err(error) => return Err(error),
            }
        }
        done.rejections.sort_by_key(|one| one.line);
        Ok(Ingested { rejected: done.rejections.len() as u64, ..done })
    }

    /// None if the run is closed.
    async fn append(
        &self,
        started: &Started,
        RunLines { mut decisions, mut rejected }: RunLines,
        (now, first): (Timestamp, i64),
    ) -> Result<Option<Ingested>> {
        let (runs, Started { key, run, .. }) = (&self.runs, started);
        let ids = decisions
            .iter_mut()
            .map(|one| &mut one.event_id)
            .chain(rejected.iter_mut().map(|(_, one)| &mut one.event_id));
        runs.catalogue.secret.hide_event_ids(run, ids.flatten())?;
        let (cohort, replay) = (runs.cohort(*key).await?.all(), runs.replay_progress(*key).await?);
        let matches = matches(&runs.store, (*key, run), &cohort, replay, &decisions).await?;
        let is_own = |group: &Option<String>| group.as_ref().zip(run.group()).is_none_or(|(group, own)| group == own);
        rejected.retain(|(_, traces)| is_own(&traces.consumer_group));
        let may_mend = !rejected.is_empty() || runs.store.has_open_rejections(*key).await?;
        let (mut done, mut rows) = (Ingested::default(), Vec::with_capacity(decisions.len()));
        let (mut undated, mut applied_twice, mut sound) = (HashSet::default(), Vec::new(), Vec::new());
        for ((decision, found), arrival) in decisions.into_iter().zip(matches).zip(first..) {
            let counts = is_own(&decision.consumer_group);
            let Some(Match { record, logged_at }) = found else {
                done.reject([decision.line].into_iter(), AMBIGUOUS);
                rejected
                    .extend(done.rejections.last().filter(|_| counts).map(|line| (line.clone(), decision.traces())));
                continue;
            };
            done.outside_cohort += u64::from(record.is_none());
            if let Some(record) = record.filter(|_| counts && decision.undated_digest().is_some())
                && !undated.insert((record, decision.outcome, decision.attempt, logged_at.clone()))
            {
                applied_twice.push(record);
            }
            sound.extend((may_mend && counts).then(|| (decision.line, decision.traces())));
            rows.push(LogRow::new(*key, record, logged_at, decision, (now, arrival)));
        }
        let (count, sent_again) = (rows.len() as u64, sent_again(sound, &rejected));
        let rejected = rejected.into_iter().map(|(line, traces)| (traces, line.reason)).collect();
        // Doubts are stored first and lifted last, so that no verdict in between passes over one.
        let storing = async {
            runs.store.note_doubts(*key, Doubts { rejected, applied_twice, ..Doubts::default() }).await?;
            let accepted = runs.store.add_to_log(*key, rows).await?;
            runs.store.note_doubts(*key, Doubts { sent_again, ..Doubts::default() }).await.map(|()| accepted)
        };
        match storing.await {
            Err(StoreError::Fenced) => Ok(None),
            added => Ok(Some(added.map(|accepted| Ingested { accepted, repeated: count - accepted, ..done })?)),
        }
    }
}

/// The sound decisions, each with its line, that may be a rejected one mended. None is that comes before its rejection.
fn sent_again(sound: Vec<(u64, Traces)>, rejected: &[(Rejected, Traces)]) -> Vec<Traces> {
    let by_place: HashMap<_, _> =
        rejected.iter().filter_map(|(one, traces)| Some((traces.position?, one.line))).collect();
    let by_id: HashMap<_, _> =
        rejected.iter().filter_map(|(one, traces)| Some((traces.event_id.as_ref()?, one.line))).collect();
    let last_rejected = |traces: &Traces| {
        let of_place = traces.position.and_then(|place| by_place.get(&place).copied());
        of_place.max(traces.event_id.as_ref().and_then(|id| by_id.get(id).copied()))
    };
    sound.into_iter().filter(|(line, traces)| last_rejected(traces) < Some(*line)).map(|(_, traces)| traces).collect()
}
