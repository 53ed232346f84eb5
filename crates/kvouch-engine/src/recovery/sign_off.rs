//! What the config asks of a close: a second name, and a signature.

use std::path::PathBuf;
use std::time::Duration;

use kvouch_core::recovery::{Actor, Run, Signatories};

use super::{BadInput, Refused, Result, SigningKey};
use crate::Clock;

pub struct SignOff {
    pub requires_approver: bool,
    /// The key is read only when it is needed, so that a config can be shared with those who may not sign.
    pub signing_key: Option<PathBuf>,
    /// How long a closed run keeps its cohort and decisions. None is for ever.
    pub retention: Option<Duration>,
}

impl SignOff {
    pub fn key(&self) -> Result<Option<SigningKey>> {
        let key = self.signing_key.as_deref().map(SigningKey::read).transpose();
        key.map_err(|why| BadInput(format!("`recovery.signing_key`: {why}")))
    }

    /// Who approves a close. `named` is the approver that the request names, and `log_rows` the size of the decision log.
    pub(super) fn approver(&self, run: &Run, by: &Actor, named: Option<&str>, log_rows: u64) -> Result<Option<Actor>> {
        let (id, frozen) = (&run.contract.id, run.frozen.as_ref());
        let stored = run
            .approval
            .as_ref()
            .filter(|stored| stored.rows == log_rows && (stored.is_authenticated || !by.is_authenticated));
        let stored = stored.filter(|stored| named.is_none_or(|named| named == stored.by));
        let how = format!("they run `kvouch recovery approve {id}`, after its last decision and action");
        let approver = match (stored, named) {
            _ if run.closed_at.is_some() => return Ok(named.map(Actor::from)),
            (Some(stored), _) => Some(Actor { name: stored.by.clone(), is_authenticated: stored.is_authenticated }),
            (None, Some(named)) if by.is_authenticated => {
                return Err(BadInput(format!("no token called {named} has approved run {id} as it stands: {how}")));
            }
            (None, named) => named.map(Actor::from),
        };
        match &approver {
            Some(approver) => refuse_own_approval(run, Some(&by.name), &approver.name)?,
            None if self.requires_approver || frozen.is_some_and(|frozen| frozen.requires_approver) => {
                let or = if by.is_authenticated { "" } else { ", or you name them with `--approver`" };
                return Err(BadInput(format!(
                    "run {id} is under `recovery.require_approver`, and needs a second person: {how}{or}"
                )));
            }
            None => {}
        }
        Ok(approver)
    }

    /// A close can't be undone, so its key is tried first.
    pub(super) fn require_signing_key(&self, run: &Run) -> Result<()> {
        let is_required =
            run.closed_at.is_none() && run.frozen.as_ref().is_some_and(|frozen| frozen.requires_signature);
        if self.key()?.is_none() && is_required {
            return Err(BadInput(format!(
                "run {} began under `recovery.signing_key`, and this config has none: close it with that --config",
                run.contract.id
            )));
        }
        Ok(())
    }

    /// The run may have been closed under another config. Only a closed run's evidence is signed.
    pub(super) fn key_to_seal(&self, run: &Run) -> Result<Option<SigningKey>> {
        match run.closed_at.map(|_| self.key()).transpose()? {
            Some(None) if run.must_be_signed => Err(Refused(format!(
                "run {} is closed, and its evidence has yet to be signed: close it again with a `recovery.signing_key`",
                run.contract.id
            ))),
            key => Ok(key.flatten()),
        }
    }

    /// A run that is closed already keeps the names that it was closed with.
    pub(super) fn close(
        &self,
        run: &mut Run,
        by: &Actor,
        approver: Option<&Actor>,
        note: Option<String>,
    ) -> Result<()> {
        if run.closed_at.is_none() {
            run.close(Clock::default().now(), by, approver, note);
            run.must_be_signed = self.signing_key.is_some();
        } else if approver.is_some_and(|one| Some(&*one.name) != Signatories::of(&run.acts).approved_by) {
            return Err(Refused(format!("run {} has been closed already, without that approver", run.contract.id)));
        }
        Ok(())
    }
}

pub(super) fn refuse_own_approval(run: &Run, closed_by: Option<&str>, approver: &str) -> Result<()> {
    let names = Signatories { closed_by, approved_by: Some(approver), ..Signatories::of(&run.acts) };
    let what = match (names.are_one_person(), names.is_approved_by_starter()) {
        (true, _) => "closes",
        (_, true) => "has started",
        _ => return Ok(()),
    };
    Err(BadInput(format!("{approver} {what} run {}, so its approver must be somebody else", run.contract.id)))
}
