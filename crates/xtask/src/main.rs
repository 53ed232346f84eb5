//! `cargo xtask`: the project's chores, each of which does its own set-up.

mod bench;
mod chaos;
mod demo;
mod dist;
mod fuzz;
mod java_client;
mod kafka;
mod lint;
mod python_client;
mod sim;
mod test;
mod web_page;
mod workspace;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use kvouch_testbed::prerequisites::MAKE;

#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask", about = "Demonstrate, test, lint and benchmark kvouch on real Apache Kafka")]
enum Task {
    /// Play one incident on real Kafka, from a slow consumer to a proven recovery
    Demo(demo::Demo),
    /// Run one Kafka broker on loopback until Ctrl-C. Its data goes when it stops
    Kafka {
        #[arg(long, default_value_t = 9092)]
        port: u16,
    },
    /// Run every test. KVOUCH_TEST_KAFKA picks the broker's version
    Test {
        /// Only the Rust tests that need no broker, database or browser. Nothing is installed
        #[arg(long)]
        quick: bool,
        /// Passed on to `cargo test` or, with --quick, to each test program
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
    /// Run the whole server on generated estates, through faults, in virtual time
    #[command(disable_help_flag = true)]
    Sim {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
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
        Task::Kafka { port } => kafka::run(port),
        Task::Test { quick: true, args } => test::quick(&args),
        // Taken as typed, because clap drops a leading `--`, which `cargo test` needs.
        Task::Test { .. } => test::all(std::env::args_os().skip(2)),
        Task::Lint { fix } => MAKE.ensure().and_then(|()| lint::run(fix)),
        Task::Chaos(chaos) => MAKE.ensure().and_then(|()| chaos.run()),
        Task::Sim { args } => MAKE.ensure().and_then(|()| sim::run(&args)),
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

/// Blocks until a signal ends the process; the testbed's watchdog then cleans up.
fn hold_until_interrupted() -> ! {
    eprintln!("Press Ctrl-C to stop and clean up.");
    loop {
        std::thread::park();
    }
}
