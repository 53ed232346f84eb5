//! What people do to a run that has started. Each is noted with who did it.

use kvouch_core::recovery::{Act, Class, Exception, Records, ReplayState, Ruling, Run, SourceRange, Status, clean};
use kvouch_core::{OffsetRange, words};
use kvouch_store::LogRow;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::matching::unique_events;
use super::runs::{Runs, Started, now, refuse_closed};
use super::verdicts::Verdicts;
use super::{BadInput, Refused, Result};

const LONGEST_TEXT: usize = 1024;
const MOST_ACTS: usize = 10_000;
const ROWS_AT_ONCE: usize = 20_000;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    /// Gives failed and quarantined records an owner. With neither list, all that have none.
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
    Stop,
    Resume,
    Close {
        #[serde(default)]
        unproven: bool,
        /// A second person. The name is not authenticated.
        #[serde(default)]
        approver: Option<String>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Order")]
pub struct ActionRequest {
    pub by: String,
    #[serde(default)]
    pub note: Option<String>,
    #[serde(flatten)]
    pub action: Action,
}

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
        let (started, by) = (self.runs.started(id).await?, text("who does it", &by)?);
        let note = note.map(|note| text("the note", &note)).transpose()?;
        // A close that was cut off is finished by the next.
        if !matches!(action, Action::Close { .. }) || started.run.sealed.is_some() {
            refuse_closed(&started.run)?;
        }
        let is_close = matches!(action, Action::Close { .. });
        if started.run.acts.len() >= MOST_ACTS && !is_close {
            let most = words::count(MOST_ACTS as u64);
            return Err(Refused(format!("run {id} has had {most} actions, and can only be closed")));
        }
        let replay = self.runs.replay_progress(started.key).await?.filter(|_| started.run.closed_at.is_none());
        if is_close && replay.is_some_and(|replay| replay.state == ReplayState::Sending) {
            let why = format!("run {id} is being replayed, and its evidence would be out of date: `stop` it first");
            return Err(Refused(why));
        }
        let (mut exceptions, mut measured, mut approver) = (Vec::new(), None, None);
        if let Action::Close { approver: named, .. } = &action {
            approver = named.as_deref().map(|name| text("the approver", name)).transpose()?;
            self.runs.catalogue.sign_off.allows_close(&started.run, &by, approver.as_deref())?;
        }
        let done = match &action {
            Action::Assign { owner, ranges, event_ids } => {
                self.assign(&started, &text("the owner", owner)?, ranges, event_ids.clone()).await?
            }
            Action::Except { check, name, key_hashes } => {
                exceptions = except(&started.run, check, &text("an exception's name", name)?, key_hashes)?;
                format!("excepted {} of {check} as {}", words::counted(exceptions.len() as u64, "key"), name.trim())
            }
            Action::Stop => "stopped".into(),
            Action::Resume => "resumed".into(),
            Action::Close { unproven: false, .. } if started.run.closed_at.is_none() => {
                let verdict = self.verdicts.judge(id, None, &by, &mut measured).await?.open()?.verdict.verdict;
                if verdict != Ruling::Proven {
                    let why = format!("the verdict on run {id} is {}, so it stays open", verdict.name());
                    return Err(Refused(format!("{why}: `--unproven` closes it even so")));
                }
                String::new()
            }
            // The final evidence needs an account, so a run that can't be counted stays open.
            Action::Close { .. } => self.runs.status(id, None).await.map(|_| String::new())?,
        };
        let edit = |run: &mut Run| {
            match action {
                Action::Close { .. } => {
                    return self
                        .runs
                        .catalogue
                        .sign_off
                        .close(run, &by, approver.as_deref(), note.clone())
                        .map(|()| None);
                }
                _ if run.closed_at.is_some() => refuse_closed(run)?,
                Action::Stop | Action::Resume => run.is_stopped = matches!(action, Action::Stop),
                _ => run.exceptions.extend(exceptions.iter().cloned()),
            }
            run.acts.push(Act { at: now(), by: by.clone(), action: done.clone(), note: note.clone() });
            Ok(None)
        };
        self.runs.change(id, edit).await?;
        if let Action::Close { unproven, .. } = action {
            let verdict = self.verdicts.judge(id, None, &by, &mut measured).await?.open()?.verdict.verdict;
            if verdict != Ruling::Proven && !unproven {
                let verdict = verdict.name();
                return Err(Refused(format!("run {id} changed while it was closed, and is closed as {verdict}")));
            }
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
            false => class.decisions.state(None, true).is_failure(),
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
