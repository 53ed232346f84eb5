//! The rules, played through timelines.

mod audit;
mod diff;
mod disk;
mod lag;
mod limits;
mod reconcile;
mod recoveries;
mod replicas;

use proptest::test_runner::{Config, RngSeed};

/// Property tests draw the same cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
