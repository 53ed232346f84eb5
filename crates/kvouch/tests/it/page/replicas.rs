//! A partition whose records are hidden by a transaction, and behind that by a follower.

use anyhow::Result;
use kvouch_testbed::{Browser, Cluster, Produce, Topic, wait_until};

use super::{expect_fit_on_a_phone, expect_quiet};
use crate::serve::server::Server;

#[test]
fn the_four_offsets_and_each_follower_are_on_one_bar() -> Result<()> {
    let cluster = Cluster::builder()
        .nodes(2)
        .property("broker.session.timeout.ms", "600000")
        .property("replica.lag.time.max.ms", "600000")
        .start()?;
    let (kafka, browser) = (cluster.driver(), Browser::start()?);
    kafka.create_topic(Topic::assigned("ledger", &[&[1, 2]]))?;
    kafka.produce(Produce::to("ledger").count(10).acks("all"))?;
    kafka.delete_records("ledger", 0, 2)?;
    let open = kafka.begin_transaction("page-writer")?;
    open.produce(Produce::to("ledger").count(5))?;
    let server = Server::start("", &format!("-b {} -t ledger --timeout 3s", cluster.bootstrap()))?;
    browser.open(&server.url("/#/partition?topic=ledger&partition=0"))?;
    browser.see(".pinned", "broker 2 at 15")?;
    browser.see(".card", "belongs to page-writer")?;

    cluster.node(2).pause()?;
    kafka.produce(Produce::to("ledger").count(7).acks("1").config("request.timeout.ms", "5000"))?;
    browser.click(".brand")?;
    browser.see(".concern.bad", "frozen watermark")?;
    browser.click(".concern.bad a")?;
    let expected =
        ["log end 22", "high watermark 15", "last stable 10", "log start 2", "? broker 2 does not say where it is"];
    wait_until("the bar is drawn", || Ok(browser.texts(".pinned")? == expected))?;
    let widths =
        browser.evaluate("all('rect.uncommitted, rect.unreplicated').map((one) => one.width.baseVal.value)")?;
    let error = widths[0].as_f64().zip(widths[1].as_f64()).map(|(one, other)| one - other * 5.0 / 7.0);
    assert!(error.is_some_and(|pixels| pixels.abs() <= 2.0), "5 offsets against 7, but for rounding: {widths}");
    expect_fit_on_a_phone(&browser)?;
    expect_quiet(&browser, &server)
}
