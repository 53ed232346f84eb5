//! `cargo xtask`: the project's chores, each of which does its own set-up.

mod bench;
mod chaos;
mod demo;
mod dist;
mod fuzz;
mod java_client;
mod lint;
mod python_client;
mod web_page;
mod workspace;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use kvouch_testbed::prerequisites::{CHROMIUM, KCAT, MAKE, OPENSSL, POSTGRES, PROMETHEUS, Prerequisite};
use kvouch_testbed::{jars, plugin};

use crate::workspace::{cargo, run, run_during};

#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask", about = "Demonstrate, test, lint and benchmark kvouch on real Apache Kafka")]
enum Task {
    /// Play one incident on real Kafka, from a slow consumer to a proven recovery
    Demo(demo::Demo),
    /// Run every test. KVOUCH_TEST_KAFKA picks the broker's version
    Test {
        /// Passed on to `cargo test`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Check the formatting and lints of the Rust, Java, Python, JavaScript, Go and C
    Lint {
        /// Reformat the sources first
        #[arg(long)]
        fix: bool,
    },
    /// Run three servers through kills, pauses and other faults, and check that they report exactly what was planted
    Chaos(chaos::Chaos),
    /// Fuzz the parsers with libFuzzer
    Fuzz(fuzz::Fuzz),
    /// Make the release archive, and try it on real Kafka outside the checkout
    Dist,
    /// Measure kvouch against its peers on the PATH, and print the figures as Markdown
    #[command(subcommand)]
    Bench(bench::Benchmark),
    #[command(hide = true)]
    Measure(bench::Measure),
    #[command(hide = true)]
    Discard(bench::Discard),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo(demo) => MAKE.ensure().and_then(|()| demo.run()),
        // Taken as typed, because clap drops a leading `--`, which `cargo test` needs.
        Task::Test { .. } => test(std::env::args_os().skip(2)),
        Task::Lint { fix } => MAKE.ensure().and_then(|()| lint::run(fix)),
        Task::Chaos(chaos) => MAKE.ensure().and_then(|()| chaos.run()),
        Task::Fuzz(fuzz) => MAKE.ensure().and_then(|()| fuzz.run()),
        Task::Dist => MAKE.ensure().and_then(|()| dist::run()),
        Task::Bench(benchmark) => benchmark.run(),
        Task::Measure(measure) => measure.run(),
        Task::Discard(discard) => discard.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn test(args: impl Iterator<Item = OsString>) -> Result<()> {
    // Up front, where a download shows its progress and a missing prerequisite is one error rather than one a test.
    MAKE.ensure()?;
    run_during(cargo("test").args(["--workspace", "--no-run"]), || {
        [CHROMIUM, KCAT, OPENSSL, POSTGRES, PROMETHEUS].iter().try_for_each(Prerequisite::ensure)?;
        jars::driver()?;
        jars::kafka(&jars::kafka_under_test())?;
        java_client::test()?;
        python_client::test()
    })?;
    plugin::library()?;

    let mut test = cargo("test");
    test.arg("--workspace").args(args);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        // Most tests wait on a broker or a clock, so more of them than cores may run.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        test.env("RUST_TEST_THREADS", cores.max(4).to_string());
    }
    run(&mut test)
}

/// Blocks until a signal ends the process; the testbed's watchdog then cleans up.
fn hold_until_interrupted() -> ! {
    eprintln!("Press Ctrl-C to stop and clean up.");
    loop {
        std::thread::park();
    }
}
