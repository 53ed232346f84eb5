//! The `kvouch` binary against real Apache Kafka. Run these with `cargo xtask test`.
//!
//! Expected values come from Kafka's tools, from its Java client, or from what a test itself wrote. Tests of features
//! that came with Kafka 4 are in `lag::kafka4`, so that a run on an older broker can pass `-- --skip kafka4`.
//! On Kafka 2, add `--skip kafka3`.

mod audit;
mod backtest;
mod cli;
mod cluster;
mod diff;
mod doctor;
mod harness;
mod http;
mod lag;
mod limits;
mod manual;
mod page;
mod reconcile;
mod recovery;
mod replicas;
mod sasl;
mod serve;
mod store;
mod tls;
