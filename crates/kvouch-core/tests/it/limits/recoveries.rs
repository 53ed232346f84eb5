//! Decisions, and the gauges of runs.

use kvouch_core::Timestamp;
use kvouch_core::recovery::{gauges, parse_lines};
use kvouch_testbed::capped;
use serde_json::json;

use crate::recoveries::alerts::watched;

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
