//! Looks for a reason to stop a replay: a failure in its first batch, or a mismatch on a key whose records have settled.

use std::sync::Arc;
use std::time::Duration;

use kvouch_core::recovery::replay::SettledKeys;
use kvouch_core::recovery::{Account, RecordState, Records};
use kvouch_core::{Timestamp, words};
use tokio::time::{Instant, sleep};

use super::setup::ReplaySetup;
use crate::recovery::checks::{CheckContext, run_check};
use crate::recovery::{CheckKind, Result};

const LEAST_PAUSE: Duration = Duration::from_millis(250);
/// Looking takes at most one part in this many of the time, and so do the queries on the users' databases.
const SHARE: u32 = 5;

pub(super) struct Guard<'a> {
    pub setup: &'a ReplaySetup,
    /// Earlier decisions are ignored, since the replay is there to mend their failures.
    pub since: Timestamp,
    /// Whether the replay has stopped itself before, and was told to go on.
    pub is_resumed: bool,
    /// The records that had a success when the replay began.
    pub done: Records,
}

impl Guard<'_> {
    /// Waits until each record of the first batch has an outcome, or the contract's time for that is over.
    pub async fn first_batch(&self, first: &Records) -> Result<Option<String>> {
        let until = Instant::now() + self.setup.replay.wait().unwrap_or_default();
        loop {
            let recent = self.recent().await?;
            let is_decided =
                first.clone().without(&self.records_where(&recent, |state| state.outcome().is_some())).is_empty();
            let is_over = is_decided || Instant::now() >= until;
            let failed =
                self.records_where(&recent, |state| state.is_failure() || (is_over && state == RecordState::Retrying));
            match failure(&failed.among(first)) {
                None if is_over => return self.mismatch(&recent).await.map(|(reason, _)| reason),
                None => sleep(LEAST_PAUSE).await,
                reason => return Ok(reason),
            }
        }
    }

    /// Ends only with a reason to stop.
    pub async fn keep_watch(&self, first: &Records) -> Result<String> {
        if first.is_empty() && !self.setup.started.run.contract.safety.stop_on_reconciliation_mismatch {
            return std::future::pending().await;
        }
        let mut rows = 0;
        loop {
            let (began, recent) = (Instant::now(), self.recent().await?);
            let mut waited = Duration::ZERO;
            if std::mem::replace(&mut rows, recent.progress.rows) != rows {
                let mut reason = failure(&self.records_where(&recent, RecordState::is_failure).among(first));
                if reason.is_none() {
                    (reason, waited) = self.mismatch(&recent).await?;
                }
                if let Some(reason) = reason {
                    return Ok(reason);
                }
            }
            sleep((began.elapsed().saturating_sub(waited) * (SHARE - 1)).max(LEAST_PAUSE)).await;
        }
    }

    async fn recent(&self) -> Result<Account> {
        self.setup.runs.account_since(&self.setup.started, &self.setup.cohort, None, self.since).await
    }

    fn records_where(&self, recent: &Account, wanted: impl Fn(RecordState) -> bool) -> Records {
        let mut records = Records::default();
        let classes = recent.classes.iter().filter(|class| wanted(self.setup.started.run.state_of(class)));
        classes.for_each(|class| records.add(&class.offsets));
        records
    }

    /// A reason to stop, and how long the checks have waited for the state to settle.
    async fn mismatch(&self, recent: &Account) -> Result<(Option<String>, Duration)> {
        let (setup, runs, began) = (self.setup, &self.setup.runs, Instant::now());
        let (contract, decided) =
            (&setup.started.run.contract, self.records_where(recent, |state| state.outcome().is_some()));
        let (mut keys, mut waited) = (SettledKeys::default(), Duration::ZERO);
        if !contract.safety.stop_on_reconciliation_mismatch
            || contract.own_checks().next().is_none()
            || decided.is_empty()
        {
            return Ok((None, waited));
        }
        let mut note = |(partition, offset), key: &str| match decided.contains(partition, offset) {
            true => keys.decided(key),
            false if self.done.contains(partition, offset) => {}
            false => keys.waiting(key),
        };
        runs.store
            .business_keys(setup.started.key, |page| page.iter().for_each(|(record, key)| note(*record, key)))
            .await?;
        let (keys, mut is_blind) = (Arc::new(keys), true);
        let checks = contract.own_checks().filter_map(|name| runs.catalogue.checks.get_key_value(name));
        for (name, check) in checks.filter(|_| !keys.is_empty()).collect::<Vec<_>>() {
            let wait = check.settle.saturating_sub(began.elapsed());
            sleep(wait).await;
            waited += wait;
            // An exception may have been added since the replay began.
            let context = runs.check_context(&runs.started(setup.id()).await?, recent.group.clone())?;
            let context = CheckContext { only: Some(keys.clone()), ..context };
            let report = run_check((name, check), &context, async { Arc::default() }).await.report;
            is_blind &= matches!(check.kind, CheckKind::TwoSides { .. }) && report.compared == Some(0);
            let reason = match (report.problem, report.mismatches) {
                (Some(problem), _) => format!("check {name} can't judge the keys that have settled: {problem}"),
                (_, Some(count @ 1..)) => {
                    format!("check {name} differs on {} whose records have settled", words::counted(count, "key"))
                }
                _ => continue,
            };
            return Ok((Some(reason), waited));
        }
        let blind = "no check has a row with one of the cohort's business keys, so no mismatch could stop it";
        Ok(((is_blind && !keys.is_empty() && !self.is_resumed).then(|| blind.into()), waited))
    }
}

fn failure(failed: &Records) -> Option<String> {
    let (partition, offset) = failed.iter().next()?;
    Some(format!(
        "the consumer failed on {} of the first batch, from {partition}:{offset} on",
        words::counted(failed.count(), "record")
    ))
}
