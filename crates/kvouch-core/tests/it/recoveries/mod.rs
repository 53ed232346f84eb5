//! The rules of recovery, against naive references and as timelines.

mod accounts;
pub mod alerts;
mod joins;
mod records;
mod replays;
