//! Replication and transactions: is written data still hidden from consumers, and why?
//!
//! Consumers see a partition up to its high watermark, or its last stable offset. `docs/guides/hidden-data.md` draws the offsets.

mod diagnosis;
mod history;
mod monitor;
mod report;
mod sample;

pub use monitor::{Findings, Monitor};
pub use report::{Delay, LogReport, ReplicaReport, Status, Verdict, words};
pub use sample::{LogSample, ReplicaSample, TopicSample, Transaction, TransactionState};
