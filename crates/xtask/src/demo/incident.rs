//! The first acts: a consumer slows, an operator skips its backlog, and the audit names what was skipped.

use anyhow::{Result, ensure};
use kvouch_testbed::wait_for;

use super::Stage;
use super::narrator::{figure, prompt, say, words};
use super::observer::{HOLDS, VIOLATION};
use super::shop::{BYSTANDERS, MOVEMENTS, PROJECTOR};

pub const FINDINGS: &str = "findings.jsonl";

pub fn all_is_well(Stage { narrator, kvouch, .. }: &mut Stage<'_>) -> Result<()> {
    narrator.act("A shop on a good day")?;
    say(&format!(
        "The warehouse publishes each sale, delivery and return to {MOVEMENTS}. The group {PROJECTOR} applies them to \
         the stock that customers see. The clients of that topic have kvouch's audit interceptors."
    ));
    kvouch.link_overview();
    for (group, topic) in BYSTANDERS.into_iter().chain([(PROJECTOR, MOVEMENTS)]) {
        kvouch.lag(&format!("{group} keeps up"), group, topic, |lag| {
            lag["verdict"] == "ok" && lag["throughput_msgs_s"].as_f64() > Some(0.0)
        })?;
    }
    kvouch.show("kvouch lag", HOLDS)?;
    let lag = kvouch.lag("the projector keeps up", PROJECTOR, MOVEMENTS, |lag| lag["verdict"] == "ok")?;
    say(&format!(
        "{} movements arrive a second, and the projector's {} members keep up. Every deadline will be met.",
        figure(&lag, "/produce_msgs_s")?,
        figure(&lag, "/members")?
    ));
    Ok(())
}

pub fn consumer_slows(Stage { narrator, kvouch, shop, .. }: &mut Stage<'_>) -> Result<()> {
    narrator.act("A consumer slows")?;
    shop.slow_projector()?;
    say("The projector now takes far longer over each movement, as after a bad deploy. It still commits, and nothing \
         crashes. We wait for kvouch to page.");
    kvouch.link_group(PROJECTOR, MOVEMENTS);
    let alert = kvouch.until("the backlog pages", &format!("alerts?group={PROJECTOR}&is=firing"), |alert| {
        alert["alert"] == "backlog_at_risk"
    })?;
    let lag = kvouch.lag("the backlog is at risk", PROJECTOR, MOVEMENTS, |lag| lag["at_risk"] == true)?;
    say(&format!(
        "It pages with {} movements waiting, the oldest for {} s. backlog_at_risk: {}.",
        figure(&lag, "/total_lag")?,
        figure(&lag, "/oldest_unread_age_seconds")?,
        words(&alert, "reason")?
    ));
    kvouch.show("kvouch lag", VIOLATION)
}

/// Returns how far Kafka says that the commits have moved, which the audit must find by itself.
pub fn operator_skips(Stage { narrator, kvouch, shop, .. }: &mut Stage<'_>) -> Result<i64> {
    narrator.act("An operator skips ahead")?;
    say("To end the page, an operator stops the projector, moves its offsets to the end, and starts the last good \
         version.");
    shop.stop_projector()?;
    // A person takes longer than a sweep between the two steps.
    kvouch.lag("the projector has stopped", PROJECTOR, MOVEMENTS, |lag| lag["members"] == 0)?;
    let (cluster, bootstrap) = (shop.cluster, shop.cluster.bootstrap());
    let before = cluster.driver().committed(PROJECTOR)?;
    let (whose, reset) = (
        format!("--bootstrap-server {bootstrap} --group {PROJECTOR}"),
        format!("--topic {MOVEMENTS} --reset-offsets --to-latest --execute"),
    );
    prompt(&format!("kafka-consumer-groups.sh {whose} \\\n    {reset}"));
    let args: Vec<_> = whose.split(' ').chain(reset.split(' ')).collect();
    println!("{}", cluster.tool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", &args)?.trim());
    let skipped = cluster.driver().committed(PROJECTOR)? - before;
    let alert = kvouch.until("the jump is noticed", &format!("alerts?group={PROJECTOR}&is=firing"), |alert| {
        alert["alert"] == "commit_jumped"
    })?;
    shop.start_projector()?;

    // Only in a lull does no sweep find a record on its way.
    shop.close_warehouse()?;
    let lag = kvouch.lag("the backlog is gone", PROJECTOR, MOVEMENTS, |lag| lag["total_lag"] == 0)?;
    shop.open_warehouse()?;
    ensure!(lag["verdict"] != "ok", "kvouch should not take the skip for a recovery: {lag}");
    say(&format!(
        "Lag is down to {}, and a graph of it would say that the incident is over. kvouch's verdict is {}. \
         commit_jumped: {}.",
        figure(&lag, "/total_lag")?,
        words(&lag, "verdict")?,
        words(&alert, "reason")?
    ));
    kvouch.link_group(PROJECTOR, MOVEMENTS);
    Ok(skipped)
}

pub fn audit_names_records(Stage { narrator, kvouch, .. }: &mut Stage<'_>, skipped: i64) -> Result<()> {
    narrator.act("The audit names the skipped records")?;
    say("The clients have sent receipts for what they wrote and read. The audit joins those with the log.");
    // The newest records' receipts are still on their way.
    let audit = format!("kvouch audit --topic {MOVEMENTS} --until 5s");
    kvouch.until(
        "the server's audit has found every skipped record",
        &format!("audits?topic={MOVEMENTS}"),
        |audit| audit["totals"]["skipped"] == skipped,
    )?;
    let summary = wait_for("the audit has found every skipped record", || {
        Ok(Some(kvouch.ask(&audit)?).filter(|summary| summary["skipped"] == skipped))
    })?;
    kvouch.show(&audit, VIOLATION)?;
    kvouch.show(&format!("{audit} -o json > {FINDINGS}"), VIOLATION)?;
    say(&format!(
        "{} movements never reached the projector. The shop's stock is wrong, and will stay so.",
        figure(&summary, "/skipped")?
    ));
    kvouch.link_delivery(MOVEMENTS);
    Ok(())
}
