//! Timelines on which a page must come in time, must not come, or must not end as a recovery.

use std::time::Duration;

use kvouch_core::Offset;
use kvouch_core::alert::AlertKind::{self, BacklogAtRisk, CommitJumped, NeverCommitted};
use kvouch_core::alert::{AlertState, Resolution, Severity};
use kvouch_core::lag::{
    Commit, Due, GroupSample, Head, PartitionSample, Policy, Presence, RecordDeadlines, RecordTimes, Retention,
    SizeLimit, Verdict,
};
use kvouch_core::log::LogSize;

use super::simulation::{MonitorRun, at, group, owner, partition, second_of, within};

/// A partition whose first waiting record was written at second `written`. Without a `member`, the group is empty.
fn sample(second: u64, (committed, end): (u64, u64), written: u64, member: Option<usize>) -> GroupSample {
    let head = Head::Record { offset: Some(Offset::new(committed)), at: Some(at(written)) };
    let head = if committed < end { head } else { Head::Unknown };
    let one = PartitionSample { head, owner: member.and_then(owner), ..partition(0, committed, end) };
    let state = Some(if member.is_some() { "Stable" } else { "Empty" }.into());
    GroupSample { state, members: Some(member.is_some().into()), ..group(second, vec![one]) }
}

fn fired(watch: &MonitorRun) -> Vec<(AlertKind, Severity)> {
    let firing = watch.alerts.iter().filter(|alert| alert.state == AlertState::Firing);
    firing.map(|alert| (alert.kind, alert.details.severity)).collect()
}

#[test]
fn a_rebalance_that_never_ends_pages_by_the_deadline() {
    let mut watch = MonitorRun::new(within("2m"));
    for second in (0..=120).step_by(5) {
        watch.observe(&GroupSample {
            state: Some("PreparingRebalance".into()),
            ..sample(second, (0, 100 + second), 0, Some(0))
        });
    }
    assert!(matches!(watch.pages()[..], [(..120, AlertState::Firing)]), "{:?}", watch.pages());
}

#[test]
fn a_backlog_that_is_reset_while_it_pages_has_not_recovered() {
    for (rate, end, member, why) in
        [(100, 40_000, 1, "a new member, and 8 times the speed"), (1, 1200, 0, "90 times the speed")]
    {
        let mut watch = MonitorRun::new(within("6m"));
        (0..=300)
            .step_by(10)
            .for_each(|second| drop(watch.observe(&sample(second, (second * rate, end + 2000), 0, Some(0)))));
        assert_eq!(fired(&watch), [(BacklogAtRisk, Severity::Page)], "{why}");
        (310..400)
            .step_by(10)
            .for_each(|second| drop(watch.observe(&sample(second, (end + 2000, end + 2000), 0, Some(member)))));
        let jump = watch.alerts.iter().find(|alert| alert.kind == CommitJumped).expect(why);
        assert_eq!(jump.details.ranges[0].from, Offset::new(300 * rate), "{why}");
        assert_eq!(
            watch.alerts.last().map(|alert| alert.state),
            Some(AlertState::Resolved(Resolution::Vanished)),
            "{why}"
        );
    }
}

#[test]
fn a_first_commit_past_records_that_waited_on_an_added_partition_is_a_jump() {
    let mut watch = MonitorRun::new(within("1h"));
    let mut look = |second, added: Option<PartitionSample>| {
        let mut both = sample(second, (second, second), 0, Some(0));
        both.topics[0].partitions.extend(added);
        watch.observe(&both).verdict
    };
    assert_eq!(look(0, None), Verdict::Ok);
    look(10, Some(PartitionSample { commit: Commit::Never, ..partition(1, 0, 30_000) }));
    assert_eq!(look(20, Some(PartitionSample { owner: owner(0), ..partition(1, 30_000, 30_000) })), Verdict::Unknown);
    assert_eq!(watch.alerts[0].details.ranges[0].to_string(), "offsets 0-29999 of partition 1");
}

#[test]
fn a_member_that_never_commits_gets_a_ticket_once_its_records_are_overdue() {
    let mut watch = MonitorRun::new(within("1h"));
    for second in (0..=4200).step_by(30) {
        let mut uncommitted = sample(second, (0, 100), 0, Some(0));
        uncommitted.topics[0].partitions[0].commit = Commit::Never;
        assert_eq!(watch.observe(&uncommitted).verdict, Verdict::Unknown);
    }
    assert_eq!((fired(&watch), second_of(watch.alerts[0].at) > 3600), (vec![(NeverCommitted, Severity::Ticket)], true));
}

#[test]
fn after_one_whole_cycle_a_jobs_pause_does_not_page_until_it_misses_its_run() {
    let mut watch = MonitorRun::new(within("24h"));
    for second in (3540..6 * 3600).step_by(30) {
        // The job runs for two minutes each hour, and its last run is in the third.
        let hour = (second / 3600).min(3);
        let (is_running, done) = (hour > 0 && second < hour * 3600 + 120, hour * 3600 + 90);
        let committed = if hour == 0 { 0 } else { done.min(second) };
        watch.observe(&sample(second, (committed, second), committed, is_running.then_some(hour as usize)));
    }
    assert!(matches!(watch.pages()[..], [(14_400.., AlertState::Firing)]), "{:?}", watch.pages());
}

#[test]
fn a_stall_follows_a_raised_stall_after() {
    let mut watch = MonitorRun::new(within("24h"));
    (0..=400).step_by(20).for_each(|second| drop(watch.observe(&sample(second, (0, 100), 0, Some(0)))));
    watch.policies.fallback.stall_after = Some(Duration::from_secs(3600));
    (420..=460).step_by(20).for_each(|second| drop(watch.observe(&sample(second, (0, 100), 0, Some(0)))));
    assert!(matches!(watch.pages()[..], [(_, AlertState::Firing), (420, AlertState::Resolved(Resolution::Vanished))]));
}

#[test]
fn a_reason_that_outlasts_its_evidence_gets_its_date() {
    let mut watch = MonitorRun::new(within("1h"));
    (0..=400).step_by(20).for_each(|second| drop(watch.observe(&sample(second, (0, 100), 0, Some(0)))));
    let report = watch.observe(&group(500, vec![PartitionSample::unread(0, Some("it has no leader".into()))]));
    let page = report.alerts.iter().find(|alert| alert.kind == BacklogAtRisk).unwrap();
    assert!(page.details.reason.starts_with(&format!("as of {}: no progress", at(400))), "{}", page.details.reason);
}

#[test]
fn a_reset_that_ends_a_page_is_a_page_with_every_skipped_offset() {
    let mut watch = MonitorRun::new(within("2m"));
    for second in (0..=200).step_by(10) {
        let mut left = sample(second, (second.min(20), second), second.min(20), (second <= 20).then_some(0));
        left.topics[0].partitions[0].commit_has_epoch = true;
        watch.observe(&left);
    }
    assert_eq!(watch.observe(&sample(210, (207, 210), 207, None)).verdict, Verdict::Violation);
    assert_eq!(fired(&watch), [(BacklogAtRisk, Severity::Page), (CommitJumped, Severity::Page)]);
    assert_eq!(watch.alerts[1].details.ranges[0].to_string(), "offsets 20-206 of partition 0");
}

#[test]
fn a_backlog_that_a_new_member_clears_in_one_step_is_unverified_without_the_coordinators_log() {
    let mut watch = MonitorRun::new(within("2m"));
    for second in (0..=200).step_by(10) {
        watch.observe(&sample(second, (second.min(20), second), second.min(20), (second <= 20).then_some(0)));
    }
    (210..=230).step_by(10).for_each(|second| drop(watch.observe(&sample(second, (second, second), 0, Some(1)))));
    let end = watch.alerts.last().unwrap();
    assert_eq!(end.state, AlertState::Resolved(Resolution::Unverified));
    assert!(end.details.reason.contains("read __consumer_offsets"), "{}", end.details.reason);
}

#[test]
fn a_large_backlog_that_the_same_member_passes_in_one_step_is_unverified_and_then_unknown() {
    let mut watch = MonitorRun::new(within("2m"));
    for second in (0..=200).step_by(10) {
        let end = if second <= 20 { second } else { 5000 };
        watch.observe(&sample(second, (second.min(20), end), second.min(20), Some(0)));
    }
    let verdicts = [210, 220, 230].map(|second| watch.observe(&sample(second, (5000, 5000), 0, Some(0))).verdict);
    assert_eq!(watch.alerts.last().unwrap().state, AlertState::Resolved(Resolution::Unverified));
    assert_eq!(verdicts, [Verdict::Unknown; 3]);
}

#[test]
fn a_group_that_is_deleted_and_returns_at_the_end_of_the_log_pages() {
    let mut watch = MonitorRun::new(within("1h"));
    watch.observe(&sample(0, (100, 100), 0, Some(0)));
    for second in [30, 60] {
        let gone = GroupSample::without_topics(at(second), sample(0, (0, 0), 0, None).group_id, Presence::Absent);
        watch.observe(&GroupSample { named: true, ..gone });
    }
    assert_eq!(watch.observe(&sample(90, (400, 400), 0, Some(1))).verdict, Verdict::Violation);
    assert_eq!(fired(&watch), [(AlertKind::CommitsVanished, Severity::Page), (CommitJumped, Severity::Page)]);
    assert_eq!(watch.alerts[1].details.ranges[0].to_string(), "offsets 100-399 of partition 0");
}

#[test]
fn a_group_with_a_deadline_that_is_deleted_pages_if_records_waited_or_may_have() {
    let page = [(AlertKind::CommitsVanished, Severity::Page)];
    let ticket = [(AlertKind::CommitsVanished, Severity::Ticket)];
    for (committed, second, expected) in [(100, 30, &ticket), (50, 30, &page), (100, 900, &page), (50, 900, &page)] {
        let mut watch = MonitorRun::new(within("1h"));
        watch.observe(&sample(0, (committed, 100), 0, Some(0)));
        let gone = GroupSample::without_topics(at(second), sample(0, (0, 0), 0, None).group_id, Presence::Absent);
        let mut findings = kvouch_core::lag::Findings::default();
        watch.monitor.observe(&watch.policies, &gone, &mut findings);
        assert_eq!(
            Vec::from_iter(findings.alerts.iter().map(|one| (one.kind, one.details.severity))),
            expected,
            "{committed} of 100 were committed, {second} s before"
        );
    }
}

#[test]
fn a_named_group_does_not_pass_over_a_backlog_that_no_member_subscribes_to() {
    let mut one = GroupSample { named: true, ..sample(0, (0, 100), 0, Some(0)) };
    one.topics[0].subscribed = Some(false);
    assert_eq!(MonitorRun::new(within("1h")).observe(&one).verdict, Verdict::Unknown);
}

#[test]
fn records_that_lose_their_subscriber_page_under_an_sla_and_get_one_ticket_without() {
    let (page, ticket) = ((BacklogAtRisk, Severity::Page), (AlertKind::CommitsVanished, Severity::Ticket));
    for (policy, first_look, alert) in
        [(within("1h"), 0, page), (within("1h"), 600, page), (Policy::default(), 0, ticket)]
    {
        let mut watch = MonitorRun::new(policy);
        for second in (first_look..2 * 3600).step_by(30) {
            let mut one = sample(second, (second.min(60), second), 60, Some(0));
            one.topics[0].subscribed = Some(second <= 60);
            watch.observe(&one);
        }
        assert_eq!(fired(&watch), [alert]);
    }
}

#[test]
fn a_consumer_that_passes_an_aborted_transaction_has_not_skipped() {
    let mut watch = MonitorRun::new(within("2m"));
    for second in (0..=150).step_by(10) {
        let mut held = sample(second, (second.min(50), second), second.min(50), Some(0));
        held.topics[0].partitions[0].last_stable = Some(Offset::new(second.min(50)));
        watch.observe(&held);
    }
    watch.observe(&sample(160, (50, 30_000), 50, Some(0)));
    (170..=200).step_by(10).for_each(|second| drop(watch.observe(&sample(second, (30_000, 30_000), 0, Some(0)))));
    assert_eq!(fired(&watch), [(BacklogAtRisk, Severity::Page)]);
}

#[test]
fn deadlines_behind_a_long_transaction_are_unknown() {
    let mut watch = MonitorRun::new(Policy { deadline_field: "header:due".parse().ok(), ..Policy::default() });
    let mut look = |second: u64| {
        let (stable, mut held) = (Offset::new(second.min(50)), sample(second, (second.min(50), second), 50, Some(0)));
        let one = &mut held.topics[0].partitions[0];
        (one.last_stable, one.deadlines) = (Some(stable), Some(RecordDeadlines::starting_at(stable).into()));
        watch.observe(&held).verdict
    };
    let verdicts = Vec::from_iter((0..=100).step_by(10).map(&mut look));
    assert_eq!((verdicts[6], verdicts[10]), (Verdict::Ok, Verdict::Unknown));
}

#[test]
fn a_backlog_that_is_deleted_and_committed_past_between_two_samples_may_have_expired() {
    let mut watch = MonitorRun::new(within("1h"));
    (0..=30).step_by(15).for_each(|second| drop(watch.observe(&sample(second, (25, 525), 0, Some(0)))));
    let mut purged = sample(45, (530, 530), 0, Some(0));
    purged.topics[0].partitions[0].log_start = Some(Offset::new(525));
    assert_eq!(watch.observe(&purged).verdict, Verdict::Violation);
    assert_eq!(fired(&watch), [(AlertKind::OffsetsExpired, Severity::Page)]);
}

#[test]
fn overdue_records_on_an_added_partition_that_no_member_has_found_page() {
    let mut watch = MonitorRun::new(within("2m"));
    for second in (0..=130).step_by(10) {
        let mut both = sample(second, (second, second), 0, Some(0));
        let added = PartitionSample { commit: Commit::Never, ..partition(1, 0, 900) };
        both.topics[0].partitions.extend((second > 0).then_some(added));
        watch.observe(&both);
    }
    assert_eq!(fired(&watch), [(BacklogAtRisk, Severity::Page)]);
}

#[test]
fn a_stall_goes_on_paging_when_its_sla_is_lost() {
    let mut watch = MonitorRun::new(within("1m"));
    for second in (0..=600).step_by(5) {
        if second == 60 {
            watch.policies.fallback = Policy::default();
        }
        watch.observe(&sample(second, (0, 100 + second), 0, Some(0)));
    }
    assert!(matches!(watch.pages()[..], [(..60, AlertState::Firing)]), "{:?}", watch.pages());
}

#[test]
fn an_early_warning_does_not_recover_by_losing_its_sla() {
    let mut watch = MonitorRun::new(within("10m"));
    for second in (0..=25).step_by(2).chain((26..=300).step_by(2)) {
        if second == 26 {
            assert_eq!(fired(&watch), [(BacklogAtRisk, Severity::Page)]);
            watch.policies.fallback = Policy::default();
        }
        watch.observe(&sample(second, (second, 100_000), 0, Some(0)));
    }
    assert!(matches!(watch.pages()[..], [(_, AlertState::Firing)]), "{:?}", watch.pages());
}

#[test]
fn a_consumer_without_membership_that_works_off_its_page_has_not_skipped() {
    let mut watch = MonitorRun::new(within("1m"));
    for second in (0..=120).step_by(5) {
        let mut one = sample(second, (if second < 100 { 4 } else { 10 }, 10), 0, None);
        (one.never_joined, one.topics[0].partitions[0].commit_has_epoch) = (true, true);
        watch.observe(&one);
    }
    assert_eq!(fired(&watch), [(BacklogAtRisk, Severity::Page)]);
    assert!(matches!(watch.pages()[..], [_, (_, AlertState::Resolved(Resolution::Recovered))]), "{:?}", watch.pages());
}

#[test]
fn a_commit_that_loses_its_leader_epoch_between_two_samples_is_a_reset_of_a_group_without_members() {
    use kvouch_core::lag::{LoggedCommit, Reset};
    let made = Reset::Made { from: Some(Offset::new(100)), to: Offset::new(5100) };
    for (epochs, expected) in [([true, false, true], made), ([true; 3], Reset::Unknown), ([false; 3], Reset::Unknown)] {
        let (mut watch, mut later) = (MonitorRun::new(within("1h")), sample(30, (5110, 5110), 30, None));
        watch.observe(&sample(0, (100, 100), 0, None));
        let commit = |_: &str, _| Some(Offset::new(5110));
        let mut search = watch.monitor.reset_search((&later.group_id, at(30)), 0, [].iter(), commit).unwrap();
        for (offset, has_epoch) in [100, 5100, 5110].into_iter().zip(epochs) {
            search.commit(
                &later.topics[0].topic,
                0,
                LoggedCommit { offset: Some(Offset::new(offset)), at: None, has_epoch },
            );
        }
        search.attach(&mut later);
        assert_eq!(later.topics[0].partitions[0].reset, expected, "{epochs:?}");
    }
}

#[test]
fn records_that_expire_on_a_partition_without_a_commit_page_although_the_consumer_is_back_at_once() {
    let uncommitted = |second, end, member| {
        let mut one = sample(second, (0, end), 30, member);
        one.topics[0].partitions[0].commit = kvouch_core::lag::Commit::Never;
        one
    };
    let mut watch = MonitorRun::new(within("1h"));
    for (second, end, member) in [(0, 0, Some(0)), (30, 200, None), (60, 200, None)] {
        watch.observe(&uncommitted(second, end, member));
    }
    let mut back = sample(90, (202, 202), 0, Some(1));
    back.topics[0].partitions[0].log_start = Some(Offset::new(200));
    assert_eq!(watch.observe(&back).verdict, Verdict::Violation);
    assert_eq!(fired(&watch), [(AlertKind::OffsetsExpired, Severity::Page)]);
}

#[test]
fn a_stuck_partition_is_not_ok_while_its_member_keeps_up_on_another() {
    let mut watch = MonitorRun::new(Policy { stall_after: Some(Duration::from_secs(900)), ..within("1h") });
    let verdicts = Vec::from_iter((0..=200).step_by(10).map(|second: u64| {
        let mut both = sample(second, (second.min(60), second), second.min(60), Some(0));
        both.topics[0].partitions.push(PartitionSample { owner: owner(0), ..partition(1, second, second) });
        watch.observe(&both).verdict
    }));
    assert_eq!([verdicts[6], verdicts[20]], [Verdict::Ok, Verdict::Unknown]);
}

#[test]
fn a_partition_that_sticks_with_four_minutes_left_pages_before_the_deadline() {
    let mut watch = MonitorRun::new(within("1h"));
    (3360..3600).step_by(15).for_each(|second| drop(watch.observe(&sample(second, (0, 20), 0, Some(0)))));
    assert!(matches!(watch.pages()[..], [(3480..3540, AlertState::Firing)]), "{:?}", watch.pages());
}

#[test]
fn a_seek_by_a_member_whose_pace_has_been_seen_once_is_unverified() {
    // Two records a second, of which the first 200 are overdue. The member seeks to the end, or past the overdue ones.
    for (to, why) in [(900, "to the end"), (200, "past the overdue records")] {
        let mut watch = MonitorRun::new(within("1h"));
        for step in 0..12 {
            let committed = if step < 3 { step * 30 } else { (to + (step - 3) * 30).min(900) };
            let written = if committed < 200 { 0 } else { 7200 };
            watch.observe(&sample(7200 + step * 15, (committed, 900), written, Some(0)));
        }
        let states: Vec<AlertState> = watch.pages().into_iter().map(|(_, state)| state).collect();
        assert_eq!(states, [AlertState::Firing, AlertState::Resolved(Resolution::Unverified)], "{why}");
    }
}

#[test]
fn an_overdue_partition_that_a_consumer_without_membership_leaves_out_gets_a_ticket() {
    let mut watch = MonitorRun::new(within("1h"));
    for second in (7200..7800).step_by(15) {
        let mut both = sample(second, (second, second), second, None);
        let left_out = sample(second, (0, 50), 0, None).topics[0].partitions[0].clone();
        both.topics[0].partitions.push(PartitionSample { partition: 1, commit: Commit::Never, ..left_out });
        watch.observe(&GroupSample { never_joined: true, ..both });
    }
    assert_eq!(fired(&watch), [(NeverCommitted, Severity::Ticket)]);
}

#[test]
fn a_backlog_that_will_outgrow_retention_bytes_pages_before_the_first_deletion() {
    // The log keeps 3,000 to 4,000 records of 1,000 bytes, and 2,000 wait.
    for (arriving, done, expected) in [(10, 2, Verdict::AtRisk), (10, 50, Verdict::Ok), (0, 2, Verdict::Ok)] {
        let mut watch = MonitorRun::new(within("1h"));
        let mut times = RecordTimes::default();
        times.note_size(LogSize { bytes: 2_000_000, offsets: 2000 });
        times.note_read(Offset::ZERO..Offset::new(2000));
        let size_limit = Some(SizeLimit { retention_bytes: 3_000_000, segment_bytes: 1_000_000 });
        let verdicts = (0..=30).step_by(5).map(|second| {
            let mut one = sample(second, (done * second, 2000 + arriving * second), 0, Some(0));
            one.topics[0].retention = Some(Retention { by_size: true, size_limit, ..Retention::default() });
            one.topics[0].partitions[0].times = Some(times.clone().into());
            watch.observe(&one).verdict
        });
        assert_eq!(verdicts.collect::<Vec<_>>().pop(), Some(expected), "{arriving} in, {done} out");
        assert_eq!(watch.pages().len(), usize::from(expected == Verdict::AtRisk));
    }
}

#[test]
fn a_deadline_field_that_no_record_has_had_does_not_fall_back_to_a_pass() {
    let field = Some("header:due_at".parse().unwrap());
    let mut watch = MonitorRun::new(Policy { deadline_field: field, ..within("1h") });
    let mut look = |second: u64, last: Due| {
        let mut deadlines = RecordDeadlines::starting_at(Offset::ZERO);
        (0..999).for_each(|offset| deadlines.push(Offset::new(offset), Due::Absent(Some(at(3600))), 10_000));
        deadlines.push(Offset::new(999), last, 10_000);
        let mut one = sample(second, (second * 5, 1000), 0, Some(0));
        one.topics[0].partitions[0].deadlines = Some(deadlines.into());
        watch.observe(&one).verdict
    };
    assert_eq!([0, 15, 30, 45].map(|second| look(second, Due::Absent(Some(at(3600))))), [Verdict::Unknown; 4]);
    assert_eq!(look(60, Due::Own(at(3600))), Verdict::Ok);
    assert_eq!(fired(&watch), [(AlertKind::DeadlineUnreadable, Severity::Ticket)]);
}

#[test]
fn a_page_for_records_whose_transaction_aborts_has_not_recovered() {
    let mut watch = MonitorRun::new(within("1h"));
    for second in (7200..7500).step_by(15) {
        let mut one = sample(second, (0, 20), 0, Some(0));
        match (&mut one.topics[0].partitions[0], second < 7400) {
            (open, true) => open.last_stable = Some(Offset::ZERO),
            (aborted, false) => aborted.head = Head::Nothing,
        }
        watch.observe(&one);
    }
    let states: Vec<AlertState> = watch.pages().into_iter().map(|(_, state)| state).collect();
    assert_eq!(states, [AlertState::Firing, AlertState::Resolved(Resolution::Vanished)]);
}

#[test]
fn overdue_records_that_are_deleted_before_a_first_commit_leave_no_pass() {
    let mut watch = MonitorRun::new(within("1h"));
    let mut look = |second, log_start| {
        let mut one = sample(second, (log_start, 50), 0, Some(0));
        let partition = &mut one.topics[0].partitions[0];
        (partition.commit, partition.log_start) = (Commit::Never, Some(Offset::new(log_start)));
        watch.observe(&one).verdict
    };
    assert_eq!([look(7200, 0), look(7215, 50), look(7230, 50)], [Verdict::Unknown; 3]);
    assert_eq!(fired(&watch), [(AlertKind::OffsetsExpired, Severity::Ticket)]);
}

#[test]
fn a_consumer_that_keeps_seeking_back_is_not_ok_although_it_gets_a_little_further_each_time() {
    let mut watch = MonitorRun::new(within("1h"));
    let verdicts: Vec<Verdict> = (0..20)
        .map(|second| watch.observe(&sample(second, (second % 4 * 10 + second / 4, 600), 0, Some(0))).verdict)
        .collect();
    assert_eq!(verdicts[8..], [Verdict::Unknown; 12]);
}

#[test]
fn a_partition_that_its_member_passes_over_for_younger_records_is_not_ok() {
    let mut watch = MonitorRun::new(within("1h"));
    let verdicts = (200..230).step_by(5).map(|second| {
        let mut both = sample(second, (second * 5, second * 5 + 250), second - 44, Some(0));
        let stuck = sample(second, (1, 50), 0, Some(0)).topics[0].partitions[0].clone();
        both.topics[0].partitions.push(PartitionSample { partition: 1, ..stuck });
        watch.observe(&both).verdict
    });
    assert_eq!(Vec::from_iter(verdicts), [Verdict::Unknown; 6]);
}

#[test]
fn a_partition_that_waits_for_its_turn_is_not_ok_until_it_has_been_seen_to_move() {
    let mut watch = MonitorRun::new(within("1h"));
    let verdicts = (200..230).step_by(5).map(|second| {
        let mut both = sample(second, (second * 50, 20_000), 0, Some(0));
        let waiting =
            sample(second, (if second < 220 { 1 } else { 9 }, 50), 100, Some(0)).topics[0].partitions[0].clone();
        both.topics[0].partitions.push(PartitionSample { partition: 1, ..waiting });
        watch.observe(&both).verdict
    });
    assert_eq!(Vec::from_iter(verdicts), [[Verdict::Unknown; 4].as_slice(), &[Verdict::Ok; 2]].concat());
}

#[test]
fn a_group_that_has_kept_up_and_then_hangs_is_not_ok_for_long() {
    let mut watch = MonitorRun::new(within("1h"));
    let mut verdict = |second: u64, committed: u64| {
        watch.observe(&sample(second, (committed * 5, second * 5), committed, Some(0))).verdict
    };
    (100..110).for_each(|second| assert_eq!(verdict(second, second), Verdict::Ok));
    assert_eq!([110, 115, 122].map(|second| verdict(second, 109)), [Verdict::Ok, Verdict::Ok, Verdict::Unknown]);
}
