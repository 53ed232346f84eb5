//! One cluster, which moves on in steps.

use kvouch_core::Text;

use super::group::Group;
use super::topic::Topic;
use crate::coverage::Coverage;
use crate::time::{Millis, SECOND, Window};

pub(super) const STEP: Millis = 5 * SECOND;

pub struct Estate {
    pub name: Text,
    pub topics: Vec<Topic>,
    pub groups: Vec<Group>,
    /// While this lasts the server reaches no broker. The applications still do.
    pub outage: Window,
    /// Set where the server may read no record, and so dates backlogs by the time index.
    pub is_metadata_only: bool,
    pub stepped_to: Millis,
}

impl Estate {
    /// Groups read before producers write, so that even a healthy group has a little lag.
    pub fn advance_to(&mut self, now: Millis, coverage: &Coverage) {
        while self.stepped_to + STEP <= now {
            self.stepped_to += STEP;
            self.groups.iter_mut().for_each(|group| group.step(self.stepped_to, &self.topics, coverage));
            self.topics.iter_mut().for_each(|topic| topic.step(self.stepped_to));
        }
    }
}
