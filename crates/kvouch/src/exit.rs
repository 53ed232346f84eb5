//! How a command ends.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use kvouch_core::finding;
use kvouch_core::lag::Verdict;
use kvouch_engine::diff::CopyError;

use crate::display::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Holds = 0,
    Violation = 1,
    BadInput = 2,
    Inconclusive = 3,
    CouldNotRun = 4,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Ok | Verdict::NoDeadline => Self::Holds,
            Verdict::Unknown => Self::Inconclusive,
            Verdict::AtRisk | Verdict::Violation => Self::Violation,
        }
    }
}

impl From<finding::Verdict> for Exit {
    fn from(verdict: finding::Verdict) -> Self {
        match verdict {
            finding::Verdict::Holds => Self::Holds,
            finding::Verdict::Inconclusive => Self::Inconclusive,
            finding::Verdict::Violated => Self::Violation,
        }
    }
}

/// What failed and, where we know, what to do about it.
#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    message: String,
    hint: Option<String>,
}

impl Failure {
    pub fn bad_input(message: impl Display) -> Self {
        Self { exit: Exit::BadInput, message: message.to_string(), hint: None }
    }

    /// The request is well formed, but the state of things forbids it.
    pub fn refused(message: impl Display) -> Self {
        Self { exit: Exit::Violation, message: message.to_string(), hint: None }
    }

    pub fn could_not_run(message: impl Display) -> Self {
        Self { exit: Exit::CouldNotRun, message: message.to_string(), hint: None }
    }

    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// Says which of two things failed.
    pub fn about(self, what: &str) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }

    pub fn hint_instead(self, of: &str, hint: &str) -> Self {
        if self.hint.as_deref() == Some(of) { self.hint(hint) } else { self }
    }

    pub fn report(self) -> Exit {
        let hint = self.hint.map(|hint| format!("\nhint:  {}", printable(&hint))).unwrap_or_default();
        // With standard error closed there is nobody to tell, and the exit code still reports the failure.
        writeln!(std::io::stderr(), "error: {}{hint}", printable(&self.message)).ok();
        self.exit
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.message.fmt(f)
    }
}

impl From<kvouch_kafka::Error> for Failure {
    fn from(error: kvouch_kafka::Error) -> Self {
        Self { hint: error.hint().map(String::from), ..Self::could_not_run(error) }
    }
}

impl From<CopyError> for Failure {
    fn from(error: CopyError) -> Self {
        match error {
            CopyError::Kafka { side, error } => Self::from(error).about(&format!("the {}", side.name())),
            CopyError::Decode(_) | CopyError::NoMatch(_) => Self::could_not_run(error),
            CopyError::Spill { .. } => Self::could_not_run(error).hint("name a folder with more room with --temp-dir"),
        }
    }
}

impl From<kvouch_kafka::PropertyError> for Failure {
    fn from(error: kvouch_kafka::PropertyError) -> Self {
        Self { hint: error.hint, ..Self::bad_input(error.message) }
    }
}

impl From<kvouch_store::StoreError> for Failure {
    fn from(error: kvouch_store::StoreError) -> Self {
        use kvouch_store::StoreError::{BadInput, Failed, Fenced, TimedOut, TooNew};
        match error {
            BadInput(_) => Self::bad_input(error),
            TooNew { .. } => Self::could_not_run(error).hint("upgrade kvouch, or name another --store"),
            Fenced => Self::could_not_run(error)
                .hint("give each server a store, or a cluster name, of its own; or give all the same --share"),
            Failed { .. } | TimedOut => Self::could_not_run(error),
        }
    }
}
