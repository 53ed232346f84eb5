//! What the config asks of a close: a second name, and a signature.

use std::path::PathBuf;
use std::time::Duration;

use kvouch_core::recovery::{Run, Signatories};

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

    /// A close can't be undone, so all that could spoil it is tried first.
    pub(super) fn allows_close(&self, run: &Run, by: &str, approver: Option<&str>) -> Result<()> {
        let id = &run.contract.id;
        if (Signatories { closed_by: Some(by), approved_by: approver }).are_one_person() {
            return Err(BadInput(format!("{by} closes run {id}, so its approver must be somebody else")));
        }
        if self.requires_approver && approver.is_none() && run.closed_at.is_none() {
            return Err(BadInput(format!(
                "the config has `recovery.require_approver`, so run {id} stays open: name one with `--approver`"
            )));
        }
        self.key().map(drop)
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
    pub(super) fn close(&self, run: &mut Run, by: &str, approver: Option<&str>, note: Option<String>) -> Result<()> {
        if run.closed_at.is_none() {
            run.close(Clock::default().now(), by, approver, note);
            run.must_be_signed = self.signing_key.is_some();
        } else if approver.is_some() && approver != Signatories::of(&run.acts).approved_by {
            return Err(Refused(format!("run {} has been closed already, without that approver", run.contract.id)));
        }
        Ok(())
    }
}
