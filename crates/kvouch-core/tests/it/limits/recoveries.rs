//! Decisions, checks and the gauges of runs.

use std::collections::HashMap;
use std::sync::Arc;

use kvouch_core::Timestamp;
use kvouch_core::recovery::reconcile::{Cell, CellKind, Comparer, Comparison};
use kvouch_core::recovery::{CheckReport, gauges, parse_lines};
use kvouch_core::spill::Spill;
use kvouch_testbed::capped;
use serde_json::json;

use crate::disk::MemoryDisk;
use crate::recoveries::alerts::watched;

fn are_equal(numbers: [&str; 2]) -> bool {
    let comparison = Comparison { key: vec!["key".into()], ..Comparison::default() };
    let spill = Spill::new(Arc::new(MemoryDisk::default()));
    let [expected, actual] = numbers.map(|number| {
        let mut side = comparison.side(&["key", "amount"].map(String::from), &spill).unwrap();
        side.1.add(&["1", number].map(|text| Cell { kind: CellKind::Number, bytes: text.as_bytes() }));
        side
    });
    let (mut report, exceptions) = (CheckReport::new("check"), &HashMap::new());
    Comparer { comparison: &comparison, hash: &|_| String::new(), exceptions, only: None, report: &mut report }
        .join(expected, actual);
    report.mismatches == Some(0)
}

#[test]
fn a_number_beyond_1000_characters_or_4_in_its_exponent_is_compared_as_text() {
    capped(32, || {
        let one = |characters: usize| format!("1.{}", "0".repeat(characters - 2));
        assert!(are_equal([&one(1000), "1"]) && are_equal(["10e9998", "1e9999"]));
        assert!(!are_equal([&one(1001), "1"]) && !are_equal(["10e9999", "1e10000"]));
        assert!(are_equal([&one(1001), &one(1001)]));
    });
}

#[test]
fn a_decisions_reason_is_cut_at_256_bytes() {
    capped(32, || {
        let line = json!({ "recoveryRunId": "run", "eventId": "e", "outcome": "APPLIED", "reason": "r".repeat(257) });
        assert_eq!(parse_lines(line.to_string().as_bytes()).decisions[0].reason, Some("r".repeat(256)));
    });
}

#[test]
fn beyond_200_sets_of_labels_and_20_checks_the_rest_are_other() {
    capped(32, || {
        let run = |number: usize| {
            let mut run = watched(100, &[], false);
            (run.status.topic, run.mismatches) =
                (format!("topic-{number}"), (0..22).map(|check| (format!("check-{check}"), 1)).collect());
            run
        };
        let all = gauges(Vec::from_iter((0..202).map(run)).iter(), Timestamp::EPOCH);
        let (rest, shared) = all.first_key_value().unwrap();
        assert_eq!([&rest.topic, &rest.event_type, &rest.run_type], ["other"; 3]);
        assert_eq!(
            (all.keys().filter(|labels| labels.topic != "other").count(), shared.mismatches["check-0"]),
            (200, 2)
        );
        let checks = &all.last_key_value().unwrap().1.mismatches;
        assert_eq!((checks.len(), checks["other"]), (20 + 1, 2));
    });
}
