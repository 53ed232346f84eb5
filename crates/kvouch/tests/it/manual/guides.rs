//! Each page's commands, on a cluster of its own that is in the state which the page describes.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::{Produce, Record, Topic};

use super::session::Session;
use crate::harness::now_ms;

fn text(value: String) -> Record {
    Record { value: Some(value), ..Record::default() }
}

#[test]
fn getting_started_leads_to_a_page() -> Result<()> {
    Session::new()?.follow("docs/getting-started.md")
}

#[test]
fn a_backlog_is_judged_by_a_command_and_by_a_server() -> Result<()> {
    let mut session = Session::new()?;
    let kafka = session.cluster.driver();
    kafka.create_topics(&[Topic::new("invoices", 2), Topic::new("orders", 1)])?;
    kafka.produce(Produce::to("invoices").count(5000).aged(Duration::from_mins(75)))?;
    let order = |id: u32| Record { key: Some(id.to_string()), ..text(format!(r#"{{"id": {id}, "amount": {id}}}"#)) };
    kafka.produce(Produce::to("orders").records((1..=800).map(order).collect()))?;
    let table = "CREATE TABLE orders (id INTEGER PRIMARY KEY, amount NUMERIC); INSERT INTO orders \
        SELECT value, iif(value % 16 = 3, value * 100, value) FROM generate_series(1, 800) WHERE value NOT BETWEEN 701 AND 730";
    assert!(Command::new("sqlite3").arg(session.files.path("shop.db")).arg(table).status()?.success());
    kafka.commit("billing", "invoices", &[(0, 2500), (1, 1260)])?;
    kafka.commit("billing-archive", "orders", &[(0, 800)])?;
    ["README.md", "docs/guides/backlog.md", "docs/guides/backtest.md", "docs/guides/exporter.md"]
        .iter()
        .try_for_each(|page| session.follow(page))
}

#[test]
fn a_deadline_in_a_record_is_found() -> Result<()> {
    let (mut session, topic) = (Session::new()?, "privacy.requests");
    let due = |days: i64| {
        let at = jiff::Timestamp::from_millisecond(now_ms() + days * 86_400_000).unwrap();
        Record { headers: vec![("due-at".into(), at.to_string())], ..text("erase".into()) }
    };
    let kafka = session.cluster.driver();
    kafka.create_topic(Topic::new(topic, 1))?;
    kafka
        .produce(Produce::to(topic).records((0..50).map(|offset| due(if offset == 40 { -2 } else { 21 })).collect()))?;
    kafka.commit("erasure-crm", topic, &[(0, 10)])?;
    session.follow("docs/guides/record-deadlines.md")
}

#[test]
fn an_open_transaction_hides_records() -> Result<()> {
    let mut session = Session::new()?;
    session.cluster.driver().create_topic(Topic::new("payments", 3))?;
    let open = session.cluster.driver().begin_transaction("checkout")?;
    open.produce(Produce::to("payments").partition(1).count(40))?;
    std::mem::forget(open);
    session.follow("docs/guides/hidden-data.md")
}

#[test]
fn a_copy_is_compared() -> Result<()> {
    let (mut session, hour_ago) = (Session::new()?, now_ms() - 3_600_000);
    let kafka = session.cluster.driver();
    let order = |id: i64| Record { timestamp_ms: Some(hour_ago + id), ..text(format!("order {id}")) };
    kafka.create_topics(&["orders", "A.orders"].map(|name| Topic::new(name, 1)))?;
    kafka.produce(Produce::to("orders").records((0..2000).map(order).collect()))?;
    kafka.produce(Produce::to("A.orders").records((0..715).chain(712..1410).chain(1411..2000).map(order).collect()))?;
    session.follow("docs/guides/copy.md")
}

#[test]
fn an_audit_finds_a_skip() -> Result<()> {
    Session::new()?.follow("docs/guides/audit.md")
}

#[test]
fn a_table_is_compared_with_its_topic_and_repaired() -> Result<()> {
    let mut session = Session::new()?;
    ["docs/guides/reconcile.md", "docs/guides/repair.md"].iter().try_for_each(|page| session.follow(page))
}

#[test]
fn a_recovery_is_proven_and_a_drill_agrees() -> Result<()> {
    let mut session = Session::new()?;
    session.follow("docs/guides/recovery.md")?;
    session.follow("docs/guides/drill.md")
}

#[test]
fn a_recovery_is_signed_off() -> Result<()> {
    let (mut session, recovery, sign_off) = (Session::new()?, "docs/guides/recovery.md", "docs/guides/sign-off.md");
    session.follow_part(recovery, 0..2)?;
    session.follow_part(sign_off, 0..1)?;
    session.follow_part(recovery, 2..5)?;
    session.run("sqlite3 shop.db \"UPDATE stock SET on_hand = 2 WHERE sku = 'C'\"")?;
    session.follow_part(sign_off, 1..3)
}

#[test]
fn a_replay_spares_a_newer_record() -> Result<()> {
    let mut session = Session::new()?;
    let kafka = session.cluster.driver();
    let price = |(sku, price): (&str, u32)| text(format!(r#"{{"sku": "{sku}", "price": {price}}}"#));
    kafka.create_topic(Topic::new("prices", 1))?;
    kafka
        .produce(Produce::to("prices").records([("A", 5), ("B", 7), ("C", 2), ("D", 9), ("B", 8)].map(price).into()))?;
    kafka.commit("search-index", "prices", &[(0, 5)])?;
    session.follow("docs/guides/replay.md")
}
