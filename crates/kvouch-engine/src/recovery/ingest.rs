//! Finds each decision's record, and adds it to its run's log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI64, Ordering};

use kvouch_core::recovery::{Decision, Rejected, parse_lines};
use kvouch_core::{Offset, Timestamp};
use kvouch_store::{LogRow, RunKey, StoreError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BadInput, Desk, NoSuchRun, Result, Started, now};

/// Each batch takes a number for each of its bytes, and so has enough for its decisions.
static ARRIVALS: AtomicI64 = AtomicI64::new(0);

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
                Ok((Some((accepted, outside)), is_watched)) => {
                    (done.accepted, done.repeated) =
                        (done.accepted + accepted, done.repeated + lines.len() as u64 - accepted);
                    done.outside_cohort += outside;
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

    /// Returns how many were new, and how many outside the cohort; none if the run is closed.
    async fn append(
        &self,
        started: &Started,
        mut decisions: Vec<Decision>,
        (now, first): (Timestamp, i64),
    ) -> Result<Option<(u64, u64)>> {
        self.hide_event_ids(started, decisions.iter_mut().filter_map(|decision| decision.event_id.as_mut()))?;
        let (key, topic) = (started.key, &started.run.contract.source.topic);
        let places = self.places(started, &decisions).await?;
        let unplaced = decisions.iter().zip(&places).filter(|(_, placed)| placed.is_none());
        let by_id = self.unique_events(key, unplaced.filter_map(|(one, _)| one.event_id.clone()).collect()).await?;
        let mut outside = 0;
        let row = |((decision, placed), arrival): ((Decision, Option<(i32, Offset)>), i64)| {
            let record = placed.or_else(|| by_id.get(decision.event_id.as_ref()?).copied());
            let elsewhere = decision.position.filter(|_| placed.is_none());
            let logged_at = elsewhere.map(|(partition, offset)| {
                format!("{}:{partition}:{offset}", decision.topic.as_ref().unwrap_or(topic))
            });
            outside += u64::from(record.is_none());
            LogRow::new(key, record, logged_at, decision, (now, arrival))
        };
        let rows = decisions.into_iter().zip(places).zip(first..).map(row).collect();
        match self.store.add_to_log(key, rows).await {
            Err(StoreError::Deposed) => Ok(None),
            added => Ok(Some((added?, outside))),
        }
    }

    /// For each decision, the cohort's record at its offset. If that has another event id, the offset is one of another log.
    async fn places(&self, started: &Started, decisions: &[Decision]) -> Result<Vec<Option<(i32, Offset)>>> {
        let (topic, cohort) = (&started.run.contract.source.topic, self.cohort(started.key).await?.all());
        let place = |decision: &Decision| {
            let is_on_topic = decision.topic.as_ref().is_none_or(|own| own == topic);
            decision.position.filter(|(partition, offset)| is_on_topic && cohort.contains(*partition, *offset))
        };
        let mut places: Vec<_> = decisions.iter().map(place).collect();
        let mut asked: Vec<_> =
            places.iter().zip(decisions).filter_map(|(place, one)| place.filter(|_| one.event_id.is_some())).collect();
        asked.sort_unstable();
        let known = self.store.event_ids(started.key, &asked).await?;
        for (place, decision) in places.iter_mut().zip(decisions) {
            let own = place.and_then(|place| known.binary_search_by_key(&place, |(record, _)| *record).ok());
            if own.zip(decision.event_id.as_ref()).is_some_and(|(own, id)| known[own].1 != *id) {
                *place = None;
            }
        }
        Ok(places)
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

    /// Those of the ids that exactly one record of the cohort has.
    pub(super) async fn unique_events(
        &self,
        run: RunKey,
        ids: BTreeSet<String>,
    ) -> Result<BTreeMap<String, (i32, Offset)>> {
        let found = if ids.is_empty() { Vec::new() } else { self.store.find_events(run, ids).await? };
        let unique =
            found.chunk_by(|one, other| one.0 == other.0).filter_map(|records| <&[_; 1]>::try_from(records).ok());
        Ok(unique.map(|[(id, partition, offset)]| (id.clone(), (*partition, *offset))).collect())
    }
}
