//! What people do to a run that has started. Each is noted with who did it.

use kvouch_core::recovery::{
    Actor, Amendment, Approval, Class, Exception, Records, ReplayState, Run, SourceRange, Status,
};
use kvouch_core::recovery::{NotCovered, Waiver, clean, waivable};
use kvouch_core::{OffsetRange, words};
use kvouch_store::LogRow;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check_definition::change;
use super::matching::unique_events;
use super::runs::{Runs, Started, now, refuse_closed};
use super::sign_off::refuse_own_approval;
use super::verdicts::Verdicts;
use super::{BadInput, Refused, Result};

const LONGEST_TEXT: usize = 1024;
const MOST_ACTS: usize = 10_000;
const ROWS_AT_ONCE: usize = 20_000;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    /// Gives failed and quarantined records an owner. With neither list, all that have none; or, in a run by
    /// observation, all wrong rows that no replay mends.
    Assign {
        owner: String,
        #[serde(default)]
        ranges: Vec<SourceRange>,
        #[serde(default)]
        event_ids: Vec<String>,
    },
    /// Lets keys of a check differ.
    Except {
        check: String,
        name: String,
        key_hashes: Vec<String>,
    },
    /// Lets the run pass in spite of a gap. The note is the reason.
    Waive {
        gap: String,
    },
    /// Accepts the config's definition of a check in place of the frozen one. The note is the reason.
    Amend {
        check: String,
    },
    /// Consents to a close of the run as it stands.
    Approve,
    Stop,
    Resume,
    Close {
        #[serde(default)]
        unproven: bool,
        /// A second person. Through a server, the name of a token that has approved.
        #[serde(default)]
        approver: Option<String>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Order")]
pub struct ActionRequest {
    /// A server takes the name of the request's token instead.
    #[serde(default)]
    pub by: Actor,
    /// For the evidence.
    #[serde(default)]
    pub note: Option<String>,
    #[serde(flatten)]
    pub action: Action,
}

type Edit = Box<dyn Fn(&mut Run) + Send + Sync>;

pub(super) fn text(what: &str, text: &str) -> Result<String> {
    match text.trim() {
        text if text.is_empty() || text.len() > LONGEST_TEXT => {
            Err(BadInput(format!("{what} must be text of 1 to {LONGEST_TEXT} bytes")))
        }
        text => Ok(clean(text.into())),
    }
}

#[derive(Clone)]
pub struct Actions {
    pub(super) runs: Runs,
    pub(super) verdicts: Verdicts,
}

impl Actions {
    pub async fn act(&self, id: &str, ActionRequest { by, note, action }: ActionRequest) -> Result<Status> {
        let (started, by) = (self.runs.started(id).await?, Actor { name: text("who does it", &by.name)?, ..by });
        let note = note.map(|note| text("the note", &note)).transpose()?;
        if let Action::Close { unproven, approver } = action {
            return self.close(started, &by, (unproven, approver), note).await;
        }
        refuse_closed(&started.run)?;
        if started.run.acts.len() >= MOST_ACTS {
            let most = words::count(MOST_ACTS as u64);
            return Err(Refused(format!("run {id} has had {most} actions, and can only be closed")));
        }
        let (done, apply) = self.prepare(&started, &by, action, note.as_deref()).await?;
        let edit = |run: &mut Run| {
            refuse_closed(run)?;
            apply(run);
            run.acts.push(by.act(now(), &done, note.clone()));
            Ok(None)
        };
        self.runs.change(id, edit).await?;
        self.runs.status(id, None).await
    }

    /// What the evidence will say was done, and the change to the run.
    async fn prepare(
        &self,
        started: &Started,
        by: &Actor,
        action: Action,
        note: Option<&str>,
    ) -> Result<(String, Edit)> {
        let reason = || note.ok_or_else(|| BadInput("the evidence needs the reason: give it with --note".into()));
        let outdating = |edit: Edit| -> Edit {
            Box::new(move |run| {
                edit(run);
                run.outdate();
            })
        };
        Ok(match action {
            Action::Assign { owner, ranges, event_ids }
                if ranges.is_empty() && event_ids.is_empty() && started.run.contract.observer().is_some() =>
            {
                let (owner, check) = (text("the owner", &owner)?, started.run.contract.observer().unwrap_or_default());
                let hashes = self.runs.observe(started).await?.map(|now| now.repair.by_hand).unwrap_or_default();
                if hashes.is_empty() {
                    return Err(Refused("no row without an owner is beyond what a replay can mend".into()));
                }
                let exceptions =
                    except(&started.run, check, &format!("no replay mends it, and {owner} owns it"), &hashes)?;
                let keys = words::counted(hashes.len() as u64, "key");
                let done = format!("assigned {keys} of {check} that no replay mends to {owner}");
                (done, outdating(Box::new(move |run| run.exceptions.extend(exceptions.clone()))))
            }
            Action::Assign { owner, ranges, event_ids } => {
                (self.assign(started, &text("the owner", &owner)?, &ranges, event_ids).await?, Box::new(|_| {}))
            }
            Action::Except { check, name, key_hashes } => {
                let exceptions = except(&started.run, &check, &text("an exception's name", &name)?, &key_hashes)?;
                let done = format!(
                    "excepted {} of {check} as {}",
                    words::counted(exceptions.len() as u64, "key"),
                    name.trim()
                );
                (done, outdating(Box::new(move |run| run.exceptions.extend(exceptions.clone()))))
            }
            Action::Waive { gap } => {
                let what = waivable(&gap).map_err(|why| BadInput(format!("a run {why}")))?.name();
                let up_to = self.size_of_gap(&started.run, what).await?;
                let waiver = Waiver { what: what.into(), reason: reason()?.into(), by: Some(by.name.clone()), up_to };
                (format!("waived {what}"), outdating(Box::new(move |run| run.waivers.push(waiver.clone()))))
            }
            Action::Amend { check } => {
                let mut own = self.runs.catalogue.definitions(&started.run.contract)?;
                let absent = || BadInput(format!("the contract and the config do not both have a check {check:?}"));
                let (definition, _) = (own.remove(&check).ok_or_else(absent)?, reason()?);
                let what = started.run.definition_of(&check).and_then(|before| change(before, &definition));
                let done = format!(
                    "changed check {check} ({})",
                    what.ok_or_else(|| Refused(format!("check {check} has not changed")))?
                );
                let amendment = Amendment { at: now(), by: by.name.clone(), check, definition };
                (done, outdating(Box::new(move |run| run.amendments.push(amendment.clone()))))
            }
            Action::Approve => {
                refuse_own_approval(&started.run, None, &by.name)?;
                let approval = Approval {
                    by: by.name.clone(),
                    is_authenticated: by.is_authenticated,
                    rows: self.rows(started).await?,
                };
                ("approved the run as it stood".into(), Box::new(move |run| run.approval = Some(approval.clone())))
            }
            Action::Stop => ("stopped".into(), Box::new(|run| run.is_stopped = true)),
            Action::Resume => ("resumed".into(), Box::new(|run| run.is_stopped = false)),
            Action::Close { .. } => unreachable!("a close is more than a change to the run"),
        })
    }

    /// None for a gap that is not known yet, or has no size. Only a verdict can count keys, so the last one may stand in.
    async fn size_of_gap(&self, run: &Run, what: &str) -> Result<Option<u64>> {
        let size = |gaps: &[NotCovered]| {
            let blocking = gaps.iter().filter(|gap| gap.what == what && gap.blocks_pass);
            blocking.filter_map(|gap| gap.count).reduce(u64::saturating_add)
        };
        let current = self.verdicts.checklist(&run.contract.id).await?.verdict.not_covered;
        Ok(size(&current).or_else(|| size(&run.judged.as_ref()?.not_covered)))
    }

    async fn rows(&self, started: &Started) -> Result<u64> {
        Ok(self.runs.account(started, &self.runs.cohort(started.key).await?, None).await?.progress.rows)
    }

    /// A close that was cut off is finished by the next.
    async fn close(
        &self,
        started: Started,
        by: &Actor,
        (unproven, named): (bool, Option<String>),
        note: Option<String>,
    ) -> Result<Status> {
        let (run, sign_off, mut measured) = (&started.run, &self.runs.catalogue.sign_off, None);
        let (id, is_open) = (&run.contract.id, run.closed_at.is_none());
        if run.sealed.is_some() {
            refuse_closed(run)?;
        }
        if is_open
            && self.runs.replay_progress(started.key).await?.is_some_and(|replay| replay.state == ReplayState::Sending)
        {
            return Err(Refused(format!(
                "run {id} is being replayed, and its evidence would be out of date: `stop` it first"
            )));
        }
        // The final evidence needs an account, so a run that can't be counted stays open.
        let (rows, named) = (self.rows(&started).await?, named.map(|name| text("the approver", &name)).transpose()?);
        let approver = sign_off.approver(run, by, named.as_deref(), rows)?;
        sign_off.require_signing_key(run)?;
        if is_open && !unproven {
            self.runs.wait_for_copies(&started).await?;
            let report = self.verdicts.judge(id, None, by, &mut measured).await?.open()?.verdict;
            if !report.verdict.passes() {
                let checks =
                    report.checks.iter().map(|one| (one.result, format!("check {}: {}", one.name, one.reason)));
                let conditions = report.definition_of_done.iter().map(|one| (one.result, one.reason.clone()));
                let worst = conditions.chain(checks).max_by_key(|(result, _)| *result).map(|(_, why)| why);
                let why =
                    format!("the verdict on run {id} is {} ({})", report.verdict.name(), worst.unwrap_or_default());
                return Err(Refused(format!("{why}, so it stays open: `--unproven` closes it even so")));
            }
        }
        self.runs.change(id, |run| sign_off.close(run, by, approver.as_ref(), note.clone()).map(|()| None)).await?;
        let verdict = self.verdicts.judge(id, None, by, &mut measured).await?.open()?.verdict.verdict;
        if !verdict.passes() && !unproven {
            return Err(Refused(format!("run {id} changed while it was closed, and is closed as {}", verdict.name())));
        }
        self.runs.status(id, None).await
    }

    async fn assign(
        &self,
        started: &Started,
        owner: &str,
        ranges: &[SourceRange],
        mut ids: Vec<String>,
    ) -> Result<String> {
        let (given, is_for_all) = (ids.clone(), ranges.is_empty() && ids.is_empty());
        self.runs.catalogue.secret.hide_event_ids(&started.run, ids.iter_mut())?;
        let by_id =
            unique_events(&self.runs.store, started.key, ids.iter().map(|id| clean(id.into())).collect()).await?;
        if let Some((id, _)) = given.iter().zip(&ids).find(|(_, id)| !by_id.contains_key(*id)) {
            return Err(BadInput(format!("the cohort has no record with the event id {id:?}, or several")));
        }
        let named = by_id.into_values().map(|(partition, offset)| OffsetRange { partition, from: offset, to: offset });
        let sound = ranges.iter().copied().filter(|range| range.to < u64::MAX && range.from <= range.to);
        let ranges: Vec<OffsetRange> = sound.map(OffsetRange::from).chain(named).collect();
        let (account, mut failed) =
            (self.runs.account(started, &self.runs.cohort(started.key).await?, None).await?, Records::default());
        // A record that is still retried may be given an owner for when it fails.
        let may_have_one = |class: &&Class| match is_for_all {
            true => started.run.state_of(class).is_failure() && class.owner.is_none(),
            false => class.state(None, true).is_failure(),
        };
        account.classes.iter().filter(may_have_one).for_each(|class| failed.add(&class.offsets));
        let is_named = |(partition, offset): &(i32, _)| {
            is_for_all
                || ranges.iter().any(|range| range.partition == *partition && (range.from..=range.to).contains(offset))
        };
        let (mut records, mut count, now) = (failed.iter().filter(is_named).peekable(), 0, now());
        while records.peek().is_some() {
            let assignment = |record| LogRow::assignment(started.key, record, owner, now);
            let rows: Vec<LogRow> = records.by_ref().take(ROWS_AT_ONCE).map(assignment).collect();
            count += rows.len() as u64;
            self.runs.store.add_to_log(started.key, rows).await?;
        }
        match count {
            0 if is_for_all => Err(Refused("no record has failed without an owner".into())),
            0 => Err(Refused("none of those records has failed or is quarantined".into())),
            _ => Ok(format!("assigned {} to {owner}", words::counted(count, "record"))),
        }
    }
}

fn except(run: &Run, check: &str, name: &str, key_hashes: &[String]) -> Result<Vec<Exception>> {
    if run.contract.own_checks().all(|own| own != check) {
        return Err(BadInput(format!("run {} has no check {check:?} that is not built in", run.contract.id)));
    }
    let is_hash = |hash: &String| hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    if key_hashes.is_empty() || !key_hashes.iter().all(is_hash) {
        return Err(BadInput("a key's hash has 64 hexadecimal digits, as a verdict's mismatches give it".into()));
    }
    let exception = |hash: &String| Exception { check: check.into(), name: name.into(), key_hash: hash.to_lowercase() };
    Ok(key_hashes.iter().map(exception).collect())
}
