//! Adds decisions to their runs' logs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};

use kvouch_core::Timestamp;
use kvouch_core::recovery::{Decision, Rejected, parse_lines};
use kvouch_store::{LogRow, StoreError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::matching::Match;
use super::{BadInput, Desk, NoSuchRun, Result, Started, now};

/// Each batch takes a number for each of its bytes, and so has enough for its decisions.
static ARRIVALS: AtomicI64 = AtomicI64::new(0);

const AMBIGUOUS: &str = "its offset may be one of the source or of the replay's target: give its `topic`";

/// All that it counts is in the store.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Ingested {
    pub accepted: u64,
    /// Those that were there already.
    pub repeated: u64,
    /// Among both: those for no record of their run's cohort.
    pub outside_cohort: u64,
    pub rejected: u64,
    /// Lines of a log that say something else, and decisions of other runs than the one that was named.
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

impl Desk {
    /// `only` is the run of a decision that names none, and the only one whose decisions are taken.
    pub async fn ingest(&self, lines: Vec<u8>, only: Option<&str>) -> Result<Ingested> {
        let received = (now(), ARRIVALS.fetch_add(lines.len() as i64, Ordering::Relaxed));
        let parsed = tokio::task::spawn_blocking(move || parse_lines(&lines)).await;
        let parsed = parsed.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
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
                let started = self.started(&id).await?;
                let is_watched = self.store.is_watched(&started.run.cluster, now()).await?;
                Ok((self.append(&started, decisions, received).await?, is_watched))
            };
            match appending.await {
                Ok((Some(more), is_watched)) => {
                    done.add(more);
                    done.runs.insert(id, is_watched);
                }
                Ok((None, _)) => done.reject(lines.into_iter(), &format!("run {id} is closed")),
                // It must not hold up the decisions of other runs.
                Err(error @ (NoSuchRun(_) | BadInput(_))) => done.reject(lines.into_iter(), &error.to_string()),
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
        self.hide_event_ids(started, decisions.iter_mut().filter_map(|decision| decision.event_id.as_mut()))?;
        let (key, matches) = (started.key, self.matches(started, &decisions).await?);
        let (mut done, mut rows) = (Ingested::default(), Vec::with_capacity(decisions.len()));
        for ((decision, found), arrival) in decisions.into_iter().zip(matches).zip(first..) {
            match found {
                Some(Match { record, logged_at }) => {
                    done.outside_cohort += u64::from(record.is_none());
                    rows.push(LogRow::new(key, record, logged_at, decision, (now, arrival)));
                }
                None => done.reject([decision.line].into_iter(), AMBIGUOUS),
            }
        }
        let count = rows.len() as u64;
        match self.store.add_to_log(key, rows).await {
            Err(StoreError::Fenced) => Ok(None),
            added => Ok(Some(added.map(|accepted| Ingested { accepted, repeated: count - accepted, ..done })?)),
        }
    }

    /// Where the cohort keeps only their hashes, so must we.
    pub(super) fn hide_event_ids<'a>(
        &self,
        started: &Started,
        ids: impl Iterator<Item = &'a mut String>,
    ) -> Result<()> {
        let Some(fingerprint) = &started.frozen.hashed_with else { return Ok(()) };
        let hasher = self.catalogue.secret.hasher()?;
        if hasher.fingerprint() != *fingerprint {
            return Err(BadInput(format!(
                "run {} was started with another key_hash_secret than this",
                started.run.contract.id
            )));
        }
        ids.for_each(|id| *id = hasher.hash(id.as_bytes()));
        Ok(())
    }
}
