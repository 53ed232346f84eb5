//! The runners that have lately failed an errand. One that can't reach a broker would make every round wait for its time-out.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use kvouch_store::Token;

const REMEMBERED_FOR: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Failures(Mutex<BTreeMap<Token, Instant>>);

impl Failures {
    pub fn note(&self, runner: Token, now: Instant) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(runner, now);
    }

    pub fn has(&self, runner: Token, now: Instant) -> bool {
        let mut failures = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        failures.retain(|_, at| now.saturating_duration_since(*at) < REMEMBERED_FOR);
        failures.contains_key(&runner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runner_that_has_failed_is_asked_again_after_five_minutes() {
        kvouch_testbed::capped(32, || {
            let (failures, runner, now) = (Failures::default(), Token::random(), Instant::now());
            failures.note(runner, now);
            assert!(!failures.has(Token::random(), now));
            assert_eq!(
                [299, 300].map(|seconds| failures.has(runner, now + Duration::from_secs(seconds))),
                [true, false]
            );
        });
    }
}
