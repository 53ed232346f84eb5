//! How fast a consumer works while it has work to do.
//!
//! Commits come in steps, so time is counted from one step to the next. A step that ends with work still waiting
//! measures the consumer. A step that ends caught up measures only the producer, and gives a lower bound.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

const BUCKETS: usize = 4;

/// One forward move of a partition's commit.
#[derive(Debug, Clone, Copy)]
pub(super) struct Step {
    pub offsets: f64,
    /// The time since the previous step, or since work arrived.
    pub seconds: f64,
    /// The part of `seconds` in which the member was not busy with another partition.
    pub served_seconds: f64,
    /// Whether work waited throughout.
    pub busy: bool,
    /// False if `seconds` says little, because the step began before the first sample, or ended an outage.
    pub timed: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Work {
    offsets: f32,
    seconds: f32,
    served_seconds: f32,
}

impl Work {
    fn plus(self, more: Self) -> Self {
        Self {
            offsets: self.offsets + more.offsets,
            seconds: self.seconds + more.seconds,
            served_seconds: self.served_seconds + more.served_seconds,
        }
    }

    fn per_served_second(self) -> f64 {
        f64::from(self.offsets) / f64::from(self.served_seconds)
    }
}

/// A sliding window over the latest busy steps. It is no exponential average, because that never quite forgets a rate
/// that was 20 times higher, and so would hide a slowdown.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct BusySteps {
    /// Newest first.
    buckets: [Work; BUCKETS],
    /// The member's rate in this partition's last two steps.
    recent: [f32; 2],
    last_step_at: Timestamp,
    last_step_seconds: f32,
    /// The number of timed steps. It is 0 while the window holds only a step that was not timed.
    steps: u8,
    /// Whether the steps were measured on the backlog that waits now.
    current: bool,
}

impl BusySteps {
    fn total(&self) -> Work {
        self.buckets.into_iter().fold(Work::default(), Work::plus)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Speed {
    window: Option<Box<BusySteps>>,
    kept_up_offsets: f32,
    kept_up_seconds: f32,
}

impl Speed {
    /// `member_rate` is the rate over all the member's partitions in this step. `horizon` is the window's length.
    pub fn record(&mut self, now: Timestamp, step: Step, member_rate: f64, horizon: f64) {
        let work = Work {
            offsets: step.offsets as f32,
            seconds: step.seconds as f32,
            served_seconds: step.served_seconds as f32,
        };
        let outdated = |window: &mut Box<BusySteps>| {
            window.steps == 0 || (!window.current && now.seconds_since(window.last_step_at) > horizon)
        };
        if !step.busy {
            let kept = (-step.seconds / horizon).exp() as f32;
            self.kept_up_offsets = self.kept_up_offsets * kept + work.offsets;
            self.kept_up_seconds = self.kept_up_seconds * kept + work.seconds;
            self.window.take_if(outdated);
            let Some(window) = &mut self.window else { return };
            // If the member had time to spare, the step is a lower bound, and counts only if it raises the estimate.
            let telling = member_rate > 0.0 || work.per_served_second() > window.total().per_served_second();
            if std::mem::take(&mut window.current) && telling {
                window.buckets[0] = window.buckets[0].plus(work);
            }
            return;
        }
        self.window.take_if(|window| !step.timed || outdated(window));
        let window = self.window.get_or_insert_with(|| {
            let (buckets, recent) = Default::default();
            Box::new(BusySteps { buckets, recent, last_step_at: now, last_step_seconds: 0.0, steps: 0, current: true })
        });
        // A bucket closes before a long step, not after it, so that a job's pause and its run stay together.
        if f64::from(window.buckets[0].seconds + work.seconds) > horizon / BUCKETS as f64 {
            window.buckets.rotate_right(1);
            window.buckets[0] = Work::default();
        }
        window.buckets[0] = window.buckets[0].plus(work);
        window.recent = [member_rate as f32, window.recent[0]];
        (window.last_step_at, window.last_step_seconds) = (now, work.seconds);
        window.steps = window.steps.saturating_add(step.timed.into());
        window.current = true;
    }

    /// Whether the consumer has been timed on this partition often enough to know its pace.
    pub fn is_measured(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.steps >= 3)
    }

    /// When the member was last seen working on a backlog here, if that backlog still waits.
    pub fn last_busy_at(&self) -> Option<Timestamp> {
        self.window.as_ref().filter(|window| window.current).map(|window| window.last_step_at)
    }

    /// How long the last step on a backlog took.
    pub fn last_step_seconds(&self) -> f64 {
        self.window.as_ref().map_or(0.0, |window| if window.steps > 0 { window.last_step_seconds.into() } else { 0.0 })
    }

    /// This partition's own rate by the clock, where it is far slower than the rest of its member's. Such a partition
    /// is held back by something of its own, and can't be expected to gain from the others finishing.
    pub fn straggling(&self, member: &Rate) -> Option<Rate> {
        let total = self.window.as_ref().filter(|window| window.current && self.is_measured())?.total();
        (total.per_served_second() < member.likely / 2.0).then(|| {
            let likely = f64::from(total.offsets) / f64::from(total.seconds);
            Rate { likely, least: likely, most: likely, basis: Basis::Measured }
        })
    }
}

/// A member's estimated speed, in offsets a second.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rate {
    pub likely: f64,
    /// The slowest rate that fits the evidence. A backlog is called in time only if it is so at this rate.
    pub least: f64,
    /// The fastest rate that fits the evidence. A backlog pages only if it is late even at this rate.
    pub most: f64,
    pub basis: Basis,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Basis {
    /// The rate was measured on the present backlog.
    Measured,
    /// Only one step was seen, and it may have begun long before the first sample.
    OneStep,
    /// The consumer has been this fast, and may be much faster.
    AtLeast,
}

impl Rate {
    /// The rate of these partitions' member. Commits are assumed to be at most `stall_after_seconds` apart.
    pub fn of_member<'a>(
        speeds: impl Iterator<Item = &'a Speed>,
        now: Timestamp,
        stall_after_seconds: f64,
        horizon: f64,
    ) -> Option<Self> {
        let [mut timed, mut untimed, mut finished, mut past] = [Work::default(); 4];
        let (mut kept_up, mut steps) = (0.0, 0u32);
        let mut latest: Option<&BusySteps> = None;
        for speed in speeds {
            if speed.kept_up_seconds > 0.0 {
                kept_up += f64::from(speed.kept_up_offsets) / f64::from(speed.kept_up_seconds);
            }
            let Some(window) = speed.window.as_deref() else { continue };
            let sum = match (window.current, window.steps) {
                (false, _) if now.seconds_since(window.last_step_at) < horizon => &mut finished,
                (false, _) => &mut past,
                (true, 0) => &mut untimed,
                (true, _) => &mut timed,
            };
            *sum = sum.plus(window.total());
            if window.current {
                steps = steps.max(window.steps.into());
                latest = latest.filter(|latest| latest.last_step_at >= window.last_step_at).or(Some(window));
            }
        }
        let Some(latest) = latest else {
            let past = past.plus(finished);
            let likely = if past.offsets > 0.0 { past.per_served_second().max(kept_up) } else { kept_up };
            return (likely > 0.0).then_some(Self {
                likely,
                least: likely,
                most: f64::INFINITY,
                basis: Basis::AtLeast,
            });
        };
        let idle = now.seconds_since(latest.last_step_at);
        let timed = timed.plus(finished);
        if timed.offsets == 0.0 {
            let (offsets, seconds) = (f64::from(untimed.offsets), f64::from(untimed.served_seconds) + idle);
            let least = offsets / seconds.max(stall_after_seconds);
            return Some(Self { likely: offsets / seconds, least, most: f64::INFINITY, basis: Basis::OneStep });
        }
        let likely = timed.per_served_second();
        // A consumer that has just become faster gets the benefit of the doubt, for as long as it keeps moving.
        let fading = (f64::from(latest.last_step_seconds) / idle).min(1.0);
        let recent = f64::from(latest.recent[0].max(latest.recent[1])) * fading;
        let most = if steps < 2 { f64::INFINITY } else { likely.max(recent) };
        Some(Self { likely, least: likely, most, basis: Basis::Measured })
    }
}
