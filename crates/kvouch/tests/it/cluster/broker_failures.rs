//! One broker's failure spoils only what that broker holds.

use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::{Cluster, Fault, Produce, Topic, api, wait_until};

use crate::harness::{HOLDS, INCONCLUSIVE, Run, lag};
use crate::serve::server::Server;

/// The group `billing` is coordinated by node 1. It is 7 behind on each partition of `near`, which is on node 1, and
/// of `split`, which is on both nodes.
fn two_nodes() -> Result<Cluster> {
    let cluster = Cluster::builder().nodes(2).proxied().property("broker.session.timeout.ms", "120000").start()?;
    let kafka = cluster.driver();
    kafka.create_topics(&[
        Topic::assigned("__consumer_offsets", &[&[1], &[1]]).config("cleanup.policy", "compact"),
        Topic::assigned("near", &[&[1]]),
        Topic::assigned("split", &[&[1], &[2]]),
    ])?;
    kafka.produce(Produce::to("near").count(10))?;
    kafka.produce(Produce::to("split").count(20))?;
    kafka.commit("billing", "near", &[(0, 3)])?;
    kafka.commit("billing", "split", &[(0, 3), (1, 3)])?;
    Ok(cluster)
}

#[track_caller]
fn assert_only_node_2_is_unknown(run: &Run) {
    let (near, split) = (run.find("billing", "near"), run.find("billing", "split"));
    assert_eq!((near.total_lag, near.partial), (Some(7), false));
    assert_eq!((split.total_lag, split.partial), (Some(7), true));
    assert_eq!(split.partition(0).lag, Some(7));
    let lost = split.partition(1);
    assert_eq!((lost.status.as_str(), lost.committed, lost.lag, lost.offset_lag), ("unknown", Some(3), None, None));
    assert_ne!(split.reason(), "");
    assert_eq!(run.code, INCONCLUSIVE);
}

#[test]
fn a_broker_that_accepts_connections_and_never_answers_costs_one_time_out() -> Result<()> {
    let cluster = two_nodes()?;
    cluster.node(2).pause()?;
    let run = lag(cluster.bootstrap(), "--timeout 5s")?;
    assert_only_node_2_is_unknown(&run);
    assert!(run.took < Duration::from_secs(10), "it took {:?}, which is two time-outs", run.took);

    cluster.node(2).resume()?;
    let run = lag(cluster.bootstrap(), "")?;
    assert_eq!((run.find("billing", "split").total_lag, run.code), (Some(14), HOLDS));
    Ok(())
}

#[test]
fn a_partition_without_a_leader_leaves_the_rest_served() -> Result<()> {
    let cluster = two_nodes()?;
    cluster.node(2).stop()?;
    wait_until("the partition has no leader", || Ok(cluster.driver().leaders("split")? == [Some(1), None]))?;
    assert_only_node_2_is_unknown(&lag(cluster.bootstrap(), "--timeout 5s")?);
    Ok(())
}

#[test]
fn a_crashed_broker_that_the_metadata_still_names_leaves_the_rest_served() -> Result<()> {
    let cluster = two_nodes()?;
    cluster.node(2).kill();
    assert_only_node_2_is_unknown(&lag(cluster.bootstrap(), "--timeout 5s")?);
    Ok(())
}

#[test]
fn spoiled_offsets_from_one_broker_leave_the_rest_served() -> Result<()> {
    let cluster = two_nodes()?;
    let spoiled = cluster.node(2).proxy()?;
    for fault in [Fault::CutOff, Fault::AbsurdLength] {
        // A fetch reply holds the offsets too.
        spoiled.spoil(api::LIST_OFFSETS, fault);
        spoiled.spoil(api::FETCH, fault);
        assert_only_node_2_is_unknown(&lag(cluster.node(1).proxy()?.address(), "--timeout 5s")?);
    }
    Ok(())
}

#[test]
fn a_group_that_two_brokers_list_is_reported_once() -> Result<()> {
    let cluster = two_nodes()?;
    // As happens for a moment when a coordinator moves.
    let second = cluster.node(2).proxy()?;
    second.spoil(api::LIST_GROUPS, Fault::AnswerFrom(cluster.node(1).address()));

    let run = lag(cluster.node(1).proxy()?.address(), "--topic split")?;
    assert!(second.take_counts().contains_key(&api::LIST_GROUPS), "both brokers were asked");
    let lag = run.only(HOLDS);
    assert_eq!((lag.total_lag, lag.partitions.len(), lag.partial), (Some(14), 2, false));
    Ok(())
}

#[test]
fn a_group_that_no_broker_lists_has_vanished_only_if_its_coordinator_says_so() -> Result<()> {
    let cluster = two_nodes()?;
    let first = cluster.node(1).proxy()?;
    let server = Server::start("{}", &format!("-b {} --sla 1h --topic near", first.address()))?;
    let has_vanished = || anyhow::Ok(server.log().contains("commits_vanished"));
    server.until("lag", &[], |lag| lag["total_lag"] == 7)?;

    // As happens for a moment when a coordinator moves.
    first.spoil(api::LIST_GROUPS, Fault::AnswerFrom(cluster.node(2).address()));
    server.sweeps(3)?;
    assert_eq!(server.api("lag", &[])?["items"][0]["total_lag"], 7, "its coordinator is asked for its commits");
    first.heal();
    server.until("lag", &[], |lag| lag["total_lag"] == 7)?;
    assert!(!has_vanished()?);

    cluster.driver().delete_groups(&["billing".into()])?;
    wait_until("its deletion is told", has_vanished)
}
