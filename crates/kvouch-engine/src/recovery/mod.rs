//! Does what is asked of recovery runs. The command line and the server's routes both ask a [`Desk`].

mod actions;
mod catalogue;
mod checklist;
mod checks;
mod csv_file;
mod decision_topic;
mod drill;
mod fields;
mod freezing;
mod ingest;
mod judging;
mod matching;
mod purging;
mod registry;
mod replay;
mod scan;
mod seal;
mod search;
mod secret;
mod selector;
mod sign_off;
mod signing;
mod stamped;
mod unique_keys;
mod verification;

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::recovery::{Account, Accountant, Cohort, Entry, Frozen, Run, SeveralGroups, Status};
use kvouch_core::{Text, Timestamp};
use kvouch_kafka::{Cluster, ErrorKind};
use kvouch_store::{LogCursor, Phase, RunChange, RunKey, RunPart, Store, StoreError};

pub use self::actions::{Action, Order};
pub use self::catalogue::{Catalogue, Check, CheckKind, Query, RecordFields, Rowset, Selector};
pub use self::checklist::Checklist;
pub(crate) use self::checks::Single;
pub use self::csv_file::{CsvFile, decoded};
pub use self::decision_topic::{DecisionTopic, Positions};
pub use self::drill::Drill;
pub use self::ingest::Ingested;
pub use self::purging::Purge;
pub use self::registry::Registry;
pub use self::replay::{ReplayOrder, Taken};
pub use self::seal::Sealed;
pub use self::search::{Matches, Search};
pub use self::secret::Secret;
pub use self::sign_off::SignOff;
pub use self::signing::{PublicKey, SigningKey};
pub use self::stamped::Stamped;
pub use self::verification::Verification;
use crate::Clock;
use crate::scan::Scanner;

/// Each try is made from a fresh reading of the run.
const TRIES: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error("{0}")]
    BadInput(String),
    #[error("there is no run {0:?} that has started")]
    NoSuchRun(String),
    /// What was asked is well formed, and the facts are against it.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    CouldNotRun(String),
}

use RecoveryError::{BadInput, CouldNotRun, NoSuchRun, Refused};

type Result<T> = std::result::Result<T, RecoveryError>;

impl From<StoreError> for RecoveryError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Fenced => CouldNotRun("somebody else has changed the run meanwhile: try again".into()),
            StoreError::BadInput(why) => BadInput(why),
            error => CouldNotRun(error.to_string()),
        }
    }
}

impl From<kvouch_kafka::Error> for RecoveryError {
    fn from(error: kvouch_kafka::Error) -> Self {
        let said = error.hint().map_or_else(|| error.to_string(), |hint| format!("{error}: {hint}"));
        if error.kind() == ErrorKind::NotFound { BadInput(said) } else { CouldNotRun(said) }
    }
}

impl From<SeveralGroups> for RecoveryError {
    fn from(error: SeveralGroups) -> Self {
        BadInput(format!("{error}. Say which counts, once, with `recovery verdict --group`"))
    }
}

pub struct Desk {
    pub store: Store,
    pub catalogue: Catalogue,
    /// Those that a contract may name.
    pub clusters: BTreeMap<Text, Arc<Cluster>>,
    pub scanner: Arc<Scanner>,
}

/// A run that has started, as it was read.
pub(crate) struct Started {
    pub key: RunKey,
    pub run: Run,
    pub frozen: Frozen,
}

fn now() -> Timestamp {
    Clock::default().now()
}

fn damaged(what: &str, error: impl std::fmt::Display) -> RecoveryError {
    CouldNotRun(format!("a run's {what} can't be read from the store: {error}"))
}

/// These types hold no map with other keys than text, which is all that can make this fail.
fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

impl Desk {
    /// `group` counts where neither the contract nor a verdict has named one.
    pub async fn status(&self, id: &str, group: Option<String>) -> Result<Status> {
        let started = self.started(id).await?;
        if let Some((status, _)) = started.run.sealed {
            return Ok(status);
        }
        let (account, now) = (self.account(&started, &self.cohort(started.key).await?, group).await?, now());
        let is_watched = self.store.is_watched(&started.run.cluster, now).await?;
        let replay = self.replay_progress(started.key).await?;
        Ok(Status { replay, ..started.run.status(&started.frozen.scan, &account, now, is_watched) })
    }

    /// The ids of all runs that have started, oldest first.
    pub async fn ids(&self) -> Result<Vec<String>> {
        Ok(self.store.runs().await?.into_iter().map(|(_, id)| id).collect())
    }

    async fn read(&self, id: &str) -> Result<Option<(RunKey, Run)>> {
        let Some((key, document)) = self.store.run(&id.replace('\0', "")).await? else { return Ok(None) };
        Ok(Some((key, serde_json::from_str(&document).map_err(|error| damaged("document", error))?)))
    }

    pub(crate) async fn started(&self, id: &str) -> Result<Started> {
        let found = self.read(id).await?.and_then(|(key, run)| Some(Started { key, frozen: run.frozen.clone()?, run }));
        found.ok_or_else(|| NoSuchRun(id.into()))
    }

    pub(crate) async fn cohort(&self, key: RunKey) -> Result<Cohort> {
        let bytes = self.store.run_part(key, RunPart::Cohort).await?.ok_or_else(|| damaged("cohort", "it is gone"))?;
        Cohort::restore(&bytes).map_err(|error| damaged("cohort", error))
    }

    pub(crate) async fn account(&self, started: &Started, cohort: &Cohort, group: Option<String>) -> Result<Account> {
        self.account_since(started, cohort, group, Timestamp::EPOCH).await
    }

    /// As if there were only the decisions that have come since then.
    async fn account_since(
        &self,
        Started { key, run, .. }: &Started,
        cohort: &Cohort,
        group: Option<String>,
        since: Timestamp,
    ) -> Result<Account> {
        if run.contract.replay.is_some() {
            self.adopt_strays(*key).await?;
        }
        let fixed = run.contract.consumer_group.as_ref().or(run.chosen_group.as_ref());
        if let Some((fixed, _)) = fixed.zip(group.as_ref()).filter(|(fixed, asked)| fixed != asked) {
            return Err(BadInput(format!(
                "run {} counts the decisions of group {fixed}, and of no other",
                run.contract.id
            )));
        }
        let mut accountant =
            Accountant::new(&run.contract, cohort, fixed.cloned().or(group), run.closed_at.is_some(), now());
        let (mut entries, mut next) = (Vec::new(), Some(LogCursor::START));
        while let Some(cursor) = next {
            // The store reads the next page while this one is counted.
            let counting = async { entries.drain(..).for_each(|entry| accountant.add(entry)) };
            let (page, ()) = tokio::join!(biased; self.store.read_log(*key, cursor), counting);
            (entries, next) = page?;
            entries.retain(|entry: &Entry| entry.received_at >= since);
        }
        entries.into_iter().for_each(|entry| accountant.add(entry));
        Ok(accountant.finish()?)
    }

    async fn write(
        &self,
        key: RunKey,
        run: &Run,
        part: Option<(RunPart, Vec<u8>)>,
    ) -> std::result::Result<RunKey, StoreError> {
        let phase = match (&run.frozen, run.closed_at) {
            (None, _) => Phase::Planned,
            (_, None) => Phase::Open,
            _ => Phase::Closed,
        };
        self.store
            .change_run(key, RunChange { topic: run.contract.source.topic.clone(), phase, document: json(run), part })
            .await
    }

    /// Changes a run that has started, whoever else does so meanwhile. `edit` may give its evidence too.
    async fn change(&self, id: &str, edit: impl Fn(&mut Run) -> Result<Option<Vec<u8>>>) -> Result<()> {
        for _ in 0..TRIES {
            let Started { key, mut run, .. } = self.started(id).await?;
            let evidence = edit(&mut run)?;
            match self.write(key, &run, evidence.map(|bytes| (RunPart::Evidence, bytes))).await {
                Err(StoreError::Fenced) => {}
                written => return Ok(written.map(drop)?),
            }
        }
        Err(StoreError::Fenced.into())
    }
}
