//! Gives a verdict, and keeps its evidence.

use futures_util::future::OptionFuture;
use kvouch_core::Timestamp;
use kvouch_core::recovery::{
    Account, Actor, CheckReport, Cohort, Evidence, Findings, RULES, ReplayProgress, Ruling, Run, VerdictReport,
};
use kvouch_sources::off_thread;

use super::clusters::Clusters;
use super::measurement::Measurement;
use super::runs::{Runs, Started, json, now};
use super::topic_ids::topic_problem;
use super::unread_copies::unread_copies;
use super::{BadInput, EvidenceFile, Result, damaged};

fn assess(
    Started { run, frozen, .. }: Started,
    cohort: &Cohort,
    Account { group, classes, figures, rejections, .. }: Account,
    replay: Option<ReplayProgress>,
    now: Timestamp,
    Measurement { checks, keys, topic_problem, unread_copies, .. }: Measurement,
) -> Evidence {
    let Run { contract, dry_run, closed_at, acts, exceptions, waivers, amendments, verdicts, .. } = run;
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
        rules: RULES,
        waivers,
        amendments,
        earlier_verdicts: verdicts,
        rejections,
        keys,
        topic_problem,
        unread_copies,
    };
    Evidence { verdict: findings.judge(now, group, figures, &checks), findings }
}

pub struct Checklist {
    pub verdict: VerdictReport,
    pub checks_ran_at: Option<Timestamp>,
    pub has_evidence: bool,
    pub evidence_verdict: Option<Ruling>,
    pub evidence_at: Option<Timestamp>,
}

#[derive(Clone)]
pub struct Verdicts {
    pub(super) runs: Runs,
    pub(super) clusters: Clusters,
}

impl Verdicts {
    /// `group` counts where the contract names none, and from now on. A closed run's verdict does not change.
    pub async fn verdict(&self, id: &str, group: Option<String>, by: &Actor) -> Result<EvidenceFile> {
        self.judge(id, group, by, &mut None).await
    }

    /// The checks are not run again if `last` has them, and no decision has come since.
    pub(super) async fn judge(
        &self,
        id: &str,
        group: Option<String>,
        by: &Actor,
        last: &mut Option<Measurement>,
    ) -> Result<EvidenceFile> {
        let mut started = self.runs.started(id).await?;
        if started.run.sealed.is_some() {
            return self.final_evidence(id).await;
        }
        let cohort = self.runs.cohort(started.key).await?;
        // Counting the decisions leaves a core free for the keys that the checks will need.
        let needs_keys = last.is_none() && self.runs.has_check_by_key(&started);
        let loading = OptionFuture::from(needs_keys.then(|| self.runs.cohort_keys(&started)));
        let (account, keys) = tokio::join!(self.runs.account(&started, &cohort, group.clone()), loading);
        let (account, keys) = (account?, keys.transpose()?);
        if let Some(group) = group.filter(|_| started.run.group().is_none()) {
            if account.progress.rows == 0 {
                return Err(BadInput(format!("group {group} has no decision in run {id}, so it can't be chosen")));
            }
            let choose = |run: &mut Run| {
                run.acts.push(by.act(now(), "chose the group", Some(group.clone())));
                run.chosen_group = Some(group.clone());
                Ok(None)
            };
            self.runs.change(id, choose).await?;
            started = self.runs.started(id).await?;
        }
        let key = self.runs.catalogue.sign_off.key_to_seal(&started.run)?;
        // A sink that catches up while the checks run must not be judged as if it had had that time.
        let now = now();
        let measured = match last.take().filter(|last| last.rows == account.progress.rows) {
            Some(same) => same,
            None => {
                // The commits come first, so that the checks see the effect of every copy that counts as read.
                let unread_copies = unread_copies(&self.runs, &started, account.group.as_deref()).await?;
                let (measured, problem) = tokio::join!(
                    self.runs.measure(&started, &account, keys),
                    topic_problem(&self.runs, &self.clusters, &started)
                );
                Measurement { topic_problem: problem?, unread_copies, ..measured? }
            }
        };
        let (measured, acts) = (last.insert(measured).clone(), started.run.acts.len());
        let observed = measured.observed.clone();
        let account = match std::mem::replace(&mut started.run.observed, observed.clone()) {
            before if before == observed => account,
            _ => self.runs.account(&started, &cohort, None).await?,
        };
        let replay = self.runs.replay_progress(started.key).await?;
        let status = started.run.status(&account, replay.clone(), now, false);
        let (progress, closed_at) = (account.progress.clone(), started.run.closed_at);
        let assessing = off_thread(move || {
            let evidence = assess(started, &cohort, account, replay, now, measured);
            (EvidenceFile::new(&evidence, key.as_ref()), evidence)
        });
        let (file, evidence) = assessing.await;
        let keep = |run: &mut Run| {
            let is_outdated = run.judged.as_ref().is_some_and(|other| (other.rows, other.at) > (progress.rows, now));
            if run.closed_at != closed_at || run.sealed.is_some() || (is_outdated && closed_at.is_none()) {
                return Ok(None);
            }
            run.observed = observed.clone();
            run.note_verdict(&evidence, progress.rows, &by.name);
            // An action while the checks ran is not in this verdict.
            run.judged.iter_mut().for_each(|judged| judged.is_current = run.acts.len() == acts);
            if closed_at.is_some() {
                let mut status = status.clone();
                run.restate(&mut status, progress.rows);
                run.sealed = Some((status, progress.clone()));
            }
            Ok(Some(json(&file).into_bytes()))
        };
        self.runs.change(id, keep).await?;
        // Somebody else may have stored the final evidence first, and only theirs counts.
        if closed_at.is_some() { self.final_evidence(id).await } else { Ok(file) }
    }

    async fn final_evidence(&self, id: &str) -> Result<EvidenceFile> {
        self.runs.evidence(id).await?.ok_or_else(|| damaged("evidence", "it is gone"))
    }

    /// How the run's definition of done stands, without running a check.
    pub async fn checklist(&self, id: &str) -> Result<Checklist> {
        let started = self.runs.started(id).await?;
        if started.run.sealed.is_some() {
            let verdict = self.final_evidence(id).await?.open()?.verdict;
            let (evidence_verdict, evidence_at) = (Some(verdict.verdict), Some(verdict.judged_at));
            return Ok(Checklist {
                checks_ran_at: evidence_at,
                verdict,
                has_evidence: true,
                evidence_verdict,
                evidence_at,
            });
        }
        let last =
            self.runs.evidence(id).await?.map(|file| file.open().map(|evidence| evidence.verdict)).transpose()?;
        let (cohort, now, has_evidence) = (self.runs.cohort(started.key).await?, now(), last.is_some());
        let (evidence_verdict, evidence_at) = last.as_ref().map(|last| (last.verdict, last.judged_at)).unzip();
        let (account, problem) = self.runs.account_or_blank(&started, &cohort).await?;
        if let Some(why) = problem {
            let verdict =
                assess(started, &cohort, account, None, now, Measurement::default()).verdict.without_account(&why);
            return Ok(Checklist { verdict, checks_ran_at: None, has_evidence, evidence_verdict, evidence_at });
        }
        let judged = started.run.current_verdict(account.progress.rows);
        let checks_ran_at = judged.map(|judged| judged.at);
        let measured = judged.map_or_else(Measurement::default, |judged| {
            // Only the evidence has the examples, and another verdict may just have replaced it.
            let checks = last.filter(|last| last.judged_at == judged.at).map(|last| last.checks);
            let checks = checks.unwrap_or_else(|| judged.checks.clone());
            let checks = checks.into_iter().map(|check| unless_premature(check, judged.at, now)).collect();
            Measurement {
                rows: judged.rows,
                checks,
                keys: judged.keys.clone(),
                topic_problem: judged.topic_problem.clone(),
                unread_copies: judged.unread_copies,
                ..Measurement::default()
            }
        });
        let replay = self.runs.replay_progress(started.key).await?;
        let verdict = assess(started, &cohort, account, replay, now, measured).verdict;
        Ok(Checklist { verdict, checks_ran_at, has_evidence, evidence_verdict, evidence_at })
    }
}

/// Mismatches that were found while a sink could still catch up must not turn into a failure by growing old.
fn unless_premature(check: CheckReport, ran_at: Timestamp, now: Timestamp) -> CheckReport {
    let is_premature = check.mismatches > Some(0) && check.settles_at.is_some_and(|at| ran_at < at && at <= now);
    let problem = is_premature.then(|| format!("{}, and it has not been run since", check.reason));
    CheckReport { problem: check.problem.clone().or(problem), ..check }
}
