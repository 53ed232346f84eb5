//! Copies that have every key and value, or seem to, and are not equal.

use anyhow::Result;
use kvouch_testbed::{Produce, Record, Topic};
use serde_json::json;

use crate::harness::{Copies, Files, HOLDS, INCONCLUSIVE, VIOLATION, diff, now_ms, shared};
use crate::sasl::server::Server;

fn write(topic: &str, records: impl IntoIterator<Item = Record>) -> Result<()> {
    shared().driver().produce(Produce::to(topic).records(records.into_iter().collect()))
}

fn compacted(name: &str) -> Topic {
    Topic::new(name, 1).config("cleanup.policy", "compact")
}

#[test]
fn each_header_must_arrive_while_added_and_tracing_ones_are_allowed() -> Result<()> {
    let copies = Copies::new("headed")?;
    let with = |id: i64, headers: &[(&str, &str)]| Record {
        headers: headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        ..copies.event(id)
    };
    write(&copies.source, (0..5).map(|id| with(id, &[("tenant", "a"), ("type", "paid"), ("traceparent", "1")])))?;
    let copied = [
        with(0, &[("tenant", "a"), ("type", "paid"), ("traceparent", "2")]),
        with(1, &[("type", "paid")]),
        with(2, &[("via", "mirror"), ("type", "paid"), ("tenant", "a")]),
        with(3, &[("tenant", "b"), ("type", "paid"), ("via", "mirror")]),
        with(4, &[("tenant", "a"), ("type", "paid")]),
    ];
    write(&copies.target, copied)?;
    copies.diff("")?.expect(VIOLATION, &["altered source 0:1-1 headers", "altered source 0:3-3 headers"]);
    assert_eq!(copies.diff("--ignore-header ten*")?.expect(HOLDS, &[]).gaps(), ["headers", "headers"]);
    write(&copies.source, [with(5, &[("type", "paid")])])?;
    write(&copies.target, [with(5, &[("type", "paid"), ("type", "refunded")])])?;
    copies.diff("--ignore-header ten*")?.expect(VIOLATION, &["altered source 0:5-5 headers"]);
    Ok(())
}

#[test]
fn last_values_are_enough_only_if_the_source_is_compacted_or_the_user_says_so() -> Result<()> {
    let copies = Copies::shaped("half-compacted", |name| Topic::new(name, 1), compacted)?;
    let update = |id: i64| Record { key: Some(format!("k{}", id % 2)), ..copies.event(id) };
    write(&copies.source, (0..20).map(update))?;
    write(&copies.target, (18..20).map(update))?;
    copies.diff("")?.expect(VIOLATION, &["missing source 0:0-17"]);
    assert_eq!(copies.diff("--compare last-values")?.expect(HOLDS, &[]).gaps(), ["earlier_values"]);
    write(&copies.target, [update(4)])?;
    copies.diff("--compare last-values --allow duplicated")?.expect(VIOLATION, &["altered source 0:18-18 rolled_back"]);
    Ok(())
}

#[test]
fn a_key_that_is_spread_over_partitions_has_lost_its_order() -> Result<()> {
    let copies = Copies::shaped("split-key", |name| Topic::new(name, 1), |name| Topic::new(name, 3))?;
    let update = |id: i64| Record { key: Some("one".into()), ..copies.event(id) };
    write(&copies.source, (0..3).map(update))?;
    for id in 0..3 {
        shared().driver().produce(Produce::to(&copies.target).partition(id).records(vec![update(id.into())]))?;
    }
    copies.diff("")?.expect(VIOLATION, &["reordered source 0:1-2 key_split"]);
    Ok(())
}

#[test]
fn records_with_impossible_timestamps_go_with_their_neighbours() -> Result<()> {
    let mut copies = Copies::new("unplaced")?;
    copies.first_ms = now_ms() - 3_600_000;
    let in_seconds = |id: i64| Record { timestamp_ms: Some(now_ms() / 1000), ..copies.event(id) };
    write(&copies.source, [in_seconds(0), copies.event(1), in_seconds(2), copies.event(3)])?;
    copies.copy([1, 3])?;
    copies.diff("--since 2h")?.expect(VIOLATION, &["missing source 0:0-0", "missing source 0:2-2"]);
    Ok(())
}

#[test]
fn a_glob_passes_over_only_mirror_makers_own_topics_and_lists_them() -> Result<()> {
    let (own, _checkpoints) = (Copies::new("globbed.audit.internal")?, Copies::new("globbed.checkpoints.internal")?);
    own.write(0..3)?;
    let found = diff(shared().bootstrap(), "-t globbed.*")?;
    assert_eq!(found.expect(VIOLATION, &["missing source 0:0-2 stalled"]).gaps(), ["topics"]);
    Ok(())
}

#[test]
fn an_event_id_is_read_from_avro() -> Result<()> {
    let (copies, files) = (Copies::new("avro-ids")?, Files::new()?);
    let fields = json!([{ "name": "id", "type": "string" }, { "name": "amount", "type": "int" }]);
    let schema = json!({ "type": "record", "name": "Order", "fields": fields });
    let registry = Server::start(move |_| (200, json!({ "schema": schema.to_string() }).to_string()))?;
    // By Avro's specification, the text's length and the amount are each doubled.
    let order =
        |id: i64, amount: char| Record { value: Some(format!("\0\0\0\0\x07\x06e-{id}{amount}")), ..copies.event(id) };
    write(&copies.source, [order(0, '\x02'), order(1, '\x02')])?;
    write(&copies.target, [order(0, '\x02'), order(1, '\x04')])?;
    let cluster = json!({ "bootstrap_servers": [shared().bootstrap()], "schema_registry": { "url": registry.url } });
    files.write("kvouch.yaml", json!({ "clusters": { "A": cluster } }).to_string())?;
    let flags = format!("--config {} --event-id value:/id", std::path::Path::new(&files.path("kvouch.yaml")).display());
    copies.diff(&flags)?.expect(VIOLATION, &["altered source 0:1-1"]);
    Ok(())
}

#[test]
fn a_period_does_not_hide_foreign_records_in_a_target_that_stamps_anew() -> Result<()> {
    let target = |name: &str| Topic::new(name, 1).config("message.timestamp.type", "LogAppendTime");
    let copies = Copies::shaped("stamped-junk", |name| Topic::new(name, 1), target)?;
    copies.write(0..10)?;
    copies.copy((0..5).chain([99]).chain(5..10))?;
    assert_eq!(copies.diff("--until 5m")?.expect(VIOLATION, &["unexpected target 0:5-5"]).records(), [10, 11]);
    Ok(())
}

#[test]
fn a_cut_over_from_a_commit_that_the_source_has_deleted_is_inconclusive() -> Result<()> {
    let (copies, kafka) = (Copies::new("trimmed-cut")?, shared().driver());
    copies.write(0..100)?;
    copies.copy(0..100)?;
    kafka.commit("trimmed-cut", &copies.source, &[(0, 10)])?;
    kafka.commit("trimmed-cut", &copies.target, &[(0, 50)])?;
    kafka.delete_records(&copies.source, 0, 50)?;
    assert_eq!(copies.diff("--group trimmed-cut")?.expect(INCONCLUSIVE, &[]).gaps()[0], "offsets!");
    Ok(())
}

#[test]
fn a_timestamp_in_the_future_excuses_no_loss() -> Result<()> {
    let copies = Copies::new("fast-clock")?;
    let ahead = |id| Record { timestamp_ms: Some(now_ms() + 1_800_000), ..copies.event(id) };
    write(&copies.source, [copies.event(0), ahead(1), copies.event(2)])?;
    copies.copy([0, 2])?;
    copies.diff("--until 1s")?.expect(VIOLATION, &["missing source 0:1-1"]);
    write(&copies.source, [ahead(3)])?;
    copies
        .diff("--allow pending --allow missing")?
        .expect(INCONCLUSIVE, &["missing source 0:1-1", "unknown source 0:3-3 undated"]);
    Ok(())
}

#[test]
fn a_period_does_not_pass_over_a_lost_backfill_among_its_records() -> Result<()> {
    let mut copies = Copies::new("backfill-lost")?;
    copies.first_ms = now_ms() - 600_000;
    let old = |id: i64| Record { timestamp_ms: Some(copies.first_ms - 7_200_000), ..copies.event(id) };
    write(&copies.source, [old(0), copies.event(1), old(2), copies.event(3)])?;
    copies.copy([1, 3])?;
    assert_eq!(copies.diff("--since 30m")?.expect(INCONCLUSIVE, &[]).gaps(), ["period!", "period"]);
    copies.diff("--since 3h")?.expect(VIOLATION, &["missing source 0:0-0", "missing source 0:2-2"]);
    Ok(())
}
