//! kvouch answers, with evidence, whether a Kafka pipeline is well.

mod allocator;
mod cli;
mod config;
mod exit;
mod http;
mod logging;
mod output;

use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = cli::Cli::from_command_line();
    cli.run().unwrap_or_else(exit::Failure::report).into()
}
