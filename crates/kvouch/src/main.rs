//! kvouch answers, with evidence, whether a Kafka pipeline is well.

mod alert;
mod allocator;
mod app;
mod audit;
mod backtest;
mod cli;
mod config;
mod console;
mod diff;
mod display;
mod doctor;
mod evidence;
mod exit;
mod flags;
mod http;
mod lag;
mod logging;
mod metrics;
mod notify;
mod reconcile;
mod recovery;
mod replicas;
mod serve;
mod signals;
mod store;
mod trail;
mod watch;

use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = cli::Cli::from_command_line();
    cli.run().unwrap_or_else(exit::Failure::report).into()
}
