//! Short timelines, with a reason on each row.

use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Offset;
use kvouch_core::alert::{AlertKind, AlertState, Resolution, Severity};
use kvouch_core::lag::Due;
use kvouch_core::lag::Status::{CaughtUp, Draining, NeverCommitted, Stalled, Waiting};
use kvouch_core::lag::{Commit, Eta, GroupSample, Head, PartitionSample, Policy, Presence, RecordDeadlines, Verdict};

use super::simulation::{MonitorRun, at, group, owner, partition, second_of, within};

/// A partition whose first waiting record was written at second 0.
fn read(committed: u64, end: u64) -> PartitionSample {
    let head = Head::Record { offset: Some(Offset::new(committed)), at: Some(at(0)) };
    PartitionSample { head, owner: owner(0), ..partition(0, committed, end) }
}

fn changes(watch: &MonitorRun) -> Vec<(u64, AlertKind, Severity, AlertState)> {
    watch.alerts.iter().map(|alert| (second_of(alert.at), alert.kind, alert.details.severity, alert.state)).collect()
}

/// 100 records a second against a backlog of a million, with an hour for it. It pages within two minutes.
fn paging_backlog() -> MonitorRun {
    let mut watch = MonitorRun::new(within("1h"));
    (0..=10).for_each(|step| drop(watch.observe(&group(step * 30, vec![read(step * 3000, 1_000_000)]))));
    assert!(matches!(watch.pages()[..], [(..=120, AlertState::Firing)]));
    watch.alerts.clear();
    watch
}

#[test]
fn a_stall_is_timed_from_when_work_arrives() {
    let timeline = [
        // second, committed, high watermark
        (0, 40, 40, CaughtUp, "nothing waits"),
        (600, 40, 40, CaughtUp, "an idle topic is not a stall"),
        (610, 40, 55, Waiting, "work arrives"),
        (900, 40, 60, Waiting, "not yet five minutes"),
        (910, 40, 70, Stalled, "five minutes without progress"),
        (915, 30, 70, Stalled, "a rewind is no progress"),
        (918, 40, 70, Stalled, "and nor is the return from it"),
        (920, 52, 75, Draining, "progress ends the stall"),
    ];
    let mut watch = MonitorRun::new(within("1h"));
    for (second, committed, end, expected, why) in timeline {
        assert_eq!(watch.observe(&group(second, vec![partition(0, committed, end)])).status, expected, "{why}");
    }
}

#[test]
fn a_large_fast_backlog_is_fine_and_a_small_stuck_one_is_not() {
    let (mut fast, mut stuck) = (MonitorRun::new(within("1d")), MonitorRun::new(within("1d")));
    assert_eq!(fast.observe(&group(0, vec![read(0, 600_000)])).at_risk, None, "a first sample is unknown");
    fast.observe(&group(1, vec![read(50_000, 600_000)]));
    let report = fast.observe(&group(2, vec![read(100_000, 600_000)]));
    assert_eq!((report.at_risk, report.drain_eta), (Some(false), Eta::Seconds(10.0)));

    stuck.observe(&group(0, vec![read(0, 5000)]));
    let report = stuck.observe(&group(300, vec![read(0, 5000)]));
    assert_eq!((report.at_risk, report.drain_eta), (Some(true), Eta::Unknown));
}

#[test]
fn one_commit_in_a_short_look_does_not_show_the_rate() {
    let mut watch = MonitorRun::new(within("1h"));
    watch.observe(&group(0, vec![read(0, 100_000)]));
    // It looks like 100 a second. If commits come once a minute it is 17, and too slow.
    assert_eq!(watch.observe(&group(10, vec![read(1000, 100_000)])).verdict, Verdict::Unknown);
}

#[test]
fn lag_that_may_be_only_markers_or_an_unset_commit_is_unknown_until_new_records_wait() {
    for (commit, status) in [(Commit::At(Offset::new(99)), Waiting), (Commit::Never, NeverCommitted)] {
        let mut watch = MonitorRun::new(within("1h"));
        let mut look =
            |second, end| watch.observe(&group(second, vec![PartitionSample { commit, ..partition(0, 0, end) }]));
        look(0, 100);
        let report = look(86_400, 100);
        assert_eq!((report.status, report.at_risk, report.upper_bound), (status, None, true));
        assert_eq!(look(86_410, 105).at_risk, None, "the new records are not overdue because the old offsets are");
        assert_eq!(look(86_710, 105).at_risk, Some(true));
    }
}

#[test]
fn a_skipped_backlog_counts_neither_as_throughput_nor_as_a_recovery() {
    let mut watch = paging_backlog();
    let report = watch.observe(&group(330, vec![read(1_000_000, 1_000_000)]));
    assert!(report.consumed_per_second.unwrap() < 101.0);
    assert_eq!(report.verdict, Verdict::Violation);
    watch.observe(&group(360, vec![read(1_000_000, 1_000_000)]));
    watch.observe(&group(4000, vec![read(1_000_000, 1_000_000)]));
    assert_eq!(
        changes(&watch),
        [
            (330, AlertKind::CommitJumped, Severity::Page, AlertState::Firing),
            (360, AlertKind::BacklogAtRisk, Severity::Page, AlertState::Resolved(Resolution::Vanished)),
            (4000, AlertKind::CommitJumped, Severity::Page, AlertState::Resolved(Resolution::Lapsed)),
        ]
    );
    assert_eq!(watch.alerts[0].details.ranges[0].to_string(), "offsets 30000-999999 of partition 0");
}

#[test]
fn a_consumer_that_stays_much_faster_has_not_skipped() {
    let mut watch = paging_backlog();
    (1..=6)
        .for_each(|step| drop(watch.observe(&group(300 + step * 30, vec![read(30_000 + step * 120_000, 1_000_000)]))));
    assert!(matches!(
        changes(&watch)[..],
        [(_, AlertKind::BacklogAtRisk, _, AlertState::Resolved(Resolution::Recovered))]
    ));
}

#[test]
fn a_backlog_deleted_with_its_group_or_by_retention_is_a_loss_and_no_recovery() {
    let deleted = |second| GroupSample::without_topics(at(second), "billing".into(), Presence::Absent);
    let expired = |second| {
        group(
            second,
            vec![PartitionSample { log_start: Some(Offset::new(1_000_000)), ..partition(0, 30_000, 1_000_000) }],
        )
    };
    let ways: [(&dyn Fn(u64) -> GroupSample, AlertKind); 2] =
        [(&deleted, AlertKind::CommitsVanished), (&expired, AlertKind::OffsetsExpired)];
    for (sample, kind) in ways {
        let mut watch = paging_backlog();
        let losses: Vec<_> =
            [330, 360, 390].into_iter().flat_map(|second| watch.findings(&sample(second)).losses).collect();
        assert_eq!(losses.iter().map(|loss| (loss.kind, loss.range.count())).collect::<Vec<_>>(), [(kind, 970_000)]);
        let resolved = (360, AlertKind::BacklogAtRisk, Severity::Page, AlertState::Resolved(Resolution::Vanished));
        assert_eq!(changes(&watch), [(330, kind, Severity::Page, AlertState::Firing), resolved]);
    }
}

#[test]
fn a_marker_that_retention_deletes_is_no_loss() {
    let mut watch = MonitorRun::new(within("1h"));
    watch.observe(&group(0, vec![PartitionSample { head: Head::Nothing, ..partition(0, 1, 2) }]));
    let report =
        watch.observe(&group(30, vec![PartitionSample { log_start: Some(Offset::new(2)), ..partition(0, 1, 2) }]));
    assert_eq!((report.verdict, report.expired), (Verdict::Ok, Some(0)));
}

#[test]
fn offsets_that_stay_unreadable_page_and_leave_other_alerts_firing() {
    let mut watch = paging_backlog();
    (11..=25).for_each(|step| drop(watch.observe(&group(step * 30, vec![PartitionSample::unread(0, None)]))));
    assert_eq!(changes(&watch), [(660, AlertKind::OffsetsUnreadable, Severity::Page, AlertState::Firing)]);
}

#[test]
fn a_page_waits_out_a_rebalance_but_not_an_endless_one() {
    for (rebalance_until, fires_at) in [(330, 420), (u64::MAX, 540)] {
        let mut watch = MonitorRun::new(within("1h"));
        for second in (0..900).step_by(30) {
            let state = if (240..=rebalance_until).contains(&second) { "PreparingRebalance" } else { "Stable" };
            watch.observe(&GroupSample { state: Some(state.into()), ..group(second, vec![read(0, 5000)]) });
        }
        assert_eq!(watch.pages(), [(fires_at, AlertState::Firing)]);
    }
}

#[test]
fn a_stall_that_is_a_ticket_pages_once_less_than_the_headroom_is_left() {
    let policy =
        Policy { stall_severity: Severity::Ticket, min_headroom: Duration::from_secs(3 * 86_400), ..within("10d") };
    let mut watch = MonitorRun::new(policy);
    (0..240).for_each(|hour| drop(watch.observe(&group(hour * 3600, vec![read(0, 50)]))));
    assert_eq!(
        changes(&watch),
        [
            (2 * 3600, AlertKind::Stalled, Severity::Ticket, AlertState::Firing),
            (7 * 86_400 + 3600, AlertKind::BacklogAtRisk, Severity::Page, AlertState::Firing),
        ]
    );
}

#[test]
fn the_records_that_will_miss_their_own_deadline_are_named() {
    let mut deadlines = RecordDeadlines::starting_at(Offset::ZERO);
    for offset in 0..1000 {
        let due = if (700..710).contains(&offset) { 600 } else { 86_400 };
        deadlines.push(
            Offset::new(offset),
            if offset == 999 { Due::Absent(Some(at(due))) } else { Due::Own(at(due)) },
            10_000,
        );
    }
    let deadlines = Some(Arc::new(deadlines));
    let mut watch = MonitorRun::new(Policy { deadline_field: Some("key".parse().unwrap()), ..within("1d") });
    let look = |second| {
        watch.observe(&group(second, vec![PartitionSample { deadlines: deadlines.clone(), ..read(second, 1000) }]))
    };
    let report = [0, 30, 60, 90].into_iter().map(look).last().unwrap();

    // At one record a second, offset 709 is done at second 710.
    let [miss] = &report.misses[..] else { panic!("{:?}", report.misses) };
    assert_eq!((miss.range.to_string().as_str(), miss.late_by_seconds), ("offsets 700-709 of partition 0", 110.0));
    assert_eq!((report.at_risk, report.records_without_deadline), (Some(true), Some(1)));
}

#[test]
fn a_stalled_backlog_that_disappears_unread_resolves_as_vanished() {
    let starting_at = |start, sample| PartitionSample { log_start: Some(Offset::new(start)), ..sample };
    let uncommitted = |end| PartitionSample { commit: Commit::Never, ..read(0, end) };
    let ownerless = |sample| PartitionSample { owner: None, ..sample };
    let ways = [
        (
            read(100, 600),
            ownerless(read(100, 600)),
            ownerless(partition(0, 600, 600)),
            AlertKind::CommitJumped,
            "a small reset",
        ),
        (
            read(0, 5_000_000),
            read(0, 5_000_000),
            read(5_000_000, 5_000_000),
            AlertKind::CommitJumped,
            "a live member seeks",
        ),
        (
            read(100, 600),
            read(100, 600),
            starting_at(600, read(600, 600)),
            AlertKind::OffsetsExpired,
            "expiry, then auto.offset.reset",
        ),
        (
            uncommitted(0),
            uncommitted(600),
            starting_at(600, uncommitted(600)),
            AlertKind::OffsetsExpired,
            "expiry with no commit",
        ),
        (read(100, 600), read(100, 600), read(100, 100), AlertKind::LogTruncated, "a truncation"),
        (read(600, 100), read(600, 300), read(600, 600), AlertKind::CommitJumped, "the log grows up to a wrong commit"),
    ];
    for (first, during, after, loss, why) in ways {
        let mut watch = MonitorRun::new(within("1h"));
        for second in (0..=720).step_by(30) {
            let sample = if second == 0 {
                &first
            } else if second < 600 {
                &during
            } else {
                &after
            };
            watch.observe(&group(second, vec![sample.clone()]));
        }
        let endings: Vec<_> =
            watch.alerts.iter().map(|alert| alert.state).filter(|state| *state != AlertState::Firing).collect();
        assert_eq!(endings, [AlertState::Resolved(Resolution::Vanished)], "{why}");
        assert!(watch.alerts.iter().any(|alert| alert.kind == loss), "{why}");
    }
}

#[test]
fn a_commit_that_keeps_rewinding_over_the_same_offsets_is_stalled() {
    let mut watch = MonitorRun::new(within("1d"));
    (0..30).for_each(|step| drop(watch.observe(&group(step * 30, vec![read(100 + step % 3 * 10, 500)]))));
    assert!(matches!(watch.pages()[..], [(..=540, AlertState::Firing)]), "{:?}", watch.pages());
}

#[test]
fn a_stall_pages_before_a_short_deadline() {
    let mut watch = MonitorRun::new(within("4m"));
    (0..20).for_each(|step| drop(watch.observe(&group(step * 10, vec![read(0, 500)]))));
    assert_eq!(watch.pages(), [(130, AlertState::Firing)]);
}

#[test]
fn one_expired_offset_is_a_violation_only_if_we_saw_a_record_there() {
    let deleted = || group(30, vec![PartitionSample { log_start: Some(Offset::new(2)), ..partition(0, 1, 2) }]);
    assert_eq!(MonitorRun::new(within("1h")).observe(&deleted()).verdict, Verdict::Unknown);
    let mut watch = MonitorRun::new(within("1h"));
    watch.observe(&group(0, vec![read(1, 2)]));
    assert_eq!(watch.observe(&deleted()).verdict, Verdict::Violation);
}

#[test]
fn excluding_a_topic_with_a_backlog_reports_no_loss() {
    let mut watch = paging_backlog();
    watch.policies.topics.exclude.push("orders".parse().unwrap());
    for second in [330, 360] {
        assert_eq!(
            watch.findings(&GroupSample::without_topics(at(second), "billing".into(), Presence::Found)).losses,
            []
        );
    }
    assert_eq!(
        changes(&watch),
        [(360, AlertKind::BacklogAtRisk, Severity::Page, AlertState::Resolved(Resolution::Vanished))]
    );
}
