//! The rules of recovery, against naive references and as timelines.

mod accounts;
mod alerts;
mod joins;
mod replays;
