//! The limits of `docs/reference/limits.md`, at their real sizes.

mod audits;
mod brokers;
mod checks;
mod delivery;
mod input;
mod outputs;
mod replays;
pub mod rigging;
mod runs;
mod scans;
mod sharing;
mod sources;
mod sweeps;
mod upkeep;
