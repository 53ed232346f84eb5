//! The drivers that join kvouch's rules to Kafka and to the clock.

pub mod audit;
mod clock;
pub mod copy;
pub mod errand;
pub mod http;
pub mod lag;
pub mod notify;
pub mod recovery;
pub mod replicas;
pub mod scanning;
pub mod service;
pub mod timeline;

pub use clock::Clock;
