//! What it takes for a run to be proven.

use kvouch_core::Timestamp;
use kvouch_core::recovery::{CheckReport, Findings, KeyCoverage, Outcome, RULES, Repeats, Ruling, parse_lines};
use serde_json::json;

use super::accounts::account;

/// Six records, all applied, and one check that has found no mismatch.
fn ruling(check: CheckReport, keys: Option<(u64, u64)>, waived: &[&str]) -> (Ruling, Vec<String>) {
    let account = account(&Vec::from_iter((0..6).map(|offset| (offset, 0, Outcome::Applied))), 0);
    let scan = json!({
        "run_id": "r", "cluster": "c", "topic": "t", "planned_at": Timestamp::EPOCH, "deadline": Timestamp::EPOCH,
        "expected": 6, "offsets": 6, "deleted": 0, "beyond_end": 0, "undecided": 0, "markers": 0, "aborted": 0, "holes": 0,
        "left_out": kvouch_core::recovery::LeftOut::default(), "selected": 6, "without_event_id": 0, "event_types": {},
        "unreadable": [], "warnings": [],
    });
    let findings: Findings = serde_json::from_value(json!({
        "contract": {
            "id": "r", "reason": "r", "owner": "o", "run_type": "t", "source": { "topic": "t" },
            "expectations": { "expected_record_count": 6 },
            "reconciliation": { "source_of_truth": "ledger", "checks": ["check"] },
            "waive": serde_json::Map::from_iter(waived.iter().map(|what| (what.to_string(), "a reason".into()))),
        },
        "dry_run": scan, "frozen": { "scan": scan, "checks": { "check": kvouch_core::recovery::CheckDefinition::default() } },
        "acts": [], "exceptions": [], "cohort": { "0": "0-5" }, "records": account.classes, "rules": RULES,
        "keys": keys.map(|(covered, deleted)| KeyCoverage { total: 4, covered, deleted, ..KeyCoverage::default() }),
    }))
    .unwrap();
    let check = CheckReport { name: "check".into(), mismatches: Some(0), compared: Some(9), ..check };
    let report = findings.judge(Timestamp::EPOCH, None, account.figures, &[check]);
    (report.verdict, report.not_covered.into_iter().map(|gap| gap.what).collect())
}

#[test]
fn a_proof_needs_a_check_of_the_state_that_is_tied_to_the_run() {
    use Ruling::{Accounted, Inconclusive, Proven};
    let query = CheckReport::default;
    let sides = || CheckReport { columns: vec!["amount".into()], cohort_keys: Some(0), ..query() };
    let bound = || CheckReport { binds_run: true, ..query() };
    let cases: [(_, _, &[&str], _, &[&str], _); 13] = [
        // the check, of 4 keys those covered and deleted, waivers, the verdict, its gaps
        (sides(), Some((4, 0)), &[], Proven, &[], "it has every key"),
        (sides(), Some((3, 1)), &[], Proven, &["keys"], "a deleted key belongs in no table, and is listed"),
        (sides(), Some((3, 0)), &[], Inconclusive, &["keys"], "it lacks one"),
        (sides(), Some((3, 0)), &["keys"], Proven, &["keys"], "somebody has said why"),
        (sides(), Some((0, 0)), &["keys"], Inconclusive, &["state", "keys"], "last year's tables"),
        (sides(), Some((0, 4)), &[], Inconclusive, &["state"], "any table lacks deleted keys"),
        (
            CheckReport { binds_run: true, ..sides() },
            Some((3, 0)),
            &[],
            Inconclusive,
            &["keys"],
            "naming the run excuses no key",
        ),
        (sides(), None, &[], Proven, &["keys"], "the cohort has no keys to look for"),
        (query(), None, &[], Inconclusive, &["state"], "any empty table would pass"),
        (bound(), None, &[], Proven, &["keys"], "the query names the run, and may lack a key"),
        (
            CheckReport { reads_only_the_store: true, ..bound() },
            None,
            &[],
            Inconclusive,
            &["state"],
            "no state was read",
        ),
        (query(), None, &["state"], Accounted, &["state"], "the state is waived"),
        (sides(), Some((4, 0)), &["state"], Accounted, &["state"], "also where it was checked"),
    ];
    for (check, keys, waived, verdict, gaps, why) in cases {
        assert_eq!(ruling(check, keys, waived), (verdict, gaps.iter().map(|gap| gap.to_string()).collect()), "{why}");
    }
}

#[test]
fn a_line_that_is_cut_off_still_names_its_run_and_no_wrong_record() {
    let line = r#"INFO kafka_recovery_decision={"recoveryRunId":"r","outcome":"FAILED_FINAL","partition":0,"offset":12,"x":1}"#;
    let traces = |lost: usize| parse_lines(&line.as_bytes()[..line.len() - lost]).traces.remove(0).1;
    assert_eq!(traces(3).position.map(|(_, offset)| offset.get()), Some(12));
    let shorter = traces(8);
    assert_eq!(
        (shorter.run_id.as_deref(), shorter.outcome, shorter.position),
        (Some("r"), Some(Outcome::FailedFinal), None)
    );
}

#[test]
fn an_undated_success_that_an_earlier_batch_had_is_sent_as_a_pair() {
    let line =
        |offset: u64, more: &str| format!("{{\"partition\":0,\"offset\":{offset},\"outcome\":\"APPLIED\"{more}}}\n");
    let (mut repeats, dated) = (Repeats::default(), line(1, r#","decided_at":"2026-01-01T00:00:00Z""#));
    assert!(
        repeats
            .duplicate_pairs([line(0, ""), dated.clone(), line(2, r#","attempt":1"#)].concat().as_bytes())
            .is_empty()
    );
    let later = [dated, line(0, ""), line(2, r#","attempt":2"#), line(3, "")].concat();
    assert_eq!(repeats.duplicate_pairs(later.as_bytes()), line(0, "").repeat(2).as_bytes());
}
