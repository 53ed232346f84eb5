//! The time of day, made safe for measuring rates.

use kvouch_core::Timestamp;
use tokio::time::Instant;

/// While the system's clock is behind what we have already said, ours runs this much slower until they meet.
const SLEW: f64 = 0.95;
/// Meeting a clock that is further behind would take over ten minutes, in which every record would seem too old.
const LONGEST_SLEW_SECONDS: f64 = 30.0;

/// Follows the system's clock, since records' timestamps are compared with it. It goes back only to undo a leap ahead.
#[derive(Debug, Clone, Default)]
pub struct Clock {
    /// Stands in for the system's clock, where that is set.
    origin: Option<(Timestamp, Instant)>,
    last: Option<(Timestamp, Instant)>,
    /// How far the system's clock has been set forward.
    leapt_seconds: f64,
}

impl Clock {
    /// A clock that reads `now` and from then on follows tokio's, which a simulation can advance at will.
    pub fn starting_at(now: Timestamp) -> Self {
        Self { origin: Some((now, Instant::now())), ..Self::default() }
    }

    pub fn now(&mut self) -> Timestamp {
        let since = |(origin, then): (Timestamp, Instant)| origin.plus(then.elapsed().as_secs_f64());
        self.tick(self.origin.map_or_else(|| jiff::Timestamp::now().into(), since), Instant::now())
    }

    fn tick(&mut self, system: Timestamp, steady: Instant) -> Timestamp {
        let now = self.last.map_or(system, |(last, then)| {
            let passed = (steady - then).as_secs_f64();
            let at_least = last.plus((passed * SLEW).max(0.001));
            let (ahead, behind) = (system.seconds_since(last) - passed, at_least.seconds_since(system));
            let undone = if behind > LONGEST_SLEW_SECONDS { behind.min(self.leapt_seconds) } else { 0.0 };
            self.leapt_seconds += if ahead > 1.0 { ahead } else { -undone };
            system.max(at_least.plus(-undone))
        });
        self.last = Some((now, steady));
        now
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_clock_that_is_set_back_is_met_slowly_unless_it_had_leapt_ahead() {
        let (mut clock, start) = (Clock::default(), Instant::now());
        let timeline = [
            (0, 1000, 1000, "it follows the system"),
            (100, 500, 1095, "set back: time still passes"),
            (200, 5000, 5000, "set forward: that looks like a gap in sampling"),
            (300, 5090, 5095, "set back a little"),
            (400, 1400, 1400, "the leap is undone"),
            (500, 1000, 1480, "and no more than the leap"),
        ];
        for (steady, system, expected, why) in timeline {
            let now = clock.tick(Timestamp::from_millis(system * 1000), start + Duration::from_secs(steady));
            assert_eq!(now.millis(), expected * 1000, "{why}");
        }
    }
}
