//! `cargo xtask demo`: three real consumers, and kvouch's verdict on each.

use std::process::Command;

use anyhow::{Result, ensure};
use kvouch_testbed::{Cluster, Consume, Produce, Topic, wait_until};

use crate::hold_until_interrupted;
use crate::workspace::build_kvouch;

const JUDGE: [&str; 6] = ["--sla", "2m", "--sample", "20s", "--stall-after", "15s"];

pub fn run(keep: bool) -> Result<()> {
    println!("Building kvouch.");
    let kvouch = build_kvouch("dev")?;

    println!("Starting Apache Kafka on loopback.");
    let cluster = Cluster::builder().start()?;
    let (kafka, bootstrap) = (cluster.driver(), cluster.bootstrap());
    println!(
        "
Kafka {} is up at {bootstrap}. Three consumer groups must each handle every record within 2 minutes:

  checkout   is healthy: it has the largest backlog, 60,000 orders, but does 1,500 a second
  billing    is slow:    it has 20,000 invoices, and does 50 a second
  mailer     is stuck:   it has only 500 emails, and hangs after the first 100

A threshold on lag would page for checkout first, and for mailer last or never.",
        cluster.version()
    );

    kafka.create_topics(&[Topic::new("orders", 3), Topic::new("invoices", 1), Topic::new("emails", 1)])?;
    for (topic, backlog) in [("orders", 60_000), ("invoices", 20_000), ("emails", 500)] {
        kafka.produce(Produce::to(topic).count(backlog))?;
    }
    let _arrivals =
        [kafka.produce_steadily(Produce::to("orders"), 100.0)?, kafka.produce_steadily(Produce::to("invoices"), 20.0)?];
    // Small fetches make one member take turns among its partitions, as it would on a topic with live traffic.
    let checkout = Consume::new("checkout", "orders").rate(1_500.0).config("max.partition.fetch.bytes", "16384");
    let _consumers = [
        kafka.consume(checkout)?,
        kafka.consume(Consume::new("billing", "invoices").rate(50.0))?,
        kafka.consume(Consume::new("mailer", "emails").stuck_after(100))?,
    ];
    wait_until("every consumer is at work", || {
        Ok(kafka.commits("checkout")?.len() == 3
            && kafka.committed("billing")? > 0
            && kafka.committed("mailer")? == 100)
    })?;

    println!("\nkvouch watches them for 20 seconds:\n\n$ kvouch lag -b {bootstrap} {}\n", JUDGE.join(" "));
    let status = Command::new(&kvouch).args(["lag", "-b", &bootstrap]).args(JUDGE).status()?;
    ensure!(status.code() == Some(1), "kvouch should have found a violation, but ended with {status}");
    println!("\nIt exited with 1, which tells a script that a deadline is at risk.");

    if keep {
        println!("Try: {} lag -b {bootstrap} --sla 2m --watch --partitions", kvouch.display());
        hold_until_interrupted();
    }
    println!("Cleaning up. `cargo xtask demo --keep` leaves the cluster running, to try other flags on.");
    Ok(())
}
