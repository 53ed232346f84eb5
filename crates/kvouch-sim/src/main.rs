//! Runs seeds on every core, or replays one. `cargo xtask sim` builds and starts this.

use std::process::ExitCode;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use clap::Parser;
use kvouch_sim::{Options, simulate};

/// Run the whole server on generated estates, through faults, in virtual time
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim")]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 200, conflicts_with = "seconds")]
    seeds: u64,
    /// Run seeds for this long
    #[arg(long)]
    seconds: Option<u64>,
    /// The first seed [default: a random one]
    #[arg(long)]
    from: Option<u32>,
    /// Replay this seed, with the server's log
    #[arg(long, conflicts_with_all = ["seeds", "seconds", "from"])]
    seed: Option<u64>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let options = Options { logs: args.seed.is_some() };
    let first = args.seed.unwrap_or_else(|| args.from.unwrap_or_else(|| fastrand::u32(..)).into());
    let (began, taken, passed, failed) = (Instant::now(), AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0));
    let is_wanted = |number: &u64| match args.seconds {
        Some(seconds) => began.elapsed() < Duration::from_secs(seconds),
        None => *number < if args.seed.is_some() { 1 } else { args.seeds },
    };
    let work = || {
        while let Some(number) = Some(taken.fetch_add(1, Relaxed)).filter(is_wanted) {
            let outcome = simulate(first + number, &options).inspect_err(|failure| println!("{failure}\n"));
            if outcome.is_ok() { &passed } else { &failed }.fetch_add(1, Relaxed);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let (passed, failed) = (passed.into_inner(), failed.into_inner());
    println!("from seed {first}: {passed} passed and {failed} failed, in {} s", began.elapsed().as_secs());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
