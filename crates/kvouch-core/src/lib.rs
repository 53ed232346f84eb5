//! The rules of kvouch. Nothing here does I/O, awaits or reads a clock: time is an argument.

pub mod alert;
pub mod audit;
pub mod check_evidence;
pub mod checkpoint;
pub mod coverage;
pub mod diff;
pub mod field;
pub mod finding;
pub mod lag;
pub mod log;
mod named_enum;
pub mod offset;
pub mod pattern;
pub mod reconcile;
pub mod recovery;
pub mod replicas;
pub mod span;
pub mod spill;
pub mod text;
pub mod time;
pub mod words;

pub use offset::{Offset, OffsetRange, TopicId};
pub use text::Text;
pub use time::Timestamp;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
