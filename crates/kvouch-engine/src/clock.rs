//! The time of day, made safe for measuring rates.

use std::time::Instant;

use kvouch_core::Timestamp;

/// While the system's clock is behind what we have already said, ours runs this much slower until they meet.
const SLEW: f64 = 0.95;

/// Follows the system's clock, since records' timestamps are compared with it, but never goes back.
#[derive(Debug, Default)]
pub struct Clock {
    last: Option<(Timestamp, Instant)>,
}

impl Clock {
    pub fn now(&mut self) -> Timestamp {
        self.tick(jiff::Timestamp::now().into(), Instant::now())
    }

    fn tick(&mut self, system: Timestamp, steady: Instant) -> Timestamp {
        let at_least =
            |(last, then): (Timestamp, Instant)| last.plus(((steady - then).as_secs_f64() * SLEW).max(0.001));
        let now = self.last.map_or(system, |last| system.max(at_least(last)));
        self.last = Some((now, steady));
        now
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_clock_that_is_set_back_is_met_slowly() {
        let (mut clock, start) = (Clock::default(), Instant::now());
        let timeline = [
            (0, 1000, 1000, "it follows the system"),
            (100, 500, 1095, "set back: time still passes"),
            (200, 5000, 5000, "set forward: that looks like a gap in sampling"),
        ];
        for (steady, system, expected, why) in timeline {
            let now = clock.tick(Timestamp::from_millis(system * 1000), start + Duration::from_secs(steady));
            assert_eq!(now.millis(), expected * 1000, "{why}");
        }
    }
}
