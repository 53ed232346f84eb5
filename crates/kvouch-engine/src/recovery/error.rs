//! Why something that was asked of a run was not done.

use kvouch_core::recovery::SeveralGroups;
use kvouch_kafka::ErrorKind;
use kvouch_store::StoreError;

pub(super) type Result<T, E = RecoveryError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error("{0}")]
    BadInput(String),
    #[error("{0}. Say which counts, once, with `recovery verdict --group`")]
    SeveralGroups(#[from] SeveralGroups),
    #[error("there is no run {0:?} that has started")]
    NoSuchRun(String),
    /// The request is well formed, and the facts are against it.
    #[error("{0}")]
    Refused(String),
    /// The store answers, but what it holds of one run makes no sense.
    #[error("a run's {part} can't be read from the store: {cause}")]
    Damaged { part: &'static str, cause: String },
    #[error("{0}")]
    CouldNotRun(String),
}

pub(super) fn damaged(part: &'static str, cause: impl ToString) -> RecoveryError {
    RecoveryError::Damaged { part, cause: cause.to_string() }
}

impl From<StoreError> for RecoveryError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Fenced => Self::CouldNotRun("somebody else has changed the run meanwhile: try again".into()),
            StoreError::BadInput(why) => Self::BadInput(why),
            error => Self::CouldNotRun(error.to_string()),
        }
    }
}

impl From<kvouch_kafka::Error> for RecoveryError {
    fn from(error: kvouch_kafka::Error) -> Self {
        let said = error.hint().map_or_else(|| error.to_string(), |hint| format!("{error}: {hint}"));
        if error.kind() == ErrorKind::NotFound { Self::BadInput(said) } else { Self::CouldNotRun(said) }
    }
}
