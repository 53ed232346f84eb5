//! What stands in a replay's way until it is allowed.

use anyhow::Result;
use kvouch_testbed::{Cluster, Consume, Produce, wait_until};
use serde_json::{Value, json};

use super::{Incident, ends, event, held, of_group, ranges, to};
use crate::harness::{BAD_USAGE, HOLDS, INCONCLUSIVE, VIOLATION, shared};
use crate::recovery::proofs::judged;

/// As "other_groups billing", or "gone 0:0-2".
pub(super) fn hazards(preflight: &Value) -> Vec<String> {
    let told = |one: &Value| {
        let names = one["names"].as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from);
        let words = one["hazard"].as_str().map(String::from).into_iter().chain(names).chain([ranges(one)]);
        words.collect::<Vec<_>>().join(" ").trim().to_owned()
    };
    preflight["hazards"].as_array().into_iter().flatten().map(told).collect()
}

/// For a test that has a MirrorMaker at work on the topic.
pub fn expect_mirror_in_preflight(cluster: &Cluster, topic: &'static str, mirror: &str) -> Result<()> {
    let incident = Incident::on(cluster, topic)?;
    incident.start("mirrored", 1, to(topic, json!({})))?;
    wait_until("the preflight names the mirror", || {
        Ok(hazards(&incident.run("replay mirrored -o json")?.objects()?[0]).contains(&format!("mirrors {mirror}")))
    })
}

#[test]
fn other_groups_mirrors_newer_records_and_an_earlier_replay_each_need_their_own_flag() -> Result<()> {
    let ((incident, repair), kafka) = (Incident::with_repair("replay-hazards", 6)?, shared().driver());
    incident.start("earlier", 2, to(&repair, json!({})))?;
    incident.replay(HOLDS, "earlier")?;
    incident.start("risky", 6, of_group("hazard-sink", to(&repair, json!({}))))?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay risky")?), ["replayed_before earlier 0:0-1"]);

    // The contract's own group is meant to see it. One of the others has a commit, and the other only a member.
    ["hazard-sink", "hazard-billing"].iter().try_for_each(|group| kafka.commit(group, &repair, &[(0, 0)]))?;
    let fresh = kafka.consume(Consume::new("hazard-fresh", &repair).paused())?;
    fresh.wait_for_partitions(1)?;
    kafka.produce(Produce::to(incident.name).records(vec![event(3), event(99)]))?;
    let aborted = kafka.begin_transaction("replay-hazards")?;
    aborted.produce(Produce::to(incident.name).records(vec![event(4)]))?;
    aborted.abort()?;
    kafka.produce(Produce::to(&repair).records(vec![event(5)]))?;
    incident
        .configure(json!({ "mirrors": [{ "source": { "topic": repair }, "target": { "topic": "elsewhere" } }] }))?;
    assert_eq!(
        hazards(&incident.ask(VIOLATION, "replay risky")?),
        [
            "other_groups hazard-billing hazard-fresh",
            "mirrors replay-hazards.repair to elsewhere on main",
            "newer_records 0:3-3 0:5-5",
            "newer_records",
            "replayed_before earlier 0:0-1"
        ]
    );
    let all = ["other-groups", "mirrors", "newer-records", "replayed-before"];
    for withheld in all {
        let others: Vec<&str> = all.into_iter().filter(|name| *name != withheld).collect();
        let run = incident.run(&format!("replay risky --execute --allow {}", others.join(",")))?;
        assert!(run.code == VIOLATION && run.stdout.contains(&format!("\n{withheld}: ")));
    }
    assert_eq!(incident.run("replay risky --execute --allow everything")?.code, BAD_USAGE);
    assert_eq!(ends(shared(), &repair)?, [3], "nothing has been sent");
    incident.replay(HOLDS, &format!("risky --allow {}", all.join(",")))?;
    let attempts = kafka.read(&repair, 0)?.into_iter().skip(3).filter_map(|mut one| Some(one.headers.pop()?.1));
    assert_eq!(Vec::from_iter(attempts), ["2", "2", "1", "1", "1", "1"]);
    Ok(())
}

#[test]
fn records_that_are_gone_done_or_out_of_attempts_are_named_and_not_sent() -> Result<()> {
    let ((incident, repair), kafka) = (Incident::with_repair("replay-gone", 8)?, shared().driver());
    incident.start("gone", 8, to(&repair, json!({})))?;
    let failing = |offset, times| (0..times).map(move |second| (offset, "FAILED_RETRYABLE", second));
    let decisions = [(3, "APPLIED", 0), (6, "FAILED_FINAL", 0)].into_iter().chain(failing(4, 3)).chain(failing(5, 2));
    incident.decide("gone", &Vec::from_iter(decisions))?;
    kafka.delete_records(incident.name, 0, 2)?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay gone --execute")?), ["gone 0:0-1"]);
    assert_eq!(ends(shared(), &repair)?, [0]);
    assert_eq!(
        held(&incident.replay(VIOLATION, "gone --allow gone")?),
        ["done 0:3-3", "exhausted 0:4-4", "gone 0:0-1"]
    );
    assert_eq!(
        Vec::from_iter(kafka.read(&repair, 0)?.into_iter().map(|one| one.value)),
        [2, 5, 6, 7].map(|id| event(id).value)
    );
    Ok(())
}

#[test]
fn a_group_that_has_yet_to_read_the_originals_would_get_them_twice() -> Result<()> {
    let (incident, kafka) = (Incident::distinct("replay-unread", 3)?, shared().driver());
    incident.start("run", 3, of_group("replay-unread", to(incident.name, json!({}))))?;
    kafka.commit("replay-unread", incident.name, &[(0, 1)])?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay run --execute")?), ["unread 0:1-2"]);
    assert_eq!(ends(shared(), incident.name)?, [3]);
    kafka.commit("replay-unread", incident.name, &[(0, 3)])?;
    incident.ask(HOLDS, "replay run").map(drop)
}

#[test]
fn records_that_another_run_has_seen_applied_are_not_sent_unasked() -> Result<()> {
    let incident = Incident::distinct("replay-applied", 4)?;
    incident.start("reset", 3, json!({}))?;
    incident.decide("reset", &[(0, "APPLIED", 0), (1, "UPDATED", 0), (2, "FAILED_FINAL", 0)])?;
    incident.start("again", 4, to(incident.name, json!({})))?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay again")?), ["replayed_before reset 0:0-1"]);
    Ok(())
}

#[test]
fn a_partition_without_a_commit_and_a_rejected_decision_leave_a_double_booking_open() -> Result<()> {
    let (name, kafka) = ("replay-doubts", shared().driver());
    kafka.create_topic(kvouch_testbed::Topic::new(name, 2))?;
    kafka.produce(Produce::to(name).partition(0).records(vec![event(0)]))?;
    let incident = Incident::on(shared(), name)?;
    incident.start("run", 1, of_group(name, to(name, json!({}))))?;
    kafka.commit(name, name, &[(1, 0)])?;
    assert_eq!(hazards(&incident.ask(INCONCLUSIVE, "replay run")?), ["unread"]);
    kafka.commit(name, name, &[(0, 1)])?;
    let zoneless = json!({ "recoveryRunId": "run", "partition": 0, "offset": 0, "outcome": "APPLIED", "decidedAt": "2026-01-01 09:00" });
    incident.files.write("app.log", zoneless.to_string())?;
    assert_eq!(incident.run("ingest app.log")?.code, BAD_USAGE);
    assert_eq!(hazards(&incident.ask(INCONCLUSIVE, "replay run")?), ["replayed_before"]);
    Ok(())
}

#[test]
fn copies_that_the_group_may_still_apply_keep_a_run_from_passing() -> Result<()> {
    let (incident, kafka, name) = (Incident::distinct("replay-waiting", 2)?, shared().driver(), "replay-waiting");
    kafka.commit(name, name, &[(0, 2)])?;
    incident.start("run", 2, of_group(name, to(name, json!({}))))?;
    incident.replay(HOLDS, "run")?;
    incident.ingest(
        (0..2).map(|offset| json!({ "recoveryRunId": "run", "partition": 0, "offset": offset, "outcome": "APPLIED" })),
    )?;
    kafka.commit(name, name, &[(0, 3)])?;
    assert_eq!(judged(&incident, INCONCLUSIVE, "run")?, "inconclusive unread_copies");
    kafka.commit(name, name, &[(0, 4)])?;
    incident.ask(HOLDS, "verdict run").map(drop)
}

#[test]
fn an_original_that_failed_twice_or_in_another_group_would_be_applied_twice() -> Result<()> {
    let (incident, kafka, origin) =
        (Incident::new("replay-letters-twice", 0)?, shared().driver(), "replay-letters-origin");
    kafka.create_topic(kvouch_testbed::Topic::new(origin, 1))?;
    let letter = |(id, offset, group): (u64, &str, &str)| {
        let place = [("topic", origin), ("partition", "0"), ("offset", offset)];
        let mut headers = Vec::from(place.map(|(name, value)| (format!("__connect.errors.{name}"), value.to_owned())));
        headers.push(("kafka_dlt-original-consumer-group".into(), group.into()));
        kvouch_testbed::Record { headers, ..event(id) }
    };
    kafka.produce(
        Produce::to(incident.name).records([(0, "0", "sink"), (0, "0", "sink"), (1, "1", "mailer")].map(letter).into()),
    )?;
    incident.start("run", 3, json!({ "consumer_group": "sink", "replay": { "to": "origin" } }))?;
    let found = hazards(&incident.ask(VIOLATION, "replay run")?);
    assert_eq!(
        Vec::from_iter(found.iter().filter(|one| one.starts_with("dupl"))),
        ["duplicates 0:0-1", "duplicates 0:1-1", "duplicates 0:2-2"]
    );
    Ok(())
}
