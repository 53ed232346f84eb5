//! Holds what the servers say against what the clients saw.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use kvouch_testbed::wait_until;
use serde_json::{Value, json};

use super::instance::Instance;
use super::traffic::{Flow, Truth};
use super::world::{ABANDONED, MIRRORED, World};

/// They are true of a fault or of its time, and fail no verdict.
const HARMLESS_FINDINGS: [&str; 3] = ["redelivered", "pending", "unknown"];
const HARMLESS_TICKETS: [&str; 2] = ["isr_flapping", "log_truncated"];

/// Waits until all has come to rest. Returns a summary.
pub fn check(world: &mut World<'_>, truth: &Truth) -> Result<String> {
    world.instances.iter_mut().try_for_each(Instance::check_alive)?;
    let world = &*world;
    let mut last = Ok(());
    let settled = wait_until("every instance agrees with the clients", || {
        last =
            world.instances.iter().try_for_each(|one| totals(one, truth)).and_then(|()| pages(world, truth).map(drop));
        Ok(last.is_ok())
    });
    last.and(settled)?;
    let (planted, (paged, repeats)) = (findings(&world.instances[0], truth)?, pages(world, truth)?);
    let stored = world.postgres.sql("SELECT kafka_offset FROM kafka_recovery_decision_log")?;
    let stored = stored.lines().map(str::parse).collect::<Result<BTreeSet<u64>, _>>()?;
    let gone: Vec<_> = truth.decided.difference(&stored).collect();
    ensure!(gone.is_empty() && !truth.decided.is_empty(), "of the acknowledged decisions, {gone:?} are gone");
    let written: u64 = flows(truth).map(|(.., flow)| flow.written).sum();
    let handovers: usize = world.instances.iter().map(|one| one.log().matches("a duty was taken up").count()).sum();
    Ok(format!(
        "Of {written} records, the {planted} that were lost are each reported once, and no other is. All {paged} pages \
         arrived; {repeats} notifications came again under the same id. All {} acknowledged decisions are stored. Duties \
         were taken up {handovers} times.",
        truth.decided.len()
    ))
}

/// Each with the topic and the kind of its findings, and its alert.
fn flows(truth: &Truth) -> impl Iterator<Item = (&str, &str, &str, &Flow)> {
    let audits = truth.audits.iter().map(|(topic, flow)| (*topic, "skipped", "delivery_violated", flow));
    audits.chain([(MIRRORED[1], "missing", "copy_differs", &truth.mirror)])
}

fn totals(instance: &Instance, truth: &Truth) -> Result<()> {
    let found = |report: &Value| -> BTreeMap<String, Value> {
        let all = report["totals"].as_object().into_iter().flatten();
        all.filter(|(kind, count)| *kind != "redelivered" && **count != 0)
            .map(|(k, n)| (k.clone(), n.clone()))
            .collect()
    };
    let planted =
        |kind: &str, flow: &Flow| if flow.lost.is_empty() { json!({}) } else { json!({ kind: flow.lost.len() }) };
    for (topic, flow) in &truth.audits {
        let audit = instance.items(&format!("audits?topic={topic}"))?.pop().context("an audit is not listed")?;
        let windows = instance.items(&format!("windows?topic={topic}&since=1970-01-01T00:00:00Z"))?;
        let sum = |key: &str| windows.iter().filter_map(|window| window[key].as_u64()).sum::<u64>();
        let said =
            json!([audit["problem"], audit["logged"], sum("logged"), sum("produced"), sum("consumed"), found(&audit)]);
        let seen = json!([null, flow.written, flow.written, flow.written, flow.arrived, planted("skipped", flow)]);
        ensure!(said == seen, "the audit of {topic} says {said}, and the clients saw {seen}: {audit}");
    }
    let mirror = instance.items("mirrors?")?.pop().context("the mirror is not listed")?;
    let said = json!([mirror["status"], mirror["verified_records"], found(&mirror)]);
    let seen = json!(["caught_up", truth.mirror.arrived, planted("missing", &truth.mirror)]);
    ensure!(said == seen, "the mirror says {said}, and the clients saw {seen}");
    Ok(())
}

/// Returns how many records they name.
fn findings(instance: &Instance, truth: &Truth) -> Result<usize> {
    let mut named = Vec::new();
    for finding in instance.items("trail?type=finding")? {
        let text = |key: &str| finding[key].as_str().unwrap_or_default().to_owned();
        let (from, to) = finding["from"].as_i64().zip(finding["to"].as_i64()).context("a finding has no offsets")?;
        if !HARMLESS_FINDINGS.contains(&&*text("kind")) {
            let topic = if text("kind") == "missing" { MIRRORED[1].into() } else { text("topic") };
            named.extend((from..=to).map(|offset| format!("{topic} {} {offset}", text("kind"))));
        }
    }
    let each =
        flows(truth).flat_map(|(topic, kind, _, flow)| flow.lost.iter().map(move |at| format!("{topic} {kind} {at}")));
    let mut planted: Vec<_> = each.collect();
    [&mut named, &mut planted].into_iter().for_each(|all| all.sort());
    ensure!(named == planted && !planted.is_empty(), "the trail names {named:?}, and planted were {planted:?}");
    let events = instance.items("trail?type=event")?;
    let events: Vec<_> = events.iter().filter(|event| event["event"] != "log_truncated").collect();
    ensure!(events.is_empty(), "no such event was planted: {events:?}");
    Ok(planted.len())
}

/// Returns their number, and that of the notifications that were repeated, as one may be whose sender has died.
fn pages(world: &World<'_>, truth: &Truth) -> Result<(usize, usize)> {
    let posts = world.webhook.posts(true);
    let distinct: BTreeMap<String, &Value> =
        posts.iter().map(|post| (format!("{} {}", post.body["id"], post.body["state"]), &post.body)).collect();
    // The store's outages are true too, but whether one lasts long enough to page depends on the machine.
    let is_harmless = |alert: &Value| {
        alert["alert"] == "store_unavailable"
            || (alert["severity"] == "ticket" && HARMLESS_TICKETS.iter().any(|one| alert["alert"] == *one))
    };
    let brief = |alert: &&Value| json!([alert["alert"], alert["topic"], alert["state"]]).to_string();
    let mut arrived: Vec<_> = distinct.values().filter(|alert| !is_harmless(alert)).map(brief).collect();
    let hit = flows(truth).filter(|(.., flow)| !flow.lost.is_empty());
    let mut due: Vec<_> = hit.map(|(topic, _, alert, _)| json!([alert, topic, "firing"]).to_string()).collect();
    due.extend(ABANDONED.map(|topic| json!(["backlog_at_risk", topic, "firing"]).to_string()));
    [&mut arrived, &mut due].into_iter().for_each(|all| all.sort());
    ensure!(arrived == due, "the notifications were {arrived:?}, and due were {due:?}");
    Ok((due.len(), posts.len() - distinct.len()))
}
