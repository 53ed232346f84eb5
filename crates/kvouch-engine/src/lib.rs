//! The drivers that join kvouch's rules to Kafka and to the clock.

mod clock;
pub mod copy;
pub mod lag;
pub mod notify;
pub mod replicas;
pub mod service;
pub mod timeline;

pub use clock::Clock;
