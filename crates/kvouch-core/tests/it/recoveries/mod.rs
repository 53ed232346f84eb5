//! The rules of recovery, against naive references and as timelines.

mod accounts;
pub mod alerts;
mod proofs;
mod records;
mod replays;
