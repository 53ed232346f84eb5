//! How a run's definition of done stands now, without running a check.

use kvouch_core::Timestamp;
use kvouch_core::recovery::{CheckReport, VerdictReport};
use schemars::JsonSchema;
use serde::Serialize;

use super::judging::assess;
use super::{BadInput, Desk, Result, damaged, now};

/// Later than any decision.
const NEVER_SECONDS: f64 = 1e9;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Checklist {
    /// From the decisions that there are now. It is not kept, and is no evidence.
    pub verdict: VerdictReport,
    /// When the last verdict was given. Null unless that was on these very decisions.
    pub checks_ran_at: Option<Timestamp>,
    /// Whether the run has had a verdict.
    pub has_evidence: bool,
}

impl Desk {
    pub async fn checklist(&self, id: &str) -> Result<Checklist> {
        let started = self.started(id).await?;
        let last = self.evidence(id).await?.map(|sealed| sealed.open().map(|evidence| evidence.verdict));
        let last = last.transpose().map_err(|error| damaged("evidence", error))?;
        let has_evidence = last.is_some();
        if started.run.sealed.is_some() {
            let verdict = last.ok_or_else(|| damaged("evidence", "it is gone"))?;
            return Ok(Checklist { checks_ran_at: Some(verdict.judged_at), verdict, has_evidence });
        }
        let (cohort, now) = (self.cohort(started.key).await?, now());
        let account = match self.account(&started, &cohort, None).await {
            // Several groups have decided, and none has been chosen.
            Err(BadInput(why)) => {
                let blank = self.account_since(&started, &cohort, None, now.plus(NEVER_SECONDS)).await?;
                let verdict = assess(started, &cohort, blank, None, now, &[]).verdict.without_account(&why);
                return Ok(Checklist { verdict, checks_ran_at: None, has_evidence });
            }
            account => account?,
        };
        let judged = started.run.judged.as_ref().filter(|judged| judged.rows == account.progress.rows);
        let checks_ran_at = judged.map(|judged| judged.at);
        let measured = judged.map_or_else(Vec::new, |judged| {
            // Only the evidence has the examples, and another verdict may just have replaced it.
            let checks = last.filter(|last| last.judged_at == judged.at).map(|last| last.checks);
            let checks = checks.unwrap_or_else(|| judged.checks.clone());
            checks.into_iter().map(|check| unless_premature(check, judged.at, now)).collect()
        });
        let verdict = assess(started, &cohort, account, None, now, &measured).verdict;
        Ok(Checklist { verdict, checks_ran_at, has_evidence })
    }
}

/// Mismatches that were found while a sink could still catch up must not turn into a failure by growing old.
fn unless_premature(check: CheckReport, ran_at: Timestamp, now: Timestamp) -> CheckReport {
    let is_premature = check.mismatches > Some(0) && check.settles_at.is_some_and(|at| ran_at < at && at <= now);
    let problem = is_premature.then(|| format!("{}, and it has not been run since", check.reason));
    CheckReport { problem: check.problem.clone().or(problem), ..check }
}
