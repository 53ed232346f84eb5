//! Logs that start late, end early, or can't be read.

use std::ops::Range;

use kvouch_core::diff::{DiffParams, Sides};

use super::logs::{Event, Partition, Topics, brief, compare, event, params};

/// Event n is stamped at second n.
pub fn log(start: u64, ids: &[Range<u64>]) -> Partition {
    Partition { start, ..Partition::of(ids.iter().cloned().flatten().map(|id| event(id, id as i64))) }
}

#[test]
#[expect(clippy::single_range_in_vec_init, reason = "a log is a list of ranges")]
fn what_retention_has_taken_is_never_passed_off_as_copied() {
    let cases = [
        (log(50, &[0..100]), log(0, &[0..100]), "", "the target retains more"),
        (log(50, &[0..100]), log(50, &[0..100]), "", "both retain the same"),
        (log(50, &[0..100]), log(0, &[50..100]), "", "the copy began late, and nothing says that more was owed"),
        (log(50, &[0..100]), log(0, &[0..20, 50..100]), "unknown 0:0-49 deleted_at_source", "the mirror was down"),
        (log(50, &[0..100]), log(0, &[30..100]), "unknown 0:0-49 deleted_at_source", "or it began late"),
        (log(100, &[0..100]), log(0, &[0..20]), "unknown 0:0-99 deleted_at_source", "nothing is left to compare"),
        (log(0, &[0..100]), log(30, &[0..100]), "unknown 0:0-29 deleted_at_target", "the target retains less"),
        (
            log(0, &[0..100]),
            log(9, &[0..9, 30..100]),
            "unknown 0:0-8 deleted_at_target, missing 0:9-29 deleted_at_target",
            "more than it deleted",
        ),
        (
            log(50, &[0..100]),
            log(0, &[0..100, 40..100]),
            "duplicated 0:110-159, unknown 0:100-109 deleted_at_source",
            "a restart",
        ),
    ];
    for (source, target, expected, why) in cases {
        let topics = Sides { source: vec![source], target: vec![target] };
        assert_eq!(brief(compare(&topics, params(9000), None).findings), expected, "{why}");
    }
}

#[test]
#[expect(clippy::single_range_in_vec_init, reason = "a log is a list of ranges")]
fn an_uncopied_tail_is_pending_until_the_grace_period_ends() {
    let topics = Sides { source: vec![log(0, &[0..100])], target: vec![log(0, &[0..10, 11..80])] };
    let timeline = [
        (100, "missing 0:10-10, pending 0:80-99", "what the copy has passed is missing at once"),
        (390, "missing 0:10-10, missing 0:80-89 stalled, pending 0:90-99", "half of the tail is overdue"),
    ];
    for (second, expected, why) in timeline {
        assert_eq!(brief(compare(&topics, params(second), None).findings), expected, "{why}");
    }
}

#[test]
#[expect(clippy::single_range_in_vec_init, reason = "a log is a list of ranges")]
fn a_partition_that_cannot_be_read_spoils_only_itself_unless_records_move() {
    let broken = Partition { unreadable: true, ..log(0, &[10..20]) };
    let mut topics: Topics =
        Sides { source: vec![log(0, &[0..10]), log(0, &[10..20])], target: vec![log(0, &[1..10]), broken] };
    let outcome = compare(&topics, params(9000), None);
    assert_eq!(outcome.coverage.problems().collect::<Vec<_>>(), ["partition 1 of the target: it is broken"]);
    assert_eq!(brief(outcome.findings), "missing 0:0-0, unknown 1:0-9 unreadable");
    topics.target.push(Partition::default());
    assert_eq!(
        brief(compare(&topics, params(9000), None).findings),
        "unknown 0:0-9 unreadable, unknown 1:0-9 unreadable"
    );
}

#[test]
fn a_payload_that_repeats_does_not_shift_a_copy_with_its_own_timestamps() {
    let log = |start, later: i64| {
        let event = |id: u64| Event {
            millis: id as i64 * 1000 + later,
            ..event(if id.is_multiple_of(10) { 0 } else { id }, 0)
        };
        Partition { start, ..Partition::of((0..100).map(event)) }
    };
    for restamps in [true, false] {
        for (starts, expected) in [([55, 0], ""), ([50, 0], ""), ([0, 55], "unknown 0:0-54 deleted_at_target")] {
            let topics = Sides { source: vec![log(starts[0], 0)], target: vec![log(starts[1], 7)] };
            assert_eq!(
                brief(compare(&topics, DiffParams { restamps, ..params(9000) }, None).findings),
                expected,
                "{starts:?}"
            );
        }
    }
}

#[test]
fn a_key_that_is_updated_again_and_again_has_waited_since_the_first_update() {
    let updates =
        |count: i64| Partition::of((0..count).map(|second| Event { content: second as u64, ..event(1, second * 10) }));
    for (copied, expected) in [(5, "missing 0:99-99 stalled"), (95, "pending 0:99-99"), (100, "")] {
        let topics = Sides { source: vec![updates(100)], target: vec![updates(copied)] };
        assert_eq!(brief(compare(&topics, DiffParams { by_key: Some(true), ..params(1000) }, None).findings), expected);
    }
}
