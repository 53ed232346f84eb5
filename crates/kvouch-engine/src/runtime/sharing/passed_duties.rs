//! The duties that this instance passes on because it can't reach their cluster or a receiver, which another may.

use std::collections::BTreeMap;
use std::time::Duration;

use kvouch_store::{Duty, LockTable};
use tokio::time::Instant;

use crate::runtime::context::InstanceStatus;

/// A duty is passed on after so many poll intervals of failure, but no sooner than `LEAST_FAILURE`.
const FAILURE_IN_POLLS: u32 = 2;
const LEAST_FAILURE: Duration = Duration::from_secs(20);
/// The fault may be everyone's. So an instance takes a duty back if no other has for this long, and then keeps it.
const LONGEST_VACANCY: Duration = Duration::from_secs(5);
const PASS_AGAIN_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct PassedDuties(BTreeMap<Duty, Passed>);

struct Passed {
    at: Instant,
    /// When the duty was last seen to have a holder.
    held_at: Instant,
    is_taken_back: bool,
}

impl PassedDuties {
    pub fn review(&mut self, status: &InstanceStatus, table: &LockTable, now: Instant) {
        self.0.retain(|_, passed| now - passed.at < PASS_AGAIN_AFTER);
        let patience = (status.poll_interval * FAILURE_IN_POLLS).max(LEAST_FAILURE);
        for (job, _) in status.impaired.iter().filter(|(_, since)| now - **since >= patience && table.instances > 1) {
            // A scan's duty that has no bid falls to the instance that sweeps, so the sweep goes too.
            for duty in [job.duty.clone(), Duty::Sweep(job.cluster().into())] {
                self.0.entry(duty).or_insert_with_key(|duty| {
                    tracing::warn!(%duty, "its cluster or a receiver can't be reached, so another instance may take it");
                    Passed { at: now, held_at: now, is_taken_back: false }
                });
            }
        }
        for (duty, passed) in &mut self.0 {
            passed.held_at = if table.is_held(duty) { now } else { passed.held_at };
            passed.is_taken_back |= now - passed.held_at >= LONGEST_VACANCY;
        }
    }

    pub fn contains(&self, duty: &Duty) -> bool {
        self.0.get(duty).is_some_and(|passed| !passed.is_taken_back)
    }
}
