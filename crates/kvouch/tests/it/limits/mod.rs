//! The limits of `docs/limits.md`, at their real sizes. `index` says which test tries which.

mod audits;
mod brokers;
mod checks;
mod delivery;
mod desk;
mod http;
mod index;
mod input;
mod outputs;
mod replays;
pub mod rigging;
mod scans;
mod sharing;
mod sources;
mod sweeps;
mod upkeep;
