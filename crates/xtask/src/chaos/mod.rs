//! `cargo xtask chaos`: three servers under real traffic, through faults, must report what was planted and nothing else.

mod faults;
mod instance;
mod reckoning;
mod traffic;
mod world;

use std::time::Instant;

use anyhow::{Context, Result};
use kvouch_testbed::Application;
use kvouch_testbed::jars::DEFAULT_KAFKA;

use self::faults::Fault;
use self::traffic::Traffic;
use self::world::World;
use crate::workspace::build_as_for_tests;

#[derive(Debug, clap::Args)]
pub struct Chaos {
    /// It fixes the order of the faults, their targets and their lengths, though not how the processes interleave
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Each has every fault once, and takes about two minutes
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=20))]
    rounds: u32,
    /// Only these faults
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Fault>,
}

impl Chaos {
    pub fn run(&self) -> Result<()> {
        let (binary, cluster) = (build_as_for_tests()?, world::cluster()?);
        let (application, mut world) = (Application::start(DEFAULT_KAFKA)?, World::start(&cluster, &binary)?);
        let (traffic, mut random) = (Traffic::new(&world)?, fastrand::Rng::with_seed(self.seed));
        let began = Instant::now();
        let outcome = traffic.during(&application, || {
            for _ in 0..self.rounds {
                let mut faults =
                    if self.only.is_empty() { <Fault as clap::ValueEnum>::value_variants() } else { &self.only }
                        .to_vec();
                random.shuffle(&mut faults);
                for fault in faults {
                    eprintln!("{:4} s  {fault:?}", began.elapsed().as_secs());
                    fault.inflict(&mut world, &mut random, &traffic).with_context(|| format!("during {fault:?}"))?;
                }
            }
            Ok(())
        });
        let summary = outcome.and_then(|truth| reckoning::check(&mut world, &truth)).inspect_err(|_| world.show_logs());
        println!("{}", summary.with_context(|| format!("seed {} failed", self.seed))?);
        Ok(())
    }
}
