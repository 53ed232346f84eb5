//! The `kvouch` binary against real Apache Kafka. Run these with `cargo xtask test`.
//!
//! Expected values come from Kafka's tools, from its Java client, or from what a test itself wrote. Tests of features
//! that came with Kafka 4 are in `kafka4`, so that a run on an older broker can pass `-- --skip kafka4`.
//! On Kafka 2, add `--skip kafka3`.

mod across_mirrors;
mod ages;
mod alerts;
mod audit;
mod backtest;
mod bad_endpoints;
mod broker_failures;
mod bursts;
mod config;
mod deadlines;
mod diff;
mod doctor;
mod footprint;
mod formats;
mod groups;
mod harness;
mod kafka3_replicas;
mod kafka3_stuck_transactions;
mod kafka4;
mod limits;
mod offsets;
mod output;
mod page;
mod record_deadlines;
mod recording;
mod recovery;
mod reference;
mod restricted;
mod retention;
mod sasl;
mod selection;
mod serve;
mod store;
mod tls;
mod transactions;
mod usage;
mod watch;
