//! What is remembered and reported of a group.

use std::sync::Arc;

use kvouch_core::Offset;
use kvouch_core::lag::Due;
use kvouch_core::lag::{PartitionSample, Policy, RecordDeadlines, TopicReport};
use kvouch_testbed::capped;

use crate::lag::simulation::{MonitorRun, at, group, partition, within};

/// The report on a backlog of 1,000 records that is consumed at one a second.
fn judged(deadlines: RecordDeadlines) -> TopicReport {
    let mut watch = MonitorRun::new(Policy { deadline_field: Some("key".parse().unwrap()), ..within("1d") });
    let sample =
        |second| PartitionSample { deadlines: Some(Arc::new(deadlines.clone())), ..partition(0, second, 1000) };
    let [.., report] = [0, 30, 60, 90].map(|second| watch.observe(&group(second, vec![sample(second)])));
    report
}

#[test]
fn the_history_of_a_group_does_not_grow() {
    capped(32, || {
        let (mut watch, mut sizes) = (MonitorRun::new(within("30d")), Vec::new());
        for sample in 0..5000 {
            // The group works in bursts with pauses, since those are what fills its history.
            let committed = 1_000_000 + sample / 100 * 400 + (sample % 100).min(40) * 10;
            watch.observe(&group(sample * 600, vec![partition(0, committed, 1_100_000 + sample * 4)]));
            sizes.push(watch.monitor.checkpoint("group:billing").unwrap().len());
        }
        let [early, late] = [&sizes[..1000], &sizes[1000..]].map(|sizes| *sizes.iter().max().unwrap());
        assert!(late <= early + 16, "from {early} to {late} bytes, which is more than larger numbers take");
    });
}

#[test]
fn a_backlog_is_never_in_time_before_all_its_deadlines_are_read() {
    capped(32, || {
        for (read, at_risk) in [(999, None), (1000, Some(false))] {
            let mut deadlines = RecordDeadlines::starting_at(Offset::ZERO);
            (0..read).for_each(|offset| deadlines.push(Offset::new(offset), Due::Own(at(86_400)), 10_000));
            assert_eq!(judged(deadlines).at_risk, at_risk);
        }
    });
}

#[test]
fn misses_beyond_100_are_left_out_but_counted() {
    capped(32, || {
        let mut deadlines = RecordDeadlines::starting_at(Offset::ZERO);
        for offset in 0..1000 {
            let due = if offset > 796 && offset % 2 == 0 { 600 } else { 86_400 };
            deadlines.push(Offset::new(offset), Due::Own(at(due)), 10_000);
        }
        let report = judged(deadlines);
        assert_eq!((report.misses.len(), report.records_missing_deadline), (100, Some(101)));
    });
}
