//! A smoothed rate for display, which stays steady although commits move in steps. Forecasts use `speed` instead.

use serde::{Deserialize, Serialize};

const SMOOTHING_SECONDS: f64 = 60.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct RateMeter {
    offsets: f64,
    seconds: f64,
    since_step: f64,
    last_step: f64,
    steps: u8,
}

impl RateMeter {
    pub fn add(&mut self, offsets: u64, seconds: f64) {
        self.since_step += seconds;
        if offsets == 0 {
            return;
        }
        // The first step began before the first sample, so its length is unknown, and the second step replaces it.
        let kept = if self.steps == 1 { 0.0 } else { (-self.since_step / SMOOTHING_SECONDS).exp() };
        self.offsets = self.offsets * kept + offsets as f64;
        self.seconds = self.seconds * kept + self.since_step;
        self.last_step = std::mem::take(&mut self.since_step);
        self.steps = self.steps.saturating_add(1);
    }

    pub fn per_second(&self) -> Option<f64> {
        let overdue = (self.since_step - 2.0 * self.last_step).max(0.0);
        let seconds = self.seconds + if self.steps < 2 { self.since_step } else { overdue };
        (seconds > 0.0).then(|| self.offsets * (-overdue / SMOOTHING_SECONDS).exp() / seconds)
    }
}
