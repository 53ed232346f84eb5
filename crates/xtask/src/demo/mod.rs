//! `cargo xtask demo`: one incident on real Kafka, from a slow consumer to a proven recovery and a repaired table.

mod billing;
mod follower;
mod incident;
mod narrator;
mod observer;
mod recovery;
mod shop;

use anyhow::Result;
use kvouch_testbed::Application;
use kvouch_testbed::jars::DEFAULT_KAFKA;

use self::billing::Billing;
use self::narrator::{Narrator, say};
use self::observer::Observer;
use self::shop::Shop;
use crate::hold_until_interrupted;
use crate::workspace::build_kvouch;

#[derive(Debug, clap::Args)]
pub struct Demo {
    /// Run three brokers, and end with a paused follower that hides records
    #[arg(long)]
    replicas: bool,
    /// Afterwards, leave everything running until Ctrl-C
    #[arg(long)]
    keep: bool,
    /// Wait for Enter between the acts
    #[arg(long)]
    step: bool,
}

/// What every act works with.
struct Stage<'a> {
    narrator: Narrator,
    kvouch: Observer,
    shop: Shop<'a>,
    billing: Billing<'a>,
}

impl Demo {
    pub fn run(&self) -> Result<()> {
        println!("Building kvouch.");
        let binary = build_kvouch("dev")?;
        println!("Starting Apache Kafka and a shop's Java clients on loopback.");
        let (cluster, application) = (shop::cluster(self.replicas)?, Application::start(DEFAULT_KAFKA)?);
        let mut kvouch = Observer::new(&binary, &cluster.bootstrap())?;
        let shop = Shop::open(&cluster, &application, kvouch.folder())?;
        let billing = Billing::open(cluster.driver(), kvouch.folder())?;
        say(&format!("Kafka {} is up at {}. kvouch watches it:", cluster.version(), cluster.bootstrap()));
        kvouch.serve()?;

        let mut stage = Stage { narrator: Narrator::new(self.step), kvouch, shop, billing };
        incident::all_is_well(&mut stage)?;
        incident::consumer_slows(&mut stage)?;
        let skipped = incident::operator_skips(&mut stage)?;
        incident::audit_names_records(&mut stage, skipped)?;
        recovery::freeze_cohort(&mut stage, skipped)?;
        recovery::replay_and_fail(&mut stage)?;
        recovery::mend_and_prove(&mut stage)?;
        billing::write_wrong_rows(&mut stage)?;
        billing::repair(&mut stage)?;
        if self.replicas {
            follower::pause(&mut stage)?;
            follower::resume(&mut stage)?;
        }

        if self.keep {
            say("Everything stays up. To try commands of your own:");
            println!("\n{}\n", stage.kvouch.shell_setup());
            hold_until_interrupted();
        }
        stage.narrator.pause()?;
        say("Cleaning up. With --keep, the cluster and the page stay up.");
        Ok(())
    }
}
