//! A last stable offset that does not move. Brokers before Kafka 3.0 can't say why.

use std::fs;

use anyhow::{Context, Result};
use kvouch_testbed::{Acl, Produce, wait_for};
use serde_json::{Value, json};

use crate::cluster::restricted::{Tenant, secured_cluster};
use crate::harness::{HOLDS, INCONCLUSIVE, Run, Scene, VIOLATION, shared};
use crate::replicas::kafka3_watermarks::{objects, replicas};

const TRANSACTIONS: &str = "org.apache.kafka.tools.TransactionsCommand";

#[test]
fn an_open_transaction_is_named_with_its_producer() -> Result<()> {
    let scene = Scene::backlog("left-open", 5, 5)?;
    let transaction = scene.kafka.begin_transaction("left-open-writer")?;
    transaction.produce(scene.records(3))?;

    let (code, partitions) = replicas(shared(), "-t left-open")?;
    let (partition, open) = (&partitions[0], &partitions[0]["transaction"]);
    assert_eq!((code, &partition["status"]), (HOLDS, &json!("open_transaction")));
    assert_eq!([&partition["last_stable"], &partition["in_open_transactions"], &open["start_offset"]], [5, 3, 5]);
    assert_eq!(
        [&open["state"], &open["transactional_id"], &open["abort_command"]],
        [&json!("open"), &json!("left-open-writer"), &Value::Null]
    );
    let listed = shared().tool(TRANSACTIONS, &["--bootstrap-server", &shared().bootstrap(), "list"])?;
    let row =
        listed.lines().find(|row| row.starts_with("left-open-writer")).context("Kafka's tool does not list it")?;
    assert_eq!(row.split_whitespace().nth(2), Some(open["producer_id"].to_string().as_str()));
    Ok(())
}

#[test]
fn a_transaction_is_called_hanging_only_with_the_rights_to_know_and_the_command_ends_it() -> Result<()> {
    let cluster = secured_cluster()?;
    let (kafka, node) = (cluster.driver(), cluster.node(1));
    let tenant = Tenant::on(&cluster, "reader")?;
    let transaction = kafka.begin_transaction("forgotten")?;
    transaction.produce(Produce::to("reader").count(4))?;
    // A coordinator that has lost its log will never end the transaction.
    node.stop()?;
    fs::remove_dir_all(node.data_dir().join("__transaction_state-0"))?;
    node.restart()?;

    let until = |text: &str| -> Result<(Run, Value)> {
        wait_for(text, || {
            let run = tenant.command("replicas -t reader -o json")?;
            let partition =
                objects(&run).pop().filter(|one| one["reason"].as_str().is_some_and(|reason| reason.contains(text)));
            Ok(partition.map(|partition| (run, partition)))
        })
    };
    let allow = |operation, resource, name| kafka.allow(Acl { principal: "User:reader", operation, resource, name });
    let missing = [
        ("Read on topic reader", ("READ", "TOPIC", "reader")),
        ("describe topic __transaction_state", ("DESCRIBE", "TOPIC", "__transaction_state")),
        ("Describe on the cluster", ("DESCRIBE", "CLUSTER", "kafka-cluster")),
        ("Describe on every transactional id", ("DESCRIBE", "TRANSACTIONAL_ID", "*")),
    ];
    for (named, (operation, resource, name)) in missing {
        let (run, partition) = until(named)?;
        assert_eq!((run.code, &partition["status"]), (INCONCLUSIVE, &json!("stuck_transaction")));
        assert!(!run.stdout.contains("kafka-transactions.sh"));
        allow(operation, resource, name)?;
    }
    let (run, partition) = until("hanging transaction")?;
    assert_eq!((run.code, &partition["transaction"]["state"]), (VIOLATION, &json!("hanging")));

    let (_, partitions) = replicas(&cluster, "-t reader")?;
    let command = partitions[0]["transaction"]["abort_command"].as_str().context("no command")?;
    cluster.tool(TRANSACTIONS, &command.split(' ').skip(1).collect::<Vec<_>>())?;
    let (code, partitions) = replicas(&cluster, "-t reader")?;
    assert_eq!((code, &partitions[0]["in_open_transactions"]), (HOLDS, &json!(0)));
    Ok(())
}
