//! Tells a scheduled job from a service, by one whole cycle: no members, a run that drains the backlog, no members.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

const SHORTEST_PAUSE_SECONDS: f64 = 10.0;
/// A job leaves once it is done: within this long, or within a quarter of its pause. A service that dies has stayed.
const LEAVES_WITHIN_SECONDS: f64 = 120.0;

/// What a group has done since its last sample, on all its topics.
#[derive(Debug, Clone, Copy)]
pub(super) struct Activity {
    /// Whether the group has members, or has made progress without any.
    pub is_running: bool,
    /// Whether it has worked off all that waited. None if the sample does not show that.
    pub is_drained: Option<bool>,
    pub oldest_age_seconds: f64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
enum Phase {
    #[default]
    Unknown,
    Paused {
        since: Timestamp,
    },
    Running {
        after_pause_seconds: f64,
        drained_at: Option<Timestamp>,
    },
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct JobCycle {
    phase: Phase,
    /// Set if the last cycle was a job's: how long the pause before that run was.
    pub pause_seconds: Option<f64>,
}

impl JobCycle {
    pub fn observe(&mut self, now: Timestamp, Activity { is_running, is_drained, oldest_age_seconds }: Activity) {
        let running = |after_pause_seconds, drained_at: Option<Timestamp>| Phase::Running {
            after_pause_seconds,
            drained_at: is_drained.map_or(drained_at, |is| is.then(|| drained_at.unwrap_or(now))),
        };
        self.phase = match (self.phase, is_running) {
            (Phase::Unknown, false) => Phase::Paused { since: now.plus(-oldest_age_seconds) },
            (Phase::Paused { since }, true) => running(now.seconds_since(since), None),
            (Phase::Running { after_pause_seconds, drained_at }, true) => running(after_pause_seconds, drained_at),
            (Phase::Running { after_pause_seconds: pause, drained_at }, false) => {
                let has_left = |at| now.seconds_since(at) <= LEAVES_WITHIN_SECONDS.max(pause / 4.0);
                self.pause_seconds =
                    (pause >= SHORTEST_PAUSE_SECONDS && drained_at.is_some_and(has_left)).then_some(pause);
                // The job may have left during a gap in sampling, which the age of the backlog shows.
                Phase::Paused { since: now.plus(-oldest_age_seconds) }
            }
            (phase, _) => phase,
        };
    }
}
