//! Who closed a run and who approved that, and when its records may go.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Act, Actor, Run};
use crate::Timestamp;

const STARTED: &str = "started";
const CLOSED: &str = "closed";
const APPROVED: &str = "approved the close";

/// Somebody's consent to closing the run as it stood when its log had so many rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub by: String,
    pub is_authenticated: bool,
    pub rows: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Signatories<'a> {
    pub started_by: Option<&'a str>,
    /// Whether the names of who closed and approved are those of tokens.
    pub are_authenticated: bool,
    pub closed_by: Option<&'a str>,
    pub approved_by: Option<&'a str>,
}

impl<'a> Signatories<'a> {
    pub fn of(acts: &'a [Act]) -> Self {
        let who = |action| acts.iter().find(|act| act.action == action).map(|act| act.by.as_str());
        let mut signing = acts.iter().filter(|act| [CLOSED, APPROVED].contains(&&*act.action));
        let are_authenticated = signing.all(|act| act.authenticated);
        Self { started_by: who(STARTED), are_authenticated, closed_by: who(CLOSED), approved_by: who(APPROVED) }
    }

    pub fn are_one_person(self) -> bool {
        is_same(self.closed_by, self.approved_by)
    }

    pub fn is_approved_by_starter(self) -> bool {
        is_same(self.started_by, self.approved_by)
    }
}

/// Neither case nor spacing makes another person.
fn is_same(one: Option<&str>, other: Option<&str>) -> bool {
    let letters = |name: &str| name.split_whitespace().collect::<String>().to_lowercase();
    one.zip(other).is_some_and(|(one, other)| letters(one) == letters(other))
}

impl Run {
    pub fn close(&mut self, at: Timestamp, by: &Actor, approver: Option<&Actor>, note: Option<String>) {
        self.closed_at = Some(at);
        self.acts.push(by.act(at, CLOSED, note));
        self.acts.extend(approver.map(|approver| approver.act(at, APPROVED, None)));
    }

    /// A run is not due before its final evidence is stored, since that is made from its decisions.
    pub fn is_due_for_purge(&self, retention: Duration, now: Timestamp) -> bool {
        self.sealed.as_ref().is_some_and(|(status, _)| status.purged_at.is_none())
            && self.closed_at.is_some_and(|at| now.seconds_since(at) > retention.as_secs_f64())
    }
}
