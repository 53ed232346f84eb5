//! `kvouch audit init`, and the default receipts topic.

use anyhow::Result;
use kvouch_testbed::wait_until;

use super::pipeline::{Pipeline, application, write};
use super::report::Audit;
use crate::harness::{HOLDS, kvouch, run};

const RECEIPTS: &str = "_kvouch-receipts";

/// The only test that uses the default topic on the shared broker.
#[test]
fn init_plans_then_creates_the_topic_that_clients_use_and_may_be_repeated() -> Result<()> {
    let pipeline = Pipeline::new("audit-init")?;
    let kafka = pipeline.kafka;
    let init =
        |flags: &str| run(kvouch().args(["audit", "init", "-b", &pipeline.bootstrap]).args(flags.split_whitespace()));

    let plan = init("")?;
    assert_eq!(plan.code, HOLDS);
    assert!(plan.stdout.contains(RECEIPTS) && (plan.stdout + &plan.stderr).contains("--execute"));
    assert!(!kafka.topics()?.contains_key(RECEIPTS));

    assert_eq!(init("--execute --partitions 2")?.code, HOLDS);
    wait_until("the topic has leaders", || Ok(kafka.offsets(RECEIPTS).is_ok()))?;
    let id = kafka.topics()?.remove(RECEIPTS);
    let sent = write(application(), &pipeline.producer().without("kvouch.receipts.topic"), pipeline.records(5))?;

    assert_eq!(init("--execute --partitions 3")?.code, HOLDS);
    assert_eq!((kafka.topics()?.remove(RECEIPTS), kafka.leaders(RECEIPTS)?.len()), (id, 2));
    let audit = Audit::of(kvouch().args(["audit", "-b", &pipeline.bootstrap, "-t", pipeline.name]))?;
    assert_eq!(audit.expect(HOLDS, &[]).summary["produced"], sent.len());
    Ok(())
}
