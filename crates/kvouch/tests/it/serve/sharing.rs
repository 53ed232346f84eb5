//! Several instances on one PostgreSQL store.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use kvouch_testbed::{Cluster, Line, Port, Postgres, Relay, Signal, Topic, Webhook, wait_for, wait_until};
use serde_json::{Value, json};

use super::server::Server;
use crate::audit::pipeline::{Pipeline, finish};
use crate::harness::{BAD_USAGE, Copies, Scene, kvouch, run, shared};

const TOPICS: [&str; 3] = ["orders", "parcels", "payments"];
/// The brokers' default, which this test leaves as it is.
const SESSION_TIMEOUT: Duration = Duration::from_secs(45);

pub fn quick_to_assign() -> Result<Cluster> {
    Cluster::builder()
        .property("group.consumer.min.heartbeat.interval.ms", "500")
        .property("group.consumer.heartbeat.interval.ms", "500")
        .start()
}

pub fn duties(server: &Server) -> Result<Vec<String>> {
    let metrics = server.metrics()?;
    let labels = metrics.lines().filter_map(|line| line.strip_prefix("kvouch_duty{"));
    Ok(labels.map(|labels| labels.split('"').skip(1).step_by(4).collect::<Vec<_>>().join(" ").trim().into()).collect())
}

/// Each one's duties, once every duty is with exactly one.
fn split(servers: &[&Server], wanted: impl Fn(&[Vec<String>]) -> bool) -> Result<Vec<Vec<String>>> {
    wait_for("the work is split", || {
        let each = servers.iter().map(|server| duties(server)).collect::<Result<Vec<_>>>()?;
        let mut all = each.concat();
        all.sort();
        let is_whole = all == ["audit orders", "audit parcels", "audit payments", "deliver", "sweep"];
        Ok(Some(each).filter(|each| is_whole && wanted(each)))
    })
}

fn config(webhook: &Webhook) -> String {
    let audits = TOPICS.map(|topic| json!({ "topic": topic, "receipts": { "topic": format!("{topic}-receipts") } }));
    json!({ "audits": audits, "notify": [{ "webhook": webhook.url() }], "key_hash_secret": "the same for all" })
        .to_string()
}

/// Ten records, of which the group skips three if it is told to.
fn deliver(pipeline: &Pipeline<'_>, minutes_ago: u64, skips: bool) -> Result<()> {
    let at = SystemTime::now() - Duration::from_secs(60 * minutes_ago);
    let sent = pipeline.write(pipeline.records(10).timestamps(at, Duration::from_secs(4)))?;
    let consumer = pipeline.join(&pipeline.consumer("reader"))?;
    consumer.take(2)?;
    consumer.seek(0, sent[if skips { 5 } else { 2 }].offset)?;
    finish(consumer, if skips { 5 } else { 8 }).map(drop)
}

/// All that it says of the clients' work, once it has seen this many records of each topic.
fn results(server: &Server, records: u64) -> Result<Value> {
    let of = |topic| {
        let audit = server.until("audits", &[("topic", topic)], |audit| {
            let accounted = audit["groups"][0]["consumed"].as_u64().zip(audit["totals"]["skipped"].as_u64());
            audit["problem"].is_null()
                && audit["produced"] == records
                && accounted.is_some_and(|(a, b)| a + b == records)
        })?;
        let lag = server.until("lag", &[("topic", topic)], |lag| lag["partitions"][0]["committed"] == records)?;
        let windows = server.api("windows", &[("topic", topic)])?["items"].take();
        let logged: u64 = windows.as_array().into_iter().flatten().filter_map(|one| one["logged"].as_u64()).sum();
        assert_eq!(logged, records, "no window is counted twice");
        anyhow::Ok(json!([audit["verdict"], audit["totals"], audit["groups"], lag["total_lag"], windows]))
    };
    TOPICS.into_iter().map(of).collect()
}

#[test]
fn three_instances_split_the_work_and_outlive_a_kill_and_a_pause_with_the_results_of_one() -> Result<()> {
    let cluster = quick_to_assign()?;
    let (postgres, webhook, unheard) = (Postgres::start()?, Webhook::start(None)?, Webhook::start(None)?);
    let pipelines =
        TOPICS.iter().map(|name| Pipeline::on(&cluster, name, Topic::new(name, 1))).collect::<Result<Vec<_>>>()?;
    let flags = format!("-b {} --share test --store {}", cluster.bootstrap(), postgres.url());
    let alone = Server::start(&config(&unheard), &format!("-b {}", cluster.bootstrap()))?;
    let mut servers = (0..3).map(|_| Server::start(&config(&webhook), &flags)).collect::<Result<Vec<_>>>()?;

    let one_each = |each: &[Vec<String>]| each.iter().all(|own| own.iter().any(|duty| duty.starts_with("audit")));
    let each = split(&Vec::from_iter(&servers), one_each)?;
    let describe = ["--bootstrap-server", &cluster.bootstrap(), "--describe", "--group", "_kvouch-test", "--members"];
    wait_until("each is a member for records, and one for receipts", || {
        let members = cluster.tool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", &describe)?;
        Ok(members.lines().filter(|line| line.starts_with("_kvouch-test")).count() == 6)
    })?;
    pipelines.iter().try_for_each(|one| deliver(one, 30, one.name == "orders"))?;
    let expected = results(&alone, 10)?;
    for server in &servers {
        assert_eq!(results(server, 10)?, expected);
        let groups = server.api("lag", &[])?["items"].as_array().map(Vec::len);
        assert_eq!(groups, Some(3), "its own group is not watched");
    }
    webhook.wait_for(1, true)?;
    wait_until("it is noted as sent", || Ok(postgres.sql("SELECT MIN(settled) FROM kvouch_outbox")?.trim() == "1"))?;

    let sweeper =
        |each: &[Vec<String>]| each.iter().position(|own| own.contains(&"sweep".into())).context("none sweeps");
    let killed_at = Instant::now();
    servers.remove(sweeper(&each)?).end(Signal::KILL)?;
    let each = split(&Vec::from_iter(&servers), |_| true)?;
    println!("taken over after {:?}", killed_at.elapsed());
    assert!(killed_at.elapsed() < SESSION_TIMEOUT + Duration::from_secs(15));

    let mut paused = servers.remove(sweeper(&each)?);
    paused.signal(Signal::STOP)?;
    pipelines.iter().try_for_each(|one| deliver(one, 20, one.name == "parcels"))?;
    split(&[&servers[0]], |_| true)?;
    let expected = results(&alone, 20)?;
    assert_eq!(results(&servers[0], 20)?, expected);
    webhook.wait_for(2, true)?;
    paused.signal(Signal::CONT)?;
    split(&[&servers[0], &paused], one_each)?;
    assert_eq!([results(&paused, 20)?, results(&servers[0], 20)?], [expected.clone(), expected]);
    assert_eq!(paused.end(Signal::TERM)?, Some(0));
    split(&[&servers[0]], |_| true)?;
    servers[0].sweeps(2)?;

    let brief = |webhook: &Webhook| {
        Vec::from_iter(
            webhook.posts(true).iter().map(|post| json!([post.body["alert"], post.body["topic"], post.body["state"]])),
        )
    };
    assert_eq!(brief(&webhook), ["orders", "parcels"].map(|topic| json!(["delivery_violated", topic, "firing"])));
    assert_eq!(brief(&webhook), brief(&unheard));
    let findings = servers[0].api("trail", &[("type", "finding")])?["items"].take();
    let skips = findings.as_array().into_iter().flatten().filter(|one| one["kind"] == "skipped");
    let skips = skips.map(|one| json!([one["topic"], one["from"], one["to"]]));
    assert_eq!(Value::from_iter(skips), json!([["orders", 2, 4], ["parcels", 12, 14]]));
    Ok(())
}

#[test]
fn on_brokers_without_the_new_protocol_one_instance_at_a_time_scans() -> Result<()> {
    let (cluster, postgres) = (Cluster::builder().version("3.9.2").start()?, Postgres::start()?);
    TOPICS.iter().try_for_each(|name| Pipeline::on(&cluster, name, Topic::new(name, 1)).map(drop))?;
    let flags = format!("-b {} --share test --store {}", cluster.bootstrap(), postgres.url());
    let config = config(&Webhook::start(None)?);
    let (mut first, second) = (Server::start(&config, &flags)?, Server::start(&config, &flags)?);
    split(&[&first, &second], |each| each[1].is_empty())?;
    wait_until("it says why", || Ok(second.log().contains("assigns no partitions")))?;
    assert!(second.metrics()?.contains("kvouch_share_group_up{cluster=\"default\"} 0"));
    let topics = second.api("audits", &[])?["items"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|one| one["topic"].to_string())
        .collect::<BTreeSet<_>>();
    assert_eq!(topics.len(), TOPICS.len());
    assert_eq!(first.end(Signal::TERM)?, Some(0));
    split(&[&second], |_| true).map(drop)
}

#[test]
fn another_config_is_noticed_and_ends_no_alert_until_all_agree() -> Result<()> {
    let (copies, postgres, webhook) = (Copies::new("disputed")?, Postgres::start()?, Webhook::start(None)?);
    copies.write(0..10)?;
    let mirror = json!({ "source": { "topic": "disputed" }, "target": { "topic": "A.disputed" }, "grace": "1s" });
    let config = |mirrors: &[&Value], receivers: &[&str]| {
        let notify = Vec::from_iter(receivers.iter().map(|name| json!({ "name": name, "webhook": webhook.url() })));
        json!({ "mirrors": mirrors, "notify": notify }).to_string()
    };
    let (bootstrap, line) = (shared().bootstrap(), Relay::start(postgres.address())?);
    let flags = |store: String| format!("-b {bootstrap} -t disputed -g disputed --share disputed --store {store}");
    let plain = Server::start(&config(&[], &["old"]), &flags(Postgres::url_at(line.address())))?;
    let mut keen = Server::start(&config(&[&mirror], &["old", "new"]), &flags(postgres.url()))?;
    let differ = |cluster: &Value| cluster["warnings"].to_string().contains("configs differ");
    for server in [&plain, &keen] {
        assert_eq!(server.until("clusters", &[], differ)?["incomplete"], true);
    }
    let alone = run(kvouch().args(["serve", "-b", &bootstrap, "--listen", "127.0.0.1:0", "--store", &postgres.url()]))?;
    assert!(alone.code == BAD_USAGE && alone.stderr.contains("pass their --share"));
    assert_eq!(webhook.wait_for(1, true)?[0].body["alert"], "mirror_stalled");
    assert_eq!(webhook.wait_for(2, true)?.len(), 2, "the instance that fired it tells each of its own receivers");

    let reload =
        |server: &Server, config: String| server.write_config(&config).and_then(|()| server.signal(Signal::HUP));
    let shows_it = || Ok(plain.metrics()?.contains("kind=\"mirror_stalled\""));
    reload(&plain, config(&[&mirror], &["old", "new"]))?;
    wait_until("it shows the other's alert", shows_it)?;
    line.set(Line::Cut);
    wait_until("it no longer vouches for that", || shows_it().map(|shows| !shows))?;
    line.set(Line::Open);

    reload(&keen, config(&[], &["old", "new"]))?;
    wait_until("the mirror has moved", || Ok(duties(&plain)?.contains(&"mirror A.disputed".into())))?;
    plain.sweeps(10)?;
    assert_eq!(keen.end(Signal::TERM)?, Some(0));
    assert!(webhook.posts(true).iter().all(|post| post.body["state"] == "firing"));
    reload(&plain, config(&[], &["old", "new"]))?;
    // The mirror has moved just after an outage, so its page may have been repeated.
    let ends = || webhook.posts(true).iter().filter(|post| post.body["state"] == "resolved").count();
    wait_until("both receivers have heard the end", || Ok(ends() == 2))?;
    let posts = webhook.posts(true);
    assert!(posts.iter().all(|post| post.body["id"] == posts[0].body["id"]));
    let (firings, ends) = posts.split_at(posts.len() - 2);
    assert!([2, 4].contains(&firings.len()), "each receiver is paged once, and at most once more");
    assert!(ends.iter().all(|post| post.body["state"] == "resolved"));
    Ok(())
}

#[test]
fn a_snapshot_of_another_build_of_the_same_version_is_not_read() -> Result<()> {
    let (name, postgres) = (Scene::backlog("other-layout", 10, 3)?.name, Postgres::start()?);
    let flags = format!("-b {} -g {name} -t {name} --share {name} --store {}", shared().bootstrap(), postgres.url());
    let start = || Server::start("key_hash_secret: the same for all", &flags);
    let (_sweeper, other) = (start()?, start()?);
    other.until("lag", &[], |lag| lag["total_lag"] == 7)?;
    // A snapshot begins with a length, the version, a plus and the layout's hash.
    postgres.sql(&format!(
        "CREATE FUNCTION rebuild() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN NEW.state = set_byte(NEW.state, {}, ascii(''x'')); RETURN NEW; END';
         CREATE TRIGGER rebuild BEFORE INSERT OR UPDATE ON kvouch_snapshot FOR EACH ROW EXECUTE FUNCTION rebuild()",
        env!("CARGO_PKG_VERSION").len() + 2
    ))?;
    let cluster = other.until("clusters", &[], |cluster| cluster["incomplete"] == true)?;
    assert!(cluster["warnings"][0].as_str().is_some_and(|why| why.contains("+x")), "{cluster}");
    assert_eq!(other.api("lag", &[])?["items"], json!([]));
    Ok(())
}

#[test]
fn a_sqlite_store_is_not_shared() -> Result<()> {
    let refused = run(kvouch().args(["serve", "-b", "127.0.0.1:1", "--share", "test"]))?;
    assert!(refused.error(BAD_USAGE).contains("only a PostgreSQL store can be shared"));
    Ok(())
}

#[test]
fn a_holder_that_reaches_no_receiver_or_no_broker_passes_its_sweep_on() -> Result<()> {
    let (name, postgres) = (Scene::backlog("impaired", 10, 3)?.name, Postgres::start()?);
    let (blocked, healthy, nowhere) = (Webhook::start(Some("503 Busy"))?, Webhook::start(None)?, Port::reserve()?);
    let start = |bootstrap: String, receiver: &Webhook| {
        let flags = format!("-b {bootstrap} -g {name} --stall-after 2s --share {name} --store {}", postgres.url());
        Server::start(&format!("notify: [{{webhook: '{}'}}]", receiver.url()), &flags)
    };
    let _without_broker = start(nowhere.address().to_string(), &blocked)?;
    let without_receiver = start(shared().bootstrap(), &blocked)?;
    wait_until("the second has the sweep", || Ok(duties(&without_receiver)?.contains(&"sweep".into())))?;
    let _whole = start(shared().bootstrap(), &healthy)?;
    healthy.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")]).map(drop)
}

#[test]
fn instances_that_watch_different_groups_page() -> Result<()> {
    let (postgres, webhook) = (Postgres::start()?, Webhook::start(None)?);
    let start = |group: &str| {
        let flags = format!("-b {} -g {group} -t none --poll-interval 200ms --share differing", shared().bootstrap());
        Server::start(&json!({ "store": postgres.url(), "notify": [{ "webhook": webhook.url() }] }).to_string(), &flags)
    };
    let (_one, mut other) = (start("watched-here")?, start("watched-there")?);
    webhook.wait_for_alert(&[("alert", "configs_differ"), ("state", "firing")])?;
    other.end(Signal::TERM)?;
    webhook.wait_for_alert(&[("alert", "configs_differ"), ("state", "resolved")]).map(drop)
}

#[test]
fn an_instance_that_sweeps_nothing_tells_its_own_receiver_that_the_configs_differ() -> Result<()> {
    let (postgres, staging, pager) = (Postgres::start()?, Webhook::start(None)?, Webhook::start(None)?);
    let config = |receiver: &Webhook| json!({ "notify": [{ "webhook": receiver.url() }] }).to_string();
    let flags = format!(
        "-b {} -g none-* -t none-* --share idle --poll-interval 200ms --store {}",
        shared().bootstrap(),
        postgres.url()
    );
    let holder = Server::start(&config(&staging), &flags)?;
    let _idle = Server::start(&config(&pager), &flags)?;
    pager.wait_for_alert(&[("alert", "configs_differ"), ("state", "firing")])?;
    holder.reload(&config(&pager))?;
    pager.wait_for_alert(&[("alert", "configs_differ"), ("outcome", "recovered")]).map(drop)
}

#[test]
fn an_instance_that_is_on_another_kafka_than_the_one_that_sweeps_pages_and_vouches_for_nothing() -> Result<()> {
    let (staging, postgres, receiver) = (Cluster::builder().start()?, Postgres::start()?, Webhook::start(None)?);
    let start = |bootstrap: String| {
        let config = format!(
            "clusters: {{main: {{bootstrap_servers: '{bootstrap}'}}}}\nnotify: [{{webhook: '{}'}}]",
            receiver.url()
        );
        Server::start(&config, &format!("-g other-kafka-* -t none-* --share other-kafka --store {}", postgres.url()))
    };
    let _holder = start(staging.bootstrap())?;
    let other = start(shared().bootstrap())?;
    let page = receiver.wait_for_alert(&[("alert", "configs_differ"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("another Kafka cluster under the name main"), "{page}");
    wait_until("its figures are stale", || Ok(other.api("clusters", &[])?["items"][0]["stale"] == true))
}
