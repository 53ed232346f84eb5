//! What decisions amount to, in either store.

use anyhow::Result;
use kvouch_testbed::Postgres;
use serde_json::json;

use super::incident::{Incident, changed, unmet};
use crate::harness::{BAD_USAGE, HOLDS, INCONCLUSIVE, VIOLATION};

fn matrix(incident: &Incident) -> Result<()> {
    const RETRY: &str = "FAILED_RETRYABLE";
    let (open, failed) = (
        ["every_record_terminal inconclusive", "checks_passed inconclusive"],
        ["failures_owned fail", "checks_passed fail"],
    );
    // The first four records are applied, and these are the decisions on the fifth.
    type Case<'a> = (&'a str, &'a [(&'a str, u64)], i32, &'a str, &'a [&'a str]);
    let cases: [Case<'_>; 14] = [
        ("clean", &[("UPDATED", 1)], HOLDS, "updated", &[]),
        ("suppressed", &[("DUPLICATE_SUPPRESSED", 1)], HOLDS, "duplicate_suppressed", &[]),
        ("redelivered", &[("SKIPPED", 1), ("DUPLICATE_SUPPRESSED", 2)], HOLDS, "skipped", &[]),
        ("retried", &[("UPDATED", 3), (RETRY, 1), (RETRY, 2)], HOLDS, "updated", &[]),
        ("mended", &[("QUARANTINED", 1), ("UPDATED", 2)], HOLDS, "updated", &[]),
        ("retrying", &[(RETRY, 1), (RETRY, 2), (RETRY, 2)], INCONCLUSIVE, "", &open),
        ("exhausted", &[(RETRY, 1), (RETRY, 2), (RETRY, 3)], VIOLATION, "failed_final", &failed),
        (
            "exhausted-and-seen",
            &[(RETRY, 1), (RETRY, 2), (RETRY, 3), ("DUPLICATE_SUPPRESSED", 4)],
            VIOLATION,
            "failed_final",
            &failed,
        ),
        ("given-up-at-once", &[("UPDATED", 1), ("FAILED_FINAL", 1)], VIOLATION, "updated", &["no_conflict fail"]),
        ("quarantined", &[("QUARANTINED", 1)], VIOLATION, "quarantined", &failed),
        ("undecided", &[], INCONCLUSIVE, "", &open),
        ("two-successes", &[("UPDATED", 1), ("SKIPPED", 2)], VIOLATION, "updated", &["no_conflict fail"]),
        ("applied-twice", &[("UPDATED", 1), ("UPDATED", 2)], VIOLATION, "updated", &["no_conflict fail"]),
        ("given-up", &[("UPDATED", 1), ("FAILED_FINAL", 2)], VIOLATION, "updated", &["no_conflict fail"]),
    ];
    for (id, decisions, code, outcome, expected) in cases {
        incident.start(id, 5, json!({ "/expectations/max_failed": 1 }))?;
        let all: Vec<_> = (0..4)
            .map(|offset| (offset, "APPLIED", 0))
            .chain(decisions.iter().map(|(outcome, at)| (4, *outcome, *at)))
            .collect();
        incident.decide(id, &all)?;
        let verdict = incident.ask(code, &format!("verdict {id}"))?;
        assert_eq!(unmet(&verdict), expected, "{id}");
        assert_eq!(
            [
                &verdict["outcomes"]["applied"],
                if outcome.is_empty() { &verdict["unaccounted"] } else { &verdict["outcomes"][outcome] }
            ],
            [4, 1],
            "{id}"
        );
    }

    // The offsets are those of another log: one event comes twice, one never, and one is a stranger.
    incident.start("shifted", 4, json!({}))?;
    let shifted = (0..).zip(["e-0", "e-0", "e-1", "x"]).map(|(offset, id)| {
        changed(incident.decision("shifted", offset, "APPLIED", offset), json!({ "topic": null, "eventId": id }))
    });
    incident.ingest(shifted)?;
    let verdict = incident.ask(VIOLATION, "verdict shifted")?;
    assert_eq!([&verdict["unaccounted"], &verdict["conflicting"], &verdict["outside_cohort"]], [2, 1, 1]);

    // Five decisions for five records, of which one has none.
    assert_eq!(incident.decide("undecided", &[(3, "APPLIED", 0)])?["repeated"], 1);
    assert_eq!(
        incident.ask(HOLDS, "status undecided")?["unaccounted_ranges"],
        json!([{ "partition": 0, "from": 4, "to": 4 }])
    );
    let strangers = [json!({ "consumerGroup": "other" }), json!({ "offset": 7, "eventId": "e-7" })];
    assert_eq!(
        incident.ingest(strangers.map(|changes| changed(incident.decision("undecided", 4, "APPLIED", 0), changes)))?["outside_cohort"],
        1
    );
    let verdict = incident.ask(INCONCLUSIVE, "verdict undecided")?;
    assert_eq!([&verdict["unaccounted"], &verdict["other_groups"], &verdict["outside_cohort"]], [1, 1, 1]);
    incident.ingest([changed(
        incident.decision("undecided", 4, "APPLIED", 0),
        json!({ "topic": "repair", "offset": 0 }),
    )])?;
    incident.ask(HOLDS, "verdict undecided")?;

    incident
        .ingest([changed(incident.decision("quarantined", 4, "QUARANTINED", 1), json!({ "owner": "logistics" }))])?;
    incident.ask(HOLDS, "verdict quarantined")?;
    assert_eq!(incident.run("assign exhausted --owner billing --records 0:0-3")?.code, VIOLATION);
    assert_eq!(incident.ask(HOLDS, "assign exhausted --owner billing --event-id e-4")?["unowned"], 0);
    incident.ask(HOLDS, "verdict exhausted")?;

    assert!(incident.run("close retrying")?.error(VIOLATION).contains("stays open"));
    let closed = incident.ask(HOLDS, "close retrying --unproven")?;
    assert_eq!(
        [&closed["state"], &closed["verdict"], &closed["outcomes"]["failed_final"]],
        [&json!("closed"), &json!("failed"), &json!(1)]
    );
    incident.files.write("late.jsonl", incident.decision("retrying", 4, "APPLIED", 9).to_string())?;
    assert!(incident.run("ingest late.jsonl")?.stderr.contains("late.jsonl:1: run retrying is closed"));
    incident.ask(VIOLATION, "verdict retrying")?;

    incident.start("too-many", 5, json!({ "deadline": "2020-01-01T00:00:00Z", "consumer_group": null }))?;
    incident.ingest([changed(incident.decision("too-many", 0, "FAILED_FINAL", 0), json!({ "owner": "billing" }))])?;
    assert_eq!(
        unmet(&incident.ask(VIOLATION, "verdict too-many")?),
        ["every_record_terminal fail", "failures_within_limit fail", "checks_passed fail"]
    );
    incident.ingest([changed(incident.decision("too-many", 1, "APPLIED", 0), json!({ "consumerGroup": "other" }))])?;
    assert!(incident.run("verdict too-many")?.stderr.contains("several have decided: other and sink"));
    assert_eq!(incident.run("status too-many")?.code, BAD_USAGE);
    assert!(incident.run("verdict too-many --group othr")?.error(BAD_USAGE).contains("has no decision"));
    assert_eq!(incident.ask(VIOLATION, "verdict too-many --group other")?["outcomes"]["applied"], 1);
    assert_eq!(incident.ask(HOLDS, "status too-many")?["group_id"], "other");
    Ok(())
}

#[test]
fn each_record_is_accounted_for_in_sqlite() -> Result<()> {
    let incident = Incident::new("outcomes-sqlite", 8)?;
    matrix(&incident)?;
    assert!(incident.store_has("e-4") && !incident.store_has("secret"));
    Ok(())
}

#[test]
fn each_record_is_accounted_for_in_postgres() -> Result<()> {
    let postgres = Postgres::start()?;
    matrix(&Incident { flags: format!("--store {}", postgres.url()), ..Incident::new("outcomes-postgres", 8)? })?;
    let sql = "SELECT COUNT(*), COUNT(d.outcome) FROM kafka_recovery_cohort_event c LEFT JOIN kafka_recovery_decision_log d \
               USING (recovery_run_id, event_id) WHERE recovery_run_id = 'retried'";
    assert_eq!(postgres.sql(sql)?.trim(), "7|7");
    Ok(())
}
