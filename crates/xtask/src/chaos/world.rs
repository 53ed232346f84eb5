//! What the faults are inflicted on: three brokers, PostgreSQL and three instances.

use std::path::Path;

use anyhow::Result;
use kvouch_testbed::{Cluster, Postgres, Produce, Surroundings, Topic, Webhook};
use serde_json::json;

use super::instance::Instance;

/// Each is also the name of its group.
pub const AUDITED: [&str; 6] = ["orders", "payments", "invoices", "parcels", "returns", "refunds"];
pub const MIRRORED: [&str; 2] = ["stock", "stock-copy"];
/// One group reads these, and has stopped.
pub const ABANDONED: [&str; 3] = ["ledger-eu", "ledger-us", "ledger-asia"];
pub const COORDINATORS: &str = "__consumer_offsets";
const RECEIPTS: &str = "_kvouch-receipts";
/// The topic of the recovery run, and its id.
pub const RUN: &str = "repair";
pub const COHORT: u64 = 20_000;

pub struct World<'a> {
    pub cluster: &'a Cluster,
    pub instances: Vec<Instance>,
    pub postgres: Postgres,
    pub disk: Surroundings,
    pub webhook: Webhook,
}

/// Those that have a replica on every broker, but for that of the coordinators.
pub fn topics() -> impl Iterator<Item = &'static str> {
    AUDITED.into_iter().chain(MIRRORED).chain(ABANDONED).chain([RECEIPTS, RUN])
}

pub fn cluster() -> Result<Cluster> {
    let cluster = Cluster::builder()
        .nodes(3)
        .proxied()
        .property("min.insync.replicas", "2")
        .property("auto.leader.rebalance.enable", "false")
        .property("broker.session.timeout.ms", "8000")
        .property("broker.heartbeat.interval.ms", "1000")
        .property("group.consumer.min.session.timeout.ms", "10000")
        .property("group.consumer.session.timeout.ms", "10000")
        .property("group.consumer.min.heartbeat.interval.ms", "1000")
        .property("group.consumer.heartbeat.interval.ms", "1000")
        .start()?;
    let orders = [[1, 2, 3], [2, 3, 1], [3, 1, 2]];
    let mut all: Vec<_> =
        topics().zip(orders.iter().cycle()).map(|(name, nodes)| Topic::assigned(name, &[nodes])).collect();
    all.push(Topic::assigned(COORDINATORS, &[&orders[1], &orders[2]]).config("cleanup.policy", "compact"));
    cluster.driver().create_topics(&all)?;
    cluster.driver().produce(Produce::to(RUN).count(COHORT))?;
    ABANDONED.iter().try_for_each(|topic| cluster.driver().commit("reporting", topic, &[(0, 0)]))?;
    Ok(cluster)
}

impl<'a> World<'a> {
    pub fn start(cluster: &'a Cluster, binary: &Path) -> Result<Self> {
        let (disk, webhook) = (Surroundings::new()?, Webhook::start(None)?);
        let postgres = Postgres::start_with(disk.env())?;
        let brokers = (1..=3).map(|id| Ok(cluster.node(id).proxy()?.address())).collect::<Result<Vec<_>>>()?;
        let config = json!({
            "clusters": { "main": { "bootstrap_servers": brokers, "timeout": "3s" } },
            "share": "chaos",
            "key_hash_secret": "the same for all three",
            "poll_interval": "1s",
            "slas": [{ "group": "*", "within": "1h" }],
            "audits": AUDITED.map(|topic| json!({ "topic": topic })),
            "mirrors": [{ "source": { "topic": MIRRORED[0] }, "target": { "topic": MIRRORED[1] } }],
            "notify": [{ "webhook": webhook.url() }],
        });
        let instances = (0..3).map(|_| Instance::start(binary, &config, &postgres)).collect::<Result<Vec<_>>>()?;
        instances[0].start_run(&json!({ "recovery_run": {
            "id": RUN, "reason": "chaos", "owner": "on-call", "run_type": "repair",
            "source": { "topic": RUN, "offsets": [{ "partition": 0, "from": 0, "to": COHORT - 1 }] },
            "expectations": { "expected_record_count": COHORT },
            "reconciliation": { "source_of_truth": "none", "checks": ["no_missing_decision_events"] },
            "safety": { "dry_run_required": false },
        } }))?;
        Ok(Self { cluster, instances, postgres, disk, webhook })
    }

    pub fn show_logs(&self) {
        (1..).zip(&self.instances).for_each(|(number, instance)| eprintln!("\nInstance {number}:\n{}", instance.log()));
    }
}
