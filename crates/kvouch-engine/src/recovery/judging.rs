//! Gives a verdict, and keeps its evidence.

use std::sync::Arc;

use kvouch_core::Timestamp;
use kvouch_core::recovery::replay::ReplayProgress;
use kvouch_core::recovery::{Account, Act, CheckReport, Cohort, Evidence, Findings, Run, Status};
use kvouch_store::RunPart;

use super::catalogue::parameters;
use super::{BadInput, Desk, Result, Sealed, Started, damaged, json, now};

/// What the checks found, and how many rows the log had then.
pub(super) type Measured = (u64, Vec<CheckReport>);

pub(super) fn assess(
    Started { run, frozen, .. }: Started,
    cohort: &Cohort,
    Account { group, classes, figures, .. }: Account,
    replay: Option<ReplayProgress>,
    now: Timestamp,
    measured: &[CheckReport],
) -> Evidence {
    let Run { contract, dry_run, closed_at, acts, exceptions, .. } = run;
    let findings = Findings {
        contract,
        dry_run,
        frozen,
        closed_at,
        acts,
        exceptions,
        replay,
        cohort: cohort.all(),
        records: classes,
    };
    let verdict = findings.judge(now, group, (figures.outside_cohort, figures.other_groups), measured);
    Evidence { verdict, findings }
}

impl Desk {
    /// `group` counts where the contract names none, and from now on. A closed run's verdict does not change.
    pub async fn verdict(&self, id: &str, group: Option<String>, by: &str) -> Result<Sealed> {
        self.judge(id, group, by, &mut None).await
    }

    /// The checks are not run again if `last` has them, and no decision has come since.
    pub(super) async fn judge(
        &self,
        id: &str,
        group: Option<String>,
        by: &str,
        last: &mut Option<Measured>,
    ) -> Result<Sealed> {
        let mut started = self.started(id).await?;
        if started.run.sealed.is_some() {
            return self.sealed_evidence(id).await;
        }
        let cohort = self.cohort(started.key).await?;
        let account = self.account(&started, &cohort, group.clone()).await?;
        if let Some(group) =
            group.filter(|_| started.run.contract.consumer_group.is_none() && started.run.chosen_group.is_none())
        {
            if account.progress.rows == 0 {
                return Err(BadInput(format!("group {group} has no decision in run {id}, so it can't be chosen")));
            }
            let choose = |run: &mut Run| {
                run.acts.push(Act {
                    at: now(),
                    by: by.into(),
                    action: "chose the group".into(),
                    note: Some(group.clone()),
                });
                run.chosen_group = Some(group.clone());
                Ok(None)
            };
            self.change(id, choose).await?;
            started = self.started(id).await?;
        }
        let key = self.catalogue.sign_off.key_to_seal(&started.run)?;
        // A sink that catches up while the checks run must not be judged as if it had had that time.
        let now = now();
        let measured = match last.take().filter(|(rows, _)| *rows == account.progress.rows) {
            Some(same) => same,
            None => (account.progress.rows, self.measure(&started, &account).await?),
        };
        let (_, measured) = last.insert(measured);
        let replay = self.replay_progress(started.key).await?;
        let status =
            Status { replay: replay.clone(), ..started.run.status(&started.frozen.scan, &account, now, false) };
        let (progress, closed_at) = (account.progress.clone(), started.run.closed_at);
        let evidence = assess(started, &cohort, account, replay, now, measured);
        let sealed = Sealed::new(&evidence, key.as_ref());
        let keep = |run: &mut Run| {
            let is_outdated = run.judged.as_ref().is_some_and(|other| (other.rows, other.at) > (progress.rows, now));
            if run.closed_at != closed_at || run.sealed.is_some() || (is_outdated && closed_at.is_none()) {
                return Ok(None);
            }
            run.note_verdict(&evidence.verdict, progress.rows);
            if closed_at.is_some() {
                let mut status = status.clone();
                run.restate(&mut status, progress.rows);
                run.sealed = Some((status, progress.clone()));
            }
            Ok(Some(json(&sealed).into_bytes()))
        };
        self.change(id, keep).await?;
        // Somebody else may have sealed it first, and there is only one last word.
        if closed_at.is_some() { self.sealed_evidence(id).await } else { Ok(sealed) }
    }

    async fn sealed_evidence(&self, id: &str) -> Result<Sealed> {
        self.evidence(id).await?.ok_or_else(|| damaged("evidence", "it is gone"))
    }

    /// That of the last verdict.
    pub async fn evidence(&self, id: &str) -> Result<Option<Sealed>> {
        let bytes = self.store.run_part(self.started(id).await?.key, RunPart::Evidence).await?;
        bytes.map(|bytes| serde_json::from_slice(&bytes).map_err(|error| damaged("evidence", error))).transpose()
    }

    async fn measure(&self, Started { run, frozen, .. }: &Started, account: &Account) -> Result<Vec<CheckReport>> {
        let started_at = frozen.scan.planned_at;
        let (parameters, mut reports) =
            (parameters(&run.contract, account.group.clone(), Some(started_at)), Vec::new());
        for name in run.contract.own_checks() {
            let Some(check) = self.catalogue.checks.get(name) else {
                reports.push(CheckReport {
                    problem: Some("the config has no such check".into()),
                    ..CheckReport::new(name)
                });
                continue;
            };
            let report =
                check.run(name, &parameters, Arc::new(self.catalogue.secret.hasher()?), &run.exceptions, None).await;
            let quiet_since = account.progress.last_decision_at.unwrap_or(started_at);
            let settles_at = (!check.settle.is_zero()).then(|| quiet_since.plus(check.settle.as_secs_f64()));
            reports.push(CheckReport { settles_at, ..report });
        }
        Ok(reports)
    }
}
