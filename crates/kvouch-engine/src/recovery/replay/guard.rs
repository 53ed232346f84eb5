//! Looks for a reason to stop a replay: a failure in its first batch, or a mismatch on a key whose records have settled.

use std::sync::Arc;
use std::time::Duration;

use kvouch_core::recovery::replay::SettledKeys;
use kvouch_core::recovery::{Account, Records, Standing};
use kvouch_core::{Timestamp, words};
use tokio::time::{Instant, sleep};

use super::Course;
use crate::recovery::catalogue::parameters;
use crate::recovery::{CheckKind, Desk, Result};

const LEAST_PAUSE: Duration = Duration::from_millis(250);
/// Looking takes at most one part in this many of the time, and so do the queries on the users' databases.
const SHARE: u32 = 5;

pub(super) struct Guard<'a> {
    pub desk: &'a Desk,
    pub course: &'a Course,
    /// A failure from before the replay is what it is there to mend.
    pub since: Timestamp,
    /// Whether it has stopped itself before, and was told to go on.
    pub is_resumed: bool,
    /// The records that had a success when it began.
    pub done: Records,
}

impl Guard<'_> {
    /// Waits until each record of the first batch has an outcome, or the contract's time for that is over.
    pub async fn first_batch(&self, first: &Records) -> Result<Option<String>> {
        let until = Instant::now() + self.course.replay.wait().unwrap_or_default();
        loop {
            let news = self.news().await?;
            let is_decided =
                first.clone().without(&self.those(&news, |standing| standing.outcome().is_some())).is_empty();
            let is_over = is_decided || Instant::now() >= until;
            let failed =
                self.those(&news, |standing| standing.is_failure() || (is_over && standing == Standing::Retrying));
            match failure(&failed.among(first)) {
                None if is_over => return self.mismatch(&news).await.map(|(reason, _)| reason),
                None => sleep(LEAST_PAUSE).await,
                reason => return Ok(reason),
            }
        }
    }

    /// Ends only with a reason.
    pub async fn keep_watch(&self, first: &Records) -> Result<String> {
        if first.is_empty() && !self.course.started.run.contract.safety.stop_on_reconciliation_mismatch {
            return std::future::pending().await;
        }
        let mut rows = 0;
        loop {
            let (began, news) = (Instant::now(), self.news().await?);
            let mut waited = Duration::ZERO;
            if std::mem::replace(&mut rows, news.progress.rows) != rows {
                let mut reason = failure(&self.those(&news, Standing::is_failure).among(first));
                if reason.is_none() {
                    (reason, waited) = self.mismatch(&news).await?;
                }
                if let Some(reason) = reason {
                    return Ok(reason);
                }
            }
            sleep((began.elapsed().saturating_sub(waited) * (SHARE - 1)).max(LEAST_PAUSE)).await;
        }
    }

    async fn news(&self) -> Result<Account> {
        self.desk.account_since(&self.course.started, &self.course.cohort, None, self.since).await
    }

    fn those(&self, news: &Account, wanted: impl Fn(Standing) -> bool) -> Records {
        let mut records = Records::default();
        let classes = news.classes.iter().filter(|class| wanted(self.course.started.run.standing(class)));
        classes.for_each(|class| records.add(&class.offsets));
        records
    }

    /// Also returns how long it has waited for the state to settle.
    async fn mismatch(&self, news: &Account) -> Result<(Option<String>, Duration)> {
        let (Self { desk, course, .. }, began) = (self, Instant::now());
        let (contract, decided) =
            (&course.started.run.contract, self.those(news, |standing| standing.outcome().is_some()));
        let (mut keys, mut waited) = (SettledKeys::default(), Duration::ZERO);
        if !contract.safety.stop_on_reconciliation_mismatch
            || contract.own_checks().next().is_none()
            || decided.is_empty()
        {
            return Ok((None, waited));
        }
        let note = |(partition, offset), key: &str| match decided.contains(partition, offset) {
            true => keys.decided(key),
            false if self.done.contains(partition, offset) => {}
            false => keys.waiting(key),
        };
        desk.store.each_business_key(course.started.key, note).await?;
        let (keys, mut is_blind) = (Arc::new(keys), true);
        let checks = contract.own_checks().filter_map(|name| desk.catalogue.checks.get_key_value(name));
        for (name, check) in checks.filter(|_| !keys.is_empty()).collect::<Vec<_>>() {
            let wait = check.settle.saturating_sub(began.elapsed());
            sleep(wait).await;
            waited += wait;
            let parameters = parameters(contract, news.group.clone(), Some(course.started.frozen.scan.planned_at));
            let (hasher, exceptions) =
                (Arc::new(desk.catalogue.secret.hasher()?), desk.started(course.id()).await?.run.exceptions);
            let report = check.run(name, &parameters, hasher, &exceptions, Some(keys.clone())).await;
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
