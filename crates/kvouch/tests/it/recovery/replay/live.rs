//! A replay to a topic that others write to.

use anyhow::Result;
use kvouch_testbed::{Cluster, Postgres, Produce, Record, Topic, wait_until};
use serde_json::{Value, json};

use super::following::logged;
use super::preflight::hazards;
use super::{Incident, ends, held, of_group, to, wait_for_copies, write_events};
use crate::harness::{HOLDS, INCONCLUSIVE, VIOLATION, now_ms, shared};

/// Without a Kafka key.
pub fn update(sku: &str, amount: u64) -> Record {
    Record { value: Some(json!({ "sku": sku, "amount": amount }).to_string()), ..Record::default() }
}

pub fn write(topic: &str, partition: i32, records: Vec<Record>) -> Result<()> {
    shared().driver().produce(Produce::to(topic).partition(partition).records(records))
}

fn values(topic: &str, partition: i32) -> Result<Vec<Option<String>>> {
    Ok(shared().driver().read(topic, partition)?.into_iter().map(|record| record.value).collect())
}

#[test]
fn the_business_key_finds_a_newer_record_in_any_partition_and_only_the_latest_need_be_sent() -> Result<()> {
    let name = "live-business";
    shared().driver().create_topic(Topic::new(name, 2))?;
    write(name, 0, vec![update("a", 1), update("b", 1), update("b", 2), update("c", 1)])?;
    write(name, 1, vec![update("a", 9)])?;
    let incident = Incident::on(shared(), name)?;
    incident.start("run", 4, to(name, json!({})))?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay run")?), ["newer_records 0:0-0"]);
    assert_eq!(held(&incident.replay(HOLDS, "run --latest-per-key")?), ["superseded 0:0-1"]);
    assert_eq!(values(name, 0)?[4..], [update("b", 2).value, update("c", 1).value]);
    incident.ingest([4, 5].map(|offset| logged("run", name, offset, "APPLIED")))?;
    let verdict = incident.ask(HOLDS, "verdict run")?;
    assert!(verdict["outcomes"]["skipped"] == 2 && verdict["not_covered"].to_string().contains("superseded"));

    incident.configure(json!({ "topics": {} }))?;
    assert!(incident.run("replay run")?.stderr.contains("business_key"));
    incident.start("keyless", 1, to(name, json!({})))?;
    let preflight = incident.ask(INCONCLUSIVE, "replay keyless")?;
    assert!(preflight["hazards"][0]["reason"].to_string().contains("can't be ruled out"));
    Ok(())
}

#[test]
fn a_record_that_a_newer_one_overtakes_during_the_replay_is_held() -> Result<()> {
    let incident = Incident::new("live-overtaken", 0)?;
    let name = incident.name;
    write(name, 0, ["a", "b", "c"].map(|sku| update(sku, 1)).into())?;
    incident.start("run", 3, to(name, json!({ "first_batch": 1, "first_batch_wait": "1h" })))?;
    let mut replay = incident.in_background("replay run --execute")?;
    wait_for_copies(&mut replay, shared(), name, 4)?;
    write(name, 0, vec![update("c", 2)])?;
    incident.ingest([logged("run", name, 3, "APPLIED")])?;
    assert_eq!(replay.wait()?.code(), Some(VIOLATION));
    let progress = incident.ask(HOLDS, "status run")?["replay"].take();
    assert_eq!((held(&progress), &progress["raced"]), (vec!["overtaken 0:2-2".into()], &json!({})));
    assert_eq!(values(name, 0)?[3..], [update("a", 1), update("c", 2), update("b", 1)].map(|record| record.value));
    Ok(())
}

#[test]
fn a_copy_that_lands_after_a_newer_record_is_reported_and_blocks_the_proof() -> Result<()> {
    let (incident, postgres) = (Incident::new("live-raced", 0)?, Postgres::start()?);
    let (incident, name) = (Incident { flags: format!("--store {}", postgres.url()), ..incident }, "live-raced");
    write(name, 0, vec![update("a", 1), update("b", 1)])?;
    incident.start("run", 2, to(name, json!({})))?;
    // The replay looks at the topic, and then waits where it stores the batch that it is about to send.
    postgres.sql(
        "CREATE TABLE gate (); CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN NEW; END $$;
         CREATE TRIGGER wait BEFORE UPDATE ON kvouch_replay FOR EACH ROW WHEN (NEW.document LIKE '%target_end%') EXECUTE FUNCTION wait()",
    )?;
    let mut replay = incident.in_background("replay run --execute")?;
    wait_until("it waits", || Ok(postgres.sql("SELECT wait_event FROM pg_stat_activity")?.contains("PgSleep")))?;
    write(name, 0, vec![update("b", 2)])?;
    postgres.sql("INSERT INTO gate DEFAULT VALUES")?;
    assert_eq!(replay.wait()?.code(), Some(VIOLATION));
    assert_eq!(values(name, 0)?.last(), Some(&update("b", 1).value), "the old value is the last");
    incident.ingest([3, 4].map(|offset| logged("run", name, offset, "APPLIED")))?;
    assert_eq!(incident.ask(HOLDS, "status run")?["replay"]["raced"], json!({ "0": "1" }));
    assert_eq!(incident.ask(INCONCLUSIVE, "verdict run")?["not_covered"][0]["what"], "raced");
    Ok(())
}

#[test]
fn records_go_where_javas_producer_would_put_their_keys() -> Result<()> {
    let (incident, kafka) = (Incident::new("live-letters", 0)?, shared().driver());
    let topics = ["live-by-java", "live-by-target", "live-by-origin"];
    kafka.create_topics(&topics.map(|name| Topic::new(name, 5)))?;
    let keyed = |id: u64| Record {
        key: Some(format!("key-{id}")),
        headers: vec![("x-topic".into(), topics[2].into())],
        ..update(&id.to_string(), 1)
    };
    kafka.produce(Produce::to(topics[0]).by_key().records((0..30).map(keyed).collect()))?;
    write(incident.name, 0, (0..30).map(keyed).collect())?;
    incident.start("unsaid", 30, to(topics[1], json!({})))?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay unsaid --execute")?), ["partitions live-by-target"]);
    incident.start("target", 30, to(topics[1], json!({ "partition": "by_key" })))?;
    incident.replay(HOLDS, "target")?;
    incident.start("origin", 30, json!({ "replay": { "to": "origin", "origin_headers": { "topic": "x-topic" } } }))?;
    incident.replay(HOLDS, "origin --allow replayed-before")?;
    for partition in 0..5 {
        let [java, target, origin] = topics.map(|topic| values(topic, partition).ok());
        assert!(
            java.as_ref().is_some_and(|values| !values.is_empty()) && target == java && origin == java,
            "{partition}"
        );
    }
    Ok(())
}

#[test]
fn a_mirror_maker_with_another_separator_or_its_syncs_elsewhere_is_found_or_suspected() -> Result<()> {
    let (cluster, name) = (Cluster::builder().start()?, "orders");
    let kafka = cluster.driver();
    kafka.create_topics(&[name, "mm2-configs__east__internal"].map(|name| Topic::new(name, 1)))?;
    write_events(&cluster, name, 0..1)?;
    let incident = Incident::on(&cluster, name)?;
    incident.start("run", 1, to(name, json!({})))?;
    assert_eq!(incident.ask(INCONCLUSIVE, "replay run")?["hazards"][0]["count"], Value::Null);
    // An offset sync's key is a topic behind its length, and a partition.
    kafka.create_topic(Topic::new("mm2-offset-syncs__east__internal", 1))?;
    let sync = Record { key: Some(format!("\0\u{6}{name}\0\0\0\0")), ..update("", 0) };
    kafka.produce(Produce::to("mm2-offset-syncs__east__internal").records(vec![sync]))?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay run")?), ["mirrors orders to east by MirrorMaker"]);
    assert_eq!(ends(&cluster, name)?, [1]);
    Ok(())
}

#[test]
fn neither_an_earlier_copy_nor_a_later_timestamp_makes_an_older_record_the_latest() -> Result<()> {
    let (incident, name) = (Incident::new("live-older", 0)?, "live-older");
    let ahead = Record { timestamp_ms: Some(now_ms() + 30_000), ..update("a", 1) };
    write(name, 0, vec![ahead, update("a", 2)])?;
    incident.start("first", 1, to(name, json!({})))?;
    incident.replay(HOLDS, "first --allow newer-records")?;
    let mut changes = to(name, json!({}));
    changes["/source/offsets"] = json!([{ "partition": 0, "from": 1, "to": 1 }]);
    incident.start("second", 1, changes)?;
    assert_eq!(incident.replay(HOLDS, "second --latest-per-key")?["republished"], 1);
    assert_eq!(values(name, 0)?.last(), Some(&update("a", 2).value));
    Ok(())
}

#[test]
fn a_record_that_goes_by_key_is_guarded_in_the_partition_that_it_moves_to() -> Result<()> {
    let name = "live-moved";
    shared().driver().create_topic(Topic::new(name, 2))?;
    let incident = Incident::on(shared(), name)?;
    incident.configure(json!({ "topics": {} }))?;
    let at = |ago: i64| Record { key: Some("a".into()), timestamp_ms: Some(now_ms() - ago), ..update("a", 1) };
    write(name, 0, vec![at(9000)])?;
    write(name, 1, vec![at(0)])?;
    incident.start("run", 1, to(name, json!({ "partition": "by_key" })))?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay run")?), ["newer_records 0:0-0"]);
    // Java's producer would put the key `a` in partition 0, and so the one in partition 1 may be from before that.
    write(name, 0, vec![at(0)])?;
    incident.start_on("grown", &[0, 1], to(name, json!({})))?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay grown")?), ["newer_records 1:0-0"]);
    Ok(())
}

#[test]
fn a_replay_from_another_store_is_known_by_its_copies() -> Result<()> {
    let (first, name) = (Incident::distinct("live-twice", 3)?, "live-twice");
    let second = Incident::on(shared(), name)?;
    [&first, &second].iter().try_for_each(|incident| incident.start("run", 3, to(name, json!({}))))?;
    first.replay(HOLDS, "run")?;
    assert_eq!(hazards(&second.ask(VIOLATION, "replay run --execute")?), ["replayed_before 0:0-2"]);
    assert_eq!(ends(shared(), name)?, [6]);
    Ok(())
}

#[test]
fn a_dead_letter_is_as_old_as_its_original_whatever_topic_it_goes_to() -> Result<()> {
    let (incident, origin, other) = (Incident::new("live-late-letters", 0)?, "live-late", "live-late-repair");
    shared().driver().create_topics(&[origin, other].map(|name| Topic::new(name, 1)))?;
    write(origin, 0, vec![update("a", 1), update("a", 2)])?;
    let place = [("topic", origin), ("partition", "0"), ("offset", "0")];
    let headers = place.map(|(name, value)| (format!("__connect.errors.{name}"), value.into())).into();
    write(incident.name, 0, vec![Record { headers, timestamp_ms: Some(now_ms() + 10_000), ..update("a", 1) }])?;
    incident.start("back", 1, to(origin, json!({})))?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay back")?), ["newer_records 0:0-0"]);
    incident.start("aside", 1, to(other, json!({})))?;
    assert_eq!(hazards(&incident.ask(INCONCLUSIVE, "replay aside")?), ["newer_records"]);
    Ok(())
}

#[test]
fn a_record_in_an_open_transaction_holds_an_older_one_and_supersedes_nothing() -> Result<()> {
    let (incident, name) = (Incident::new("live-open", 0)?, "live-open");
    write(name, 0, vec![update("a", 1), update("b", 1)])?;
    incident.start("run", 2, to(name, json!({})))?;
    let transaction = shared().driver().begin_transaction(name)?;
    transaction.produce(Produce::to(name).partition(0).records(vec![update("a", 2)]))?;
    assert_eq!(held(&incident.replay(VIOLATION, "run --latest-per-key")?), ["overtaken 0:0-0"]);
    transaction.abort()?;
    kvouch_testbed::wait_until("the abort is written", || Ok(ends(shared(), name)? == [5]))?;
    assert_eq!(incident.replay(HOLDS, "run --latest-per-key")?["republished"], 2);
    Ok(())
}

#[test]
fn an_earlier_replays_copy_in_the_cohort_is_as_old_as_its_original() -> Result<()> {
    let (incident, name) = (Incident::new("live-copied", 0)?, "live-copied");
    write(name, 0, vec![update("a", 1), update("a", 2)])?;
    incident.start("first", 1, to(name, json!({})))?;
    incident.replay(HOLDS, "first --allow newer-records")?;
    incident.start("second", 3, to(name, json!({})))?;
    assert_eq!(held(&incident.replay(HOLDS, "second --latest-per-key")?), ["superseded 0:0-0 0:2-2"]);
    assert_eq!(values(name, 0)?.last(), Some(&update("a", 2).value));
    Ok(())
}

#[test]
fn a_later_record_of_a_key_on_another_topic_of_the_group_stops_a_replay() -> Result<()> {
    let (incident, kafka) = (Incident::new("live-corrected", 0)?, shared().driver());
    let (name, corrections) = (incident.name, "live-corrections");
    kafka.create_topic(Topic::new(corrections, 1))?;
    write(corrections, 0, vec![Record { timestamp_ms: Some(now_ms() - 3_600_000), ..update("a", 50) }])?;
    write(name, 0, vec![update("a", 100), update("b", 1)])?;
    write(corrections, 0, vec![update("z", 7)])?;
    [name, corrections].into_iter().try_for_each(|topic| kafka.commit(name, topic, &[(0, 2)]))?;
    incident.start("run", 2, of_group(name, to(name, json!({}))))?;
    incident.ask(HOLDS, "replay run")?;

    write(corrections, 0, vec![update("a", 80)])?;
    let preflight = incident.ask(INCONCLUSIVE, "replay run")?;
    assert!(preflight["hazards"][0]["reason"].to_string().contains("also reads live-corrections"));
    Ok(())
}

#[test]
fn the_groups_other_topics_are_watched_during_a_replay_by_business_key_and_by_kafka_key() -> Result<()> {
    let (incident, kafka) = (Incident::new("live-voided", 0)?, shared().driver());
    let (name, voids) = (incident.name, "live-voids");
    kafka.create_topic(Topic::new(voids, 1))?;
    let keyed = |sku: &str| Record { key: Some(format!("key-{sku}")), ..update(sku, 1) };
    write(name, 0, ["a", "b", "c", "d"].map(keyed).into())?;
    write(voids, 0, vec![update("z", 1)])?;
    [(name, 4), (voids, 1)].into_iter().try_for_each(|(topic, at)| kafka.commit(name, topic, &[(0, at)]))?;
    incident.start("run", 4, of_group(name, to(name, json!({ "first_batch": 1, "first_batch_wait": "1h" }))))?;
    let mut replay = incident.in_background("replay run --execute --latest-per-key")?;
    wait_for_copies(&mut replay, shared(), name, 5)?;
    write(voids, 0, vec![update("c", 2), Record { value: Some("{}".into()), ..keyed("d") }])?;
    let mut decision = logged("run", name, 4, "APPLIED");
    decision["consumerGroup"] = name.into();
    incident.ingest([decision])?;
    assert_eq!(replay.wait()?.code(), Some(VIOLATION));
    assert_eq!(held(&incident.ask(HOLDS, "status run")?["replay"]), ["overtaken 0:2-3"]);
    Ok(())
}
