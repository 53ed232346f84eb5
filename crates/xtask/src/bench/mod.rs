//! `cargo xtask bench`: benchmarks that build their own cluster.
//!
//! To add one: start a [`fixture::Fixture`], list what to compare as [`race::Contender`]s, and call [`race::run`].

mod audit;
mod auditor;
mod clients;
mod drain_eta;
mod fixture;
mod forecast;
mod kminion;
mod lag;
mod load;
mod measure;
mod page;
mod race;
mod reconcile;
mod recording;
mod recovery;
mod recovery_tables;
mod replay;
mod replicas;
mod scan;
mod serve;
mod server;
mod storm;
mod table_watch;
mod turns;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};

pub use self::measure::Measure;
pub use self::scan::Discard;

#[derive(Debug, Subcommand)]
pub enum Benchmark {
    /// A sweep of 10,000 partitions and 1,000 groups, how it scales, and how true the drain ETA is
    Lag {
        #[command(flatten)]
        options: Options,
        /// Run one part
        #[arg(long)]
        only: Option<lag::Part>,
    },
    /// The CPU of judging 50,000 group-partitions against that of their sweep, and memory over a simulated month
    Forecast(Options),
    /// A sweep of the replicas of 10,000 partitions, against one of lag
    Replicas(Options),
    /// The server's CPU and scrape against KMinion's, its memory over a soak, and the growth of its store
    Serve(Options),
    /// The web page's overview in Chromium, with 1,000 groups and 10,000 partitions
    Page(Options),
    /// 300 groups on 200 topics each, all stalled: what is delivered and stored, the memory, and the overview
    Storm(Options),
    /// A diff of 20 million records against clients that only count them, and its memory at ten times as many
    Scan {
        #[command(flatten)]
        options: Options,
        /// Run one workload
        #[arg(long)]
        only: Option<scan::Workload>,
    },
    /// The throughput that Java clients keep with the interceptors, and the size of their receipts
    #[command(mut_arg("runs", |runs| runs.default_value("15")))]
    Audit(Options),
    /// The throughput that clients keep with the librdkafka plug-in and the Python wrappers, and the auditor's CPU
    #[command(mut_arg("runs", |runs| runs.default_value("7")))]
    Clients {
        #[command(flatten)]
        options: Options,
        /// Run one part
        #[arg(long)]
        only: Option<clients::Part>,
    },
    /// A topic of three million records against its table, beside a join by hand, reladiff, and merely reading the table
    #[command(mut_arg("runs", |runs| runs.default_value("3")))]
    Reconcile {
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        setup: reconcile::Setup,
    },
    /// The CPU of a server that checks a table at 5,000 records a second, and how soon it finds a wrong row
    #[command(mut_arg("runs", |runs| runs.default_value("3")))]
    TableWatch {
        #[command(flatten)]
        options: Options,
        /// Build nothing: take `kvouch` from this folder, such as target/release
        #[arg(long, value_name = "FOLDER")]
        built: Option<PathBuf>,
    },
    /// Ingesting decisions against bare inserts, reconciling against a join inside PostgreSQL, and a run's memory
    #[command(mut_arg("runs", |runs| runs.default_value("3")))]
    Recovery {
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        setup: recovery::Setup,
    },
    /// A replay of a million records, with its preflight, against kcat piped into kcat
    Replay {
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        setup: replay::Setup,
    },
}

#[derive(Debug, Args)]
pub struct Options {
    /// Multiplies the numbers of topics and groups, or of records; 0.05 is enough to see that the benchmark works
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Timed runs of each contender, after those that warm up the broker
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Measure nothing: fill the cluster, print its address and keep it until Ctrl-C, for profiling
    #[arg(long)]
    keep: bool,
}

impl Benchmark {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Lag { options, .. }
            | Self::Forecast(options)
            | Self::Replicas(options)
            | Self::Serve(options)
            | Self::Page(options)
                if options.keep =>
            {
                keep(&options)
            }
            Self::Lag { options, only } => lag::run(&options, only),
            Self::Scan { options, only } => scan::run(&options, only),
            Self::Audit(options) => audit::run(&options),
            Self::Clients { options, only } => clients::run(&options, only),
            Self::Reconcile { options, setup } => reconcile::run(&options, &setup),
            Self::TableWatch { options, built } => table_watch::run(&options, built),
            Self::Recovery { options, setup } => recovery::run(&options, &setup),
            Self::Replay { options, setup } => replay::run(&options, &setup),
            Self::Serve(options) => serve::run(&options),
            Self::Page(options) => page::run(&options),
            Self::Storm(options) => storm::run(&options),
            Self::Replicas(options) => replicas::run(&options),
            Self::Forecast(options) => forecast::run(&options),
        }
    }
}

fn keep(options: &Options) -> Result<()> {
    let fixture = fixture::Fixture::start(options.scale)?;
    println!("{}", fixture.cluster.bootstrap());
    crate::hold_until_interrupted()
}
