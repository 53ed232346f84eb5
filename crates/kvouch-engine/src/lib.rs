//! The drivers that join kvouch's rules to Kafka and to the clock.

pub mod audit;
mod clock;
pub mod diff;
pub mod errand;
pub mod lag;
pub mod notify;
pub mod recovery;
pub mod replicas;
pub mod runtime;
pub mod scan;
pub mod timeline;

pub use clock::Clock;
