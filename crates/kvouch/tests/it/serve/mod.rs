//! `kvouch serve`, against real Kafka, PostgreSQL, Prometheus and Alertmanager.

mod alertmanager;
mod api;
pub mod audits;
mod config_mistakes;
mod mirrors;
mod notifications;
mod prometheus;
mod records;
mod reloads;
mod remote_scans;
mod restarts;
mod runs;
pub mod server;
mod sharing;
mod store_faults;
mod storms;

/// A name that means something in a label, a page, a query, a log and a chat message.
const AWKWARD: &str = "a \"quoted\\\" <!channel> <script>x</script>\n'; --";
