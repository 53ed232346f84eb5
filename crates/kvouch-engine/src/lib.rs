//! The drivers that join kvouch's rules to Kafka, to the store and to the clock.

pub mod audit;
mod clock;
pub mod diff;
pub mod jobs;
pub mod json;
pub mod lag;
pub mod notify;
pub mod reconcile;
pub mod recovery;
pub mod replicas;
pub mod runtime;
pub mod scan;
pub mod timeline;

pub use clock::Clock;
