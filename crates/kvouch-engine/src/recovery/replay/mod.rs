//! Republishes a run's cohort, each record once.

mod checkpoint_writer;
mod driver;
mod duplicates;
mod guard;
mod hazards;
mod in_doubt;
mod key_scan;
mod keys;
mod live;
mod mirrors;
mod newer;
mod other_tables;
mod other_topics;
mod preflight;
mod sender;
mod service;
mod setup;
mod source_reader;
mod targets;
mod weaker_evidence;

pub use self::preflight::ReplayRequest;
pub use self::service::Replays;
