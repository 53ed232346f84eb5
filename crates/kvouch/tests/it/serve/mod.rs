//! `kvouch serve`, against real Kafka, PostgreSQL, Prometheus and Alertmanager.

mod api;
mod audits;
mod dealing;
mod mirrors;
mod notifications;
mod prometheus;
mod records;
mod runs;
pub mod server;
mod sharing;

/// A name that means something in a label, a page, a query, a log and a chat message.
const AWKWARD: &str = "a \"quoted\\\" <!channel> <script>x</script>\n'; --";
