//! Several instances that read one topic, each the partitions that Kafka's coordinator has assigned to it.

use std::time::Duration;

use anyhow::{Context, Result};
use kvouch_testbed::{Cluster, Fault, Line, Postgres, Produce, Proxy, Relay, Signal, Topic, api, wait_until};
use serde_json::{Value, json};

use super::server::Server;
use super::sharing::{duties, quick_to_assign};
use crate::audit::pipeline::{Pipeline, finish};

/// 0 where there is no such series.
fn figure(server: &Server, name: &str, topic: &str) -> Result<u64> {
    let (name, label, metrics) = (format!("kvouch_share_{name}{{"), format!("topic=\"{topic}\"}} "), server.metrics()?);
    let figure = metrics.lines().find_map(|line| line.strip_prefix(&name)?.split_once(&label));
    Ok(figure.map_or(Ok(0), |(_, figure)| figure.parse())?)
}

fn figures(servers: &[Server], name: &str, topic: &str) -> Result<Vec<u64>> {
    servers.iter().map(|server| figure(server, name, topic)).collect()
}

/// Three, once each has been assigned this many partitions and the others can know that.
fn three(config: &Value, postgres: &Postgres, topics: &[&str], each: u64) -> Result<Vec<Server>> {
    let flags = format!("--share test --store {}", postgres.url());
    let assigned =
        |server: &Server| topics.iter().map(|topic| figure(server, "partitions", topic)).sum::<Result<u64>>();
    // The coordinator leaves a member its lowest partitions, so the duties then stay with the first.
    let mut servers = vec![Server::start(&config.to_string(), &flags)?];
    wait_until("the first has all", || Ok(assigned(&servers[0])? == 3 * each))?;
    servers.extend([Server::start(&config.to_string(), &flags)?, Server::start(&config.to_string(), &flags)?]);
    wait_until("the partitions are assigned", || {
        Ok(servers.iter().all(|one| assigned(one).is_ok_and(|own| own == each)))
    })?;
    // A list of small numbers is its length and a byte for each.
    let told = "SELECT SUM(length(partitions) - 1) FROM kvouch_dealt GROUP BY runner";
    wait_until("each has told", || Ok(postgres.sql(told)?.split_whitespace().eq([&*each.to_string(); 3])))?;
    Ok(servers)
}

fn one_cluster(cluster: &Cluster) -> Value {
    json!({ "main": { "bootstrap_servers": cluster.bootstrap() } })
}

#[test]
fn one_topic_and_its_receipts_are_read_by_all_with_the_results_of_one() -> Result<()> {
    let (cluster, postgres) = (quick_to_assign()?, Postgres::start()?);
    let (kafka, receipts) = (cluster.driver(), String::from("wide-receipts"));
    kafka.create_topics(&[Topic::new("wide", 9), Topic::new(&receipts, 6)])?;
    let pipeline = Pipeline { name: "wide", receipts, kafka, bootstrap: cluster.bootstrap() };
    let audit = json!({ "topic": "wide", "receipts": { "topic": pipeline.receipts } });
    let config = json!({ "clusters": one_cluster(&cluster), "audits": [audit], "key_hash_secret": "the same for all" });
    let alone = Server::start(&config.to_string(), "")?;
    let mut servers = three(&config, &postgres, &["wide", &pipeline.receipts], 5)?;
    // A few receipts would not be worth asking for.
    let _garbage = kafka.produce_steadily(Produce::to(&pipeline.receipts), 300.0)?;

    let deliver = |minutes_ago: u64| {
        pipeline.write(pipeline.records(40_000).aged(Duration::from_secs(60 * minutes_ago)))?;
        let consumer = pipeline.join(&pipeline.consumer("reader").with("max.poll.records", 1))?;
        let first = consumer.take(1)?.remove(0);
        consumer.seek(first.partition, first.offset + 4)?;
        finish(consumer, 39_996).map(drop)
    };
    let results = |server: &Server, times: u64| {
        let audit = server.until("audits", &[], |audit| {
            let figures = [&audit["produced"], &audit["groups"][0]["consumed"], &audit["totals"]["skipped"]];
            figures == [40_000 * times, 39_997 * times, 3 * times] && audit["problem"].is_null()
        })?;
        assert_eq!(audit["logged"], 40_000 * times);
        let windows = server.api("windows", &[("topic", "wide")])?["items"].take();
        anyhow::Ok(json!([audit["verdict"], audit["totals"], audit["groups"], windows]))
    };
    deliver(30)?;
    let expected = results(&alone, 1)?;
    for server in &servers {
        assert_eq!(results(server, 1)?, expected);
    }
    for topic in ["wide", &pipeline.receipts] {
        wait_until("each has read some", || Ok(!figures(&servers, "offsets_total", topic)?.contains(&0)))?;
    }
    assert_eq!(figures(&servers, "partitions", "wide")?, [3; 3]);

    let only_reads = |server: &Server| duties(server).is_ok_and(|own| !own.contains(&"audit wide".into()));
    let reader = servers.iter().position(only_reads).context("none reads for another")?;
    servers.remove(reader).end(Signal::KILL)?;
    wait_until("its part is read in its place", || {
        let fallbacks = ["wide", &pipeline.receipts].map(|topic| figures(&servers, "fallbacks_total", topic));
        Ok(fallbacks.into_iter().flatten().flatten().any(|count| count > 0))
    })?;
    deliver(20)?;
    let expected = results(&alone, 2)?;
    assert_eq!([results(&servers[0], 2)?, results(&servers[1], 2)?], [expected.clone(), expected]);
    Ok(())
}

#[test]
fn an_instance_that_cannot_fetch_is_asked_once() -> Result<()> {
    let (cluster, postgres) = (quick_to_assign()?, Postgres::start()?);
    let pipeline = Pipeline::on(&cluster, "lame", Topic::new("lame", 2))?;
    let proxy = Proxy::in_place_of(cluster.node(1).address())?;
    let config = json!({ "audits": [{ "topic": "lame", "receipts": { "topic": pipeline.receipts } }] }).to_string();
    let start =
        |broker: String| Server::start(&config, &format!("-b {broker} --share test --store {}", postgres.url()));
    let sound = start(cluster.bootstrap())?;
    wait_until("it has all", || Ok(figure(&sound, "partitions", "lame")? == 2))?;
    // Half a reply would not do: it may hold all of a short range.
    proxy.spoil(api::FETCH, Fault::AbsurdLength);
    let lame = start(proxy.address().to_string())?;
    let told = "SELECT COUNT(*) FROM kvouch_dealt WHERE topic = 'lame' AND length(partitions) = 2";
    wait_until("each has one", || Ok(postgres.sql(told)?.trim() == "2"))?;

    for logged in [40_000, 80_000, 120_000] {
        pipeline.kafka.produce(pipeline.records(40_000))?;
        sound.until("audits", &[], |audit| audit["logged"] == logged)?;
    }
    assert_eq!([figure(&sound, "fallbacks_total", "lame")?, figure(&lame, "offsets_total", "lame")?], [1, 0]);
    Ok(())
}

#[test]
fn a_mirror_is_surveyed_by_all_with_no_overlap() -> Result<()> {
    let (cluster, postgres) = (quick_to_assign()?, Postgres::start()?);
    let (kafka, line) = (cluster.driver(), Relay::start(cluster.node(1).address())?);
    kafka.create_topics(&[Topic::new("original", 6), Topic::new("copy", 6)])?;
    let hour = Duration::from_secs(3600);
    kafka.produce(Produce::to_each(&["original".into(), "copy".into()]).count(12_000).header("h", "1").aged(hour))?;
    kafka.produce(Produce::to("original").count(6).size(7).aged(hour))?;
    // The source is out of reach until all three are there.
    line.set(Line::Cut);
    let mut clusters = one_cluster(&cluster);
    clusters["old"] = json!({ "bootstrap_servers": line.address().to_string() });
    let (source, target) =
        (json!({ "cluster": "old", "topic": "original" }), json!({ "cluster": "main", "topic": "copy" }));
    let mirror = json!({ "source": source, "target": target, "headers": ["h*"] });
    let config = json!({ "clusters": clusters, "mirrors": [mirror], "key_hash_secret": "the same for all" });
    let servers = three(&config, &postgres, &["copy"], 2)?;
    wait_until("the first has the duty", || Ok(duties(&servers[0])?.contains(&"mirror copy".into())))?;
    line.set(Line::Open);

    let mirror = servers[0].until("mirrors", &[], |mirror| mirror["status"] != "unknown")?;
    assert_eq!([&mirror["verified_records"], &mirror["waiting_records"]], [12_000, 6]);
    assert_eq!(figures(&servers, "offsets_total", "copy")?, [4000; 3]);
    assert_eq!(figures(&servers, "offsets_total", "original")?, [4002; 3]);
    Ok(())
}
