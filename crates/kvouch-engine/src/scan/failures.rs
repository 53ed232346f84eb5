//! The instances that have lately failed a remote scan. One that can't reach a broker would make every round wait for its time-out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kvouch_store::RandomId;
use parking_lot::Mutex;

const REMEMBERED_FOR: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Failures(Mutex<BTreeMap<RandomId, Instant>>);

impl Failures {
    pub fn note(&self, reader: RandomId, now: Instant) {
        self.0.lock().insert(reader, now);
    }

    pub fn has(&self, reader: RandomId, now: Instant) -> bool {
        let mut failures = self.0.lock();
        failures.retain(|_, at| now.saturating_duration_since(*at) < REMEMBERED_FOR);
        failures.contains_key(&reader)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_has_failed_is_asked_again_after_five_minutes() {
        kvouch_testbed::capped(32, || {
            let (failures, reader, now) = (Failures::default(), RandomId::random(), Instant::now());
            failures.note(reader, now);
            assert!(!failures.has(RandomId::random(), now));
            assert_eq!(
                [299, 300].map(|seconds| failures.has(reader, now + Duration::from_secs(seconds))),
                [true, false]
            );
        });
    }
}
