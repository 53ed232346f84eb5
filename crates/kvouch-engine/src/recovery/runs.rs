//! Reads and changes runs in the store, and counts their decision logs.

use std::sync::Arc;

use kvouch_core::Timestamp;
use kvouch_core::coverage::What;
use kvouch_core::recovery::replay::ReplayCheckpoint;
use kvouch_core::recovery::{
    Account, AccountBuilder, CheckResult, Cohort, Frozen, ReplayProgress, Run, Status, Watched,
};
use kvouch_sources::off_thread;
use kvouch_store::{LogCursor, Phase, RunChange, RunKey, RunPart, Store, StoreError};
use serde::de::DeserializeOwned;

use super::{BadInput, Catalogue, EvidenceFile, RecoveryError, Refused, Result, damaged, matching};
use crate::Clock;

/// How often a change is tried while others change the run too.
const TRIES: usize = 20;

#[derive(Clone)]
pub struct Runs {
    pub store: Store,
    pub catalogue: Arc<Catalogue>,
    pub(super) clusters: super::clusters::Clusters,
}

/// A run that has started, at the revision that was read.
pub(super) struct Started {
    pub key: RunKey,
    pub run: Run,
    pub frozen: Frozen,
}

pub(super) fn now() -> Timestamp {
    Clock::default().now()
}

/// Only a map whose keys are not text could make this fail, and no document has one.
pub(super) fn json(document: &impl serde::Serialize) -> String {
    serde_json::to_string(document).unwrap_or_default()
}

pub(super) fn parse<T: DeserializeOwned>(part: &'static str, document: impl AsRef<[u8]>) -> Result<T> {
    serde_json::from_slice(document.as_ref()).map_err(|error| damaged(part, error))
}

pub(super) fn refuse_closed(run: &Run) -> Result<()> {
    if run.closed_at.is_some() { Err(Refused(format!("run {} is closed", run.contract.id))) } else { Ok(()) }
}

impl Runs {
    /// `group` counts where neither the contract nor a verdict has named one.
    pub async fn status(&self, id: &str, group: Option<String>) -> Result<Status> {
        let started = self.started(id).await?;
        if let Some((status, _)) = started.run.sealed {
            return Ok(status);
        }
        let (account, now) = (self.account(&started, &self.cohort(started.key).await?, group).await?, now());
        let is_watched = self.is_watched(&started.run.cluster).await?;
        Ok(started.run.status(&account, self.replay_progress(started.key).await?, now, is_watched))
    }

    /// The ids of all runs that have started, oldest first.
    pub async fn ids(&self) -> Result<Vec<String>> {
        Ok(self.store.runs().await?.into_iter().map(|(_, id)| id).collect())
    }

    pub async fn is_watched(&self, cluster: &str) -> Result<bool> {
        Ok(self.store.is_watched(cluster, now()).await?)
    }

    /// The evidence of the run's last verdict.
    pub async fn evidence(&self, id: &str) -> Result<Option<EvidenceFile>> {
        let bytes = self.store.run_part(self.started(id).await?.key, RunPart::Evidence).await?;
        bytes.map(|bytes| parse("evidence", bytes)).transpose()
    }

    pub(super) async fn read(&self, id: &str) -> Result<Option<(RunKey, Run)>> {
        let Some((key, document)) = self.store.run(&id.replace('\0', "")).await? else { return Ok(None) };
        Ok(Some((key, parse("document", document)?)))
    }

    pub(super) async fn started(&self, id: &str) -> Result<Started> {
        let found = self.read(id).await?.and_then(|(key, run)| Some(Started { key, frozen: run.frozen.clone()?, run }));
        found.ok_or_else(|| RecoveryError::NoSuchRun(id.into()))
    }

    pub(super) async fn cohort(&self, key: RunKey) -> Result<Cohort> {
        let bytes = self.store.run_part(key, RunPart::Cohort).await?.ok_or_else(|| damaged("cohort", "it is gone"))?;
        Cohort::restore(&bytes).map_err(|error| damaged("cohort", error))
    }

    pub(super) async fn replay(&self, key: RunKey) -> Result<Option<ReplayCheckpoint>> {
        self.store.replay(key).await?.map(|(_, document)| parse("replay", document)).transpose()
    }

    pub(super) async fn replay_progress(&self, key: RunKey) -> Result<Option<ReplayProgress>> {
        Ok(self.replay(key).await?.map(|checkpoint| checkpoint.progress_at(now())))
    }

    pub(super) async fn account(&self, started: &Started, cohort: &Cohort, group: Option<String>) -> Result<Account> {
        let (id, fixed) = (&started.run.contract.id, started.run.group());
        match fixed.zip(group.as_ref()).filter(|(fixed, asked)| fixed != asked) {
            Some((fixed, _)) => {
                Err(BadInput(format!("run {id} counts the decisions of group {fixed}, and of no other")))
            }
            None => self.account_since(started, cohort, group, Timestamp::EPOCH).await,
        }
    }

    /// Where several groups have decided and none has been chosen, no decision counts, and the text says why.
    pub(super) async fn account_or_blank(
        &self,
        started: &Started,
        cohort: &Cohort,
    ) -> Result<(Account, Option<String>)> {
        match self.account(started, cohort, None).await {
            Err(error @ RecoveryError::SeveralGroups(_)) => {
                let blank = AccountBuilder::new(&started.run.contract, cohort, None, false, now());
                Ok((blank.finish()?, Some(error.to_string())))
            }
            account => Ok((account?, None)),
        }
    }

    /// Counts only the decisions that have come since then.
    pub(super) async fn account_since(
        &self,
        Started { key, run, frozen }: &Started,
        cohort: &Cohort,
        group: Option<String>,
        since: Timestamp,
    ) -> Result<Account> {
        if run.contract.replay.is_some() {
            matching::match_again(&self.store, *key).await?;
        }
        let group = run.group().cloned().or(group);
        let started_at = (!run.waives(What::EarlierDecisions)).then_some(frozen.scan.planned_at);
        let mut builder = AccountBuilder::new(&run.contract, cohort, group, run.closed_at.is_some(), now())
            .since(started_at)
            .observing(run.observed.clone());
        let mut page = Some(self.store.read_log(*key, LogCursor::START).await?);
        while let Some((entries, next)) = page {
            let counting = off_thread(move || {
                entries.into_iter().filter(|entry| entry.received_at >= since).for_each(|entry| builder.add(entry));
                builder
            });
            // The store reads the next page while this one is counted.
            let reading = async { Some(self.store.read_log(*key, next?).await) };
            let (counted, read) = tokio::join!(counting, reading);
            (builder, page) = (counted, read.transpose()?);
        }
        // A doubt is stored before the decisions that came with it, so none of those is counted without it.
        let (rejections, repeated) = self.store.doubts(*key).await?;
        Ok(off_thread(move || builder.finish()).await?.with_doubts(rejections, repeated))
    }

    /// `before` is what the last count gave.
    pub(super) async fn watched(&self, started: &Started, before: Option<&Watched>) -> Result<Watched> {
        let (run, now) = (&started.run, now());
        let (status, mut progress, problem) = match run.sealed.clone() {
            Some((status, progress)) => (status, progress, None),
            None => {
                let (account, problem) = self.account_or_blank(started, &self.cohort(started.key).await?).await?;
                (run.status(&account, self.replay_progress(started.key).await?, now, true), account.progress, problem)
            }
        };
        // Prometheus would take a counter that falls for one that was reset.
        let counted =
            before.filter(|_| problem.is_some()).into_iter().flat_map(|before| before.progress.by_type.values());
        for (own, counted) in progress.by_type.values_mut().zip(counted) {
            (own.decisions, own.terminal) = (counted.decisions.clone(), counted.terminal.clone());
        }
        let passed = (run.judged.iter().flat_map(|judged| &judged.checks))
            .filter(|check| {
                check.result == CheckResult::Pass && run.contract.own_checks().any(|name| name == check.name)
            })
            .map(|check| (check.name.clone(), 0));
        let conflicts = Some(("no_conflict".into(), status.figures.conflicting)).filter(|(_, count)| *count > 0);
        let mismatches =
            passed.chain(run.judged.iter().flat_map(|judged| judged.failing.clone())).chain(conflicts).collect();
        let resumed = run.acts.iter().filter(|act| act.action == "resumed").map(|act| act.at);
        let active_since = resumed.fold(status.started_at, Timestamp::max);
        let unjudged = problem.clone().or_else(|| self.why_unjudged(run, &status));
        Ok(Watched { status, progress, active_since, mismatches, problem, unjudged, halted: run.halt().cloned() })
    }

    fn why_unjudged(&self, run: &Run, status: &Status) -> Option<String> {
        status.awaits_verdict().then_some(())?;
        let absent = run.contract.own_checks().find(|name| !self.catalogue.checks.contains_key(*name));
        match absent.filter(|_| status.verdict.is_none()) {
            Some(check) => Some(format!("the server's config lacks the check {check}")),
            None => run.check_without_result().map(|check| format!("check {}: {}", check.name, check.reason)),
        }
    }

    pub(super) async fn write(
        &self,
        key: RunKey,
        run: &Run,
        part: Option<(RunPart, Vec<u8>)>,
    ) -> Result<RunKey, StoreError> {
        let phase = match (&run.frozen, run.closed_at) {
            (None, _) => Phase::Planned,
            (_, None) => Phase::Open,
            _ => Phase::Closed,
        };
        let topic = run.contract.source.topic.clone();
        self.store.change_run(key, RunChange { topic, phase, document: json(run), part }).await
    }

    /// Changes a run that has started, whoever else does so meanwhile. `edit` may return new evidence.
    pub(super) async fn change(&self, id: &str, edit: impl Fn(&mut Run) -> Result<Option<Vec<u8>>>) -> Result<()> {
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
