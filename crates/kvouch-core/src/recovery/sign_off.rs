//! Who closed a run and who approved that, and when its records may go.

use std::time::Duration;

use super::{Act, Run};
use crate::Timestamp;

const CLOSED: &str = "closed";
const APPROVED: &str = "approved the close";

/// The names are as they were declared. Nothing authenticates them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Signatories<'a> {
    pub closed_by: Option<&'a str>,
    pub approved_by: Option<&'a str>,
}

impl<'a> Signatories<'a> {
    pub fn of(acts: &'a [Act]) -> Self {
        let who = |action| acts.iter().find(|act| act.action == action).map(|act| act.by.as_str());
        Self { closed_by: who(CLOSED), approved_by: who(APPROVED) }
    }

    /// Neither case nor spacing makes another person.
    pub fn are_one_person(self) -> bool {
        let letters = |name: &str| name.split_whitespace().collect::<String>().to_lowercase();
        self.closed_by.zip(self.approved_by).is_some_and(|(one, other)| letters(one) == letters(other))
    }
}

impl Run {
    pub fn close(&mut self, at: Timestamp, by: &str, approver: Option<&str>, note: Option<String>) {
        self.closed_at = Some(at);
        self.acts.push(Act { at, by: by.into(), action: CLOSED.into(), note });
        self.acts.extend(approver.map(|by| Act { at, by: by.into(), action: APPROVED.into(), note: None }));
    }

    /// A run is not due before its final evidence is stored, since that is made from its decisions.
    pub fn is_due_for_purge(&self, retention: Duration, now: Timestamp) -> bool {
        self.sealed.as_ref().is_some_and(|(status, _)| status.purged_at.is_none())
            && self.closed_at.is_some_and(|at| now.seconds_since(at) > retention.as_secs_f64())
    }
}
