//! Adds decisions to their runs' logs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};

use kvouch_core::Timestamp;
use kvouch_core::recovery::{Decision, Rejected, parse_lines};
use kvouch_sources::off_thread;
use kvouch_store::{LogRow, StoreError};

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
        let mut by_run: BTreeMap<String, Vec<Decision>> = BTreeMap::new();
        for mut decision in parsed.decisions {
            match decision.run_id.take().or_else(|| only.map(String::from)) {
                Some(id) if only.is_some_and(|only| only != id) => done.passed_over += 1,
                Some(id) => by_run.entry(id).or_default().push(decision),
                None => done.reject([decision.line].into_iter(), "it has no `recoveryRunId`"),
            }
        }
        for (id, decisions) in by_run {
            let lines: Vec<u64> = decisions.iter().map(|decision| decision.line).collect();
            let appending = async {
                let started = self.runs.started(&id).await?;
                let is_watched = self.runs.is_watched(&started.run.cluster).await?;
                Ok((self.append(&started, decisions, received).await?, is_watched))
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
        mut decisions: Vec<Decision>,
        (now, first): (Timestamp, i64),
    ) -> Result<Option<Ingested>> {
        let (runs, Started { key, run, .. }) = (&self.runs, started);
        runs.catalogue.secret.hide_event_ids(run, decisions.iter_mut().filter_map(|one| one.event_id.as_mut()))?;
        let (cohort, replay) = (runs.cohort(*key).await?.all(), runs.replay_progress(*key).await?);
        let matches = matches(&runs.store, (*key, run), &cohort, replay, &decisions).await?;
        let (mut done, mut rows) = (Ingested::default(), Vec::with_capacity(decisions.len()));
        for ((decision, found), arrival) in decisions.into_iter().zip(matches).zip(first..) {
            match found {
                Some(Match { record, logged_at }) => {
                    done.outside_cohort += u64::from(record.is_none());
                    rows.push(LogRow::new(*key, record, logged_at, decision, (now, arrival)));
                }
                None => done.reject([decision.line].into_iter(), AMBIGUOUS),
            }
        }
        let count = rows.len() as u64;
        match self.runs.store.add_to_log(*key, rows).await {
            Err(StoreError::Fenced) => Ok(None),
            added => Ok(Some(added.map(|accepted| Ingested { accepted, repeated: count - accepted, ..done })?)),
        }
    }
}
