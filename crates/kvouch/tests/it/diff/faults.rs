//! Things that go wrong during a scan.

use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use kvouch_testbed::{Cluster, Fault, Produce, Topic, api, wait_until};

use crate::cluster::restricted::{Tenant, secured_cluster};
use crate::harness::{COULD_NOT_RUN, Copies, Diff, HOLDS, INCONCLUSIVE, VIOLATION, diff, kvouch, run};

fn fill(cluster: &Cluster, topics: [&str; 2], count: u64) -> Result<()> {
    let records = Produce::to_each(&topics.map(String::from)).count(count);
    cluster
        .driver()
        .produce(records.timestamps(SystemTime::now() - Duration::from_secs(9000), Duration::from_millis(10)))
}

/// Does `meanwhile` once the scan is under way. Until then, node 2's replies are cut off, so the scan can't end.
fn interrupted(cluster: &Cluster, topic: &str, meanwhile: impl FnOnce() -> Result<()>) -> Result<Diff> {
    let (entry, proxy) = (cluster.node(1).proxy()?.address(), cluster.node(2).proxy()?);
    proxy.take_counts();
    proxy.spoil(api::FETCH, Fault::CutOff);
    thread::scope(|scope| {
        let scanning = scope.spawn(|| diff(entry, &format!("--topic {topic} --timeout 40s")));
        wait_until("the scan has begun", || Ok(proxy.take_counts().contains_key(&api::FETCH)))?;
        meanwhile()?;
        proxy.heal();
        scanning.join().expect("the run panicked")
    })
}

#[test]
fn a_scan_survives_a_leader_change_and_doubts_what_retention_or_an_outage_hides() -> Result<()> {
    let cluster = Cluster::builder().nodes(2).proxied().start()?;
    let kafka = cluster.driver();
    let replicas: [(&str, &[&[i32]]); 7] = [
        ("moved", &[&[2, 1], &[1, 2]]),
        ("A.moved", &[&[1, 2], &[2, 1]]),
        ("overtaken", &[&[2]]),
        ("A.overtaken", &[&[1]]),
        ("A.heartbeats", &[&[1]]),
        ("offline", &[&[1], &[1]]),
        ("A.offline", &[&[1], &[2]]),
    ];
    kafka.create_topics(&replicas.map(|(name, replicas)| Topic::assigned(name, replicas)))?;
    fill(&cluster, ["moved", "A.moved"], 60_000)?;
    fill(&cluster, ["overtaken", "A.overtaken"], 100)?;
    fill(&cluster, ["offline", "A.offline"], 100)?;

    let overtaken = interrupted(&cluster, "overtaken", || kafka.delete_records("overtaken", 0, 60))?;
    overtaken.expect(INCONCLUSIVE, &["unknown source 0:0-99 unreadable"]);
    assert!(overtaken.topic()["problems"].to_string().contains("retention"));
    assert_eq!(
        interrupted(&cluster, "moved", || cluster.node(2).stop())?.expect(HOLDS, &[]).records(),
        [60_000, 60_000]
    );

    let offline = diff(cluster.bootstrap(), "--topic offline --allow unknown")?;
    assert_eq!(offline.expect(INCONCLUSIVE, &["unknown source 1:0-49 unreadable"]).summary["partial"], true);
    kafka.produce(Produce::to("A.offline").partition(0).size(7))?;
    diff(cluster.bootstrap(), "--topic offline")?
        .expect(VIOLATION, &["unexpected target 0:50-50", "unknown source 1:0-49 unreadable"]);
    Ok(())
}

#[test]
fn each_cluster_has_its_own_credentials() -> Result<()> {
    let (copies, secured) = (Copies::new("guarded")?, secured_cluster()?);
    let tenant = Tenant::on(&secured, "reader")?;
    copies.write(0..5)?;
    secured.driver().produce(copies.events("reader", 0..5))?;
    let target = format!("--target-topic reader --target-bootstrap-server {}", secured.node(1).listener("EXT")?);
    let with_login = format!("{target} {}", tenant.login().replace("-X", "--target-property"));
    wait_until("it may describe", || Ok(copies.diff(&with_login).is_ok()))?;
    let denied = copies.diff(&with_login)?;
    assert!(
        denied.expect(INCONCLUSIVE, &["unknown source 0:0-4 unreadable"]).topic()["problems"]
            .to_string()
            .contains("Read on the topic")
    );
    tenant.allow("READ", "TOPIC")?;
    wait_until("it may read", || Ok(copies.diff(&with_login)?.code == HOLDS))?;

    // The source's login would be refused by the open cluster.
    let back =
        format!("diff -t reader --target-topic guarded --target-bootstrap-server {}", copies.cluster.bootstrap());
    assert_eq!(tenant.command(&back)?.code, HOLDS);
    let anonymous =
        run(kvouch().args(["diff", "-t", "guarded", "-b", &copies.cluster.bootstrap()]).args(target.split(' ')))?;
    assert!(anonymous.error(COULD_NOT_RUN).contains("the target: "));
    Ok(())
}

#[test]
fn a_large_join_spills_and_says_when_it_cannot() -> Result<()> {
    let copies = Copies::shaped("spilling", |name| Topic::new(name, 1), |name| Topic::new(name, 2))?;
    let records = Produce::to_each(&[copies.source.clone(), copies.target.clone()]).count(270_000).size(8).codec("lz4");
    copies.cluster.driver().produce(records)?;
    assert_eq!(copies.diff("")?.expect(HOLDS, &[]).records(), [270_000, 270_000]);
    let failed =
        run(kvouch().args(["diff", "-t", "spilling", "-b", &copies.cluster.bootstrap()]).env("TMPDIR", "/nowhere"))?;
    assert!(failed.error(COULD_NOT_RUN).contains("temporary file in /nowhere"));
    Ok(())
}

#[test]
fn a_rate_limit_holds_the_scan_back() -> Result<()> {
    let copies = Copies::new("limited")?;
    fill(copies.cluster, [&copies.source, &copies.target], 10_000)?;
    let summary = copies.diff("--max-rate 1MB")?.expect(HOLDS, &[]).summary.clone();
    let [bytes, seconds] = ["bytes_read", "seconds"].map(|key| summary[key].as_f64().unwrap_or_default());
    assert!(bytes > 2e6 && (bytes - 3e5) / seconds <= 1e6, "{bytes} bytes in {seconds} s");
    Ok(())
}

#[test]
fn a_long_reply_that_is_cut_off_is_read_on_from_where_it_stopped() -> Result<()> {
    let cluster = Cluster::builder().proxied().start()?;
    let (kafka, proxy) = (cluster.driver(), cluster.node(1).proxy()?);
    kafka.create_topics(&["long", "A.long", "A.heartbeats"].map(|name| Topic::new(name, 1)))?;
    let aborted = kafka.begin_transaction("long")?;
    aborted.produce(Produce::to("long").count(5000))?;
    aborted.abort()?;
    fill(&cluster, ["long", "A.long"], 20_000)?;
    proxy.take_counts();
    proxy.spoil(api::FETCH, Fault::CutOff);
    let compared = thread::scope(|scope| {
        let scanning = scope.spawn(|| diff(proxy.address(), "--topic long --timeout 40s"));
        let mut fetches = 0;
        wait_until("it has asked again", || {
            fetches += proxy.take_counts().get(&api::FETCH).unwrap_or(&0);
            Ok(fetches > 2)
        })?;
        proxy.heal();
        scanning.join().expect("the run panicked")
    })?;
    assert_eq!(compared.expect(HOLDS, &[]).records(), [20_000, 20_000]);
    Ok(())
}
