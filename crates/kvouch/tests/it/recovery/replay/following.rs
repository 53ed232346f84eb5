//! A consumer that knows nothing of a replay logs the offsets of the copies.

use anyhow::Result;
use kvouch_testbed::{Cluster, Postgres, Produce, Topic};
use serde_json::{Value, json};

use super::{Incident, ends, to};
use crate::harness::{HOLDS, INCONCLUSIVE, shared};
use crate::serve::server::Server;

/// A decision without an event id.
pub(super) fn logged(run: &str, topic: &str, offset: u64, outcome: &str) -> Value {
    json!({ "recoveryRunId": run, "topic": topic, "partition": 0, "offset": offset, "outcome": outcome, "consumerGroup": "sink" })
}

fn follow_copies(incident: &Incident, repair: &str) -> Result<()> {
    shared().driver().produce(Produce::to(repair).count(3))?;
    incident.start("naive", 5, to(repair, json!({})))?;
    // This one is ahead of us: the copy at 4 will be that of offset 1.
    assert_eq!(incident.ingest([logged("naive", repair, 4, "SKIPPED")])?["outside_cohort"], 1);
    incident.replay(HOLDS, "naive")?;
    let status = incident.ask(HOLDS, "status naive")?;
    assert_eq!(
        status["unaccounted_ranges"],
        json!([{ "partition": 0, "from": 0, "to": 0 }, { "partition": 0, "from": 2, "to": 4 }])
    );
    assert_eq!((&status["outside_cohort"], &status["weaker_evidence"]), (&json!(0), &Value::Null));

    let mut without_topic = logged("naive", repair, 0, "APPLIED");
    without_topic["topic"].take();
    incident.files.write("ambiguous.jsonl", without_topic.to_string())?;
    let run = incident.run("ingest ambiguous.jsonl")?;
    assert!(run.code != HOLDS && run.stderr.contains("give its `topic`"));
    let done = incident.ingest(
        (2..8).map(|offset| logged("naive", repair, offset, if offset == 4 { "SKIPPED" } else { "APPLIED" })),
    )?;
    assert_eq!([&done["accepted"], &done["repeated"], &done["outside_cohort"]], [5, 1, 1]);
    assert_eq!(incident.ask(INCONCLUSIVE, "verdict naive")?["not_covered"][0]["what"], "rejected_decisions");
    incident.ask(HOLDS, "waive naive --gap rejected_decisions --note unrelated")?;
    assert_eq!(incident.ask(HOLDS, "verdict naive")?["outcomes"]["applied"], 4);
    Ok(())
}

#[test]
fn decisions_that_name_the_copies_are_matched_even_if_they_come_first() -> Result<()> {
    let (incident, repair) = Incident::with_repair("replay-naive", 5)?;
    follow_copies(&incident, &repair)
}

#[test]
fn a_server_on_postgresql_replays_and_matches_decisions_that_name_the_copies() -> Result<()> {
    let ((mut incident, repair), postgres) = (Incident::with_repair("replay-served", 5)?, Postgres::start()?);
    let server = Server::start(&incident.config(json!({ "store": postgres.url() })).to_string(), "-t replay-served")?;
    incident.flags = format!("--server {}", server.url(""));
    follow_copies(&incident, &repair)?;
    assert_eq!(
        postgres.sql("SELECT count(*) FROM kafka_recovery_decision_log WHERE kafka_offset IS NOT NULL")?.trim(),
        "5"
    );
    Ok(())
}

#[test]
fn a_replay_to_a_topic_of_the_same_name_on_another_cluster_is_followed_there() -> Result<()> {
    let (incident, other) = (Incident::new("replay-abroad", 6)?, Cluster::builder().start()?);
    other.driver().create_topic(Topic::new(incident.name, 1))?;
    incident.configure(json!({ "/clusters/other": { "bootstrap_servers": other.bootstrap() } }))?;
    let mut changes = to(incident.name, json!({ "/to/cluster": "other" }));
    (changes["/source/cluster"], changes["/source/offsets"]) =
        (json!("main"), json!([{ "partition": 0, "from": 2, "to": 5 }]));
    incident.start("abroad", 4, changes)?;
    incident.replay(HOLDS, "abroad")?;
    assert_eq!((ends(&other, incident.name)?, ends(shared(), incident.name)?), (vec![4], vec![6]));

    other.driver().commit("sink", incident.name, &[(0, 3)])?;
    let weaker = incident.ask(HOLDS, "status abroad")?["weaker_evidence"].take();
    assert_eq!(
        [&weaker["republished"], &weaker["committed_past"], &weaker["not_back_in_dead_letter_topic"]],
        [&json!(4), &json!(3), &Value::Null]
    );
    assert!(incident.run("status abroad")?.stdout.contains("WEAKER EVIDENCE"));
    incident.ask(INCONCLUSIVE, "verdict abroad")?;
    incident.ingest((0..3).map(|offset| logged("abroad", incident.name, offset, "APPLIED")))?;
    assert_eq!(
        incident.ask(HOLDS, "status abroad")?["unaccounted_ranges"],
        json!([{ "partition": 0, "from": 5, "to": 5 }])
    );
    Ok(())
}
