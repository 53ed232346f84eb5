//! `/metrics`.

mod commits;
mod health;
mod kafka_exporter;
mod kafka_lag_exporter;
pub mod scrape;
