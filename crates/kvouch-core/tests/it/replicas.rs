//! Timelines of one partition with three replicas.

use kvouch_core::Offset;
use kvouch_core::alert::{AlertKind, AlertState};
use kvouch_core::lag::{self, Cause, Hidden, PartitionSample};
use kvouch_core::replicas::Status::*;
use kvouch_core::replicas::{
    Findings, LogReport, LogSample, Monitor, ReplicaSample, TopicSample, Transaction, TransactionState, Verdict,
};

use crate::lag::simulation::{MonitorRun, at, group, partition, second_of, within};

/// Broker 1 leads. `ends` are the brokers' log ends, and the first `in_sync` of them are in sync.
fn log(watermark: u64, ends: [u64; 3], in_sync: usize) -> LogSample {
    let replica = |(index, end)| ReplicaSample {
        broker: index as i32 + 1,
        in_sync: index < in_sync,
        log_end: Some(Offset::new(end)),
        silent: false,
    };
    LogSample {
        leader: Some(1),
        log_start: Some(Offset::ZERO),
        last_stable: Some(Offset::new(watermark)),
        high_watermark: Some(Offset::new(watermark)),
        replicas: ends.into_iter().enumerate().map(replica).collect(),
        max_follower_lag_seconds: Some(30.0),
        ..LogSample::default()
    }
}

#[derive(Default)]
struct Replicas(Monitor, Findings);

impl Replicas {
    fn observe(&mut self, second: u64, log: LogSample) -> LogReport {
        let topic = TopicSample {
            at: at(second),
            topic: "orders".into(),
            topic_id: None,
            min_isr: Some(2),
            partitions: vec![log],
        };
        self.0.observe(&topic, &mut self.1);
        self.1.reports.remove(0)
    }

    fn alerts(&self) -> Vec<(u64, AlertKind, bool)> {
        self.1.alerts.iter().map(|alert| (second_of(alert.at), alert.kind, alert.state == AlertState::Firing)).collect()
    }
}

#[test]
fn statuses_and_alerts_follow_a_shrinking_isr_through_a_failover() {
    let timeline = [
        (0, log(100, [104, 102, 100], 3), Healthy, "offsets read at different moments differ under load"),
        (10, log(200, [205, 203, 200], 3), Healthy, "the watermark moves"),
        (20, log(200, [300, 300, 200], 3), FrozenWatermark, "broker 3 has stopped"),
        (60, log(700, [700, 700, 200], 2), AtMinIsr, "it is dropped, and the watermark moves on"),
        (100, log(700, [900, 700, 200], 1), UnderMinIsr, "broker 2 is dropped too"),
        (110, log(700, [950, 700, 200], 1), UnderMinIsr, "confirmed"),
        (
            120,
            LogSample { leader: None, high_watermark: None, ..log(0, [0, 700, 200], 1) },
            Offline,
            "the leader fails",
        ),
        (
            130,
            LogSample { leader: Some(2), ..log(700, [700, 700, 700], 3) },
            TailTruncated,
            "broker 2 takes over without the tail",
        ),
        (
            140,
            LogSample { leader: Some(2), ..log(700, [700, 700, 700], 3) },
            TailTruncated,
            "that is not forgotten at once",
        ),
        (4000, LogSample { leader: Some(2), ..log(700, [700, 700, 700], 3) }, Healthy, "but after an hour"),
    ];
    let mut replicas = Replicas::default();
    for (second, log, expected, why) in timeline {
        assert_eq!(replicas.observe(second, log).status, expected, "{why}");
    }
    let (under, cut) = (AlertKind::UnderMinIsr, AlertKind::LogTruncated);
    assert_eq!(replicas.alerts(), [(110, under, true), (130, cut, true), (140, under, false), (4000, cut, false)]);
    assert_eq!(replicas.1.losses[0].range.to_string(), "offsets 700-949 of partition 0");
}

#[test]
fn the_follower_that_holds_the_watermark_is_named_with_its_delay() {
    let mut replicas = Replicas::default();
    replicas.observe(0, log(200, [200, 200, 200], 3));
    replicas.observe(2, log(200, [201, 201, 200], 3));
    let report = replicas.observe(12, log(200, [300, 300, 200], 3));

    let reason = report.reason.unwrap();
    assert!(
        reason.contains("held by broker 3")
            && reason.contains("within about 35 s")
            && reason.contains("lose up to 100 records"),
        "{reason}"
    );
    // Offset 200 was written between seconds 0 and 2.
    let delay = report.visibility_delay.unwrap();
    assert_eq!((delay.seconds, delay.resolution_seconds), (11.0, Some(2.0)));
    assert_eq!(
        report.replicas.iter().map(|replica| replica.behind_for.unwrap().seconds).collect::<Vec<_>>(),
        [0.0, 0.0, 11.0]
    );
}

#[test]
fn the_delay_of_records_hidden_before_the_first_sample_is_a_lower_bound() {
    let mut replicas = Replicas::default();
    assert!(replicas.observe(0, log(200, [300, 300, 200], 3)).undecided);
    let delay = replicas.observe(70, log(200, [300, 300, 200], 3)).visibility_delay.unwrap();
    assert_eq!((delay.seconds, delay.resolution_seconds), (70.0, None));
    replicas.observe(80, log(200, [300, 300, 200], 3));
    assert_eq!(replicas.alerts(), [(80, AlertKind::WatermarkFrozen, true)]);
}

#[test]
fn one_restart_is_not_flapping_and_two_are() {
    let mut replicas = Replicas::default();
    let statuses = [(0, 3), (60, 2), (120, 3), (180, 2), (240, 3), (1000, 3)]
        .map(|(second, in_sync)| replicas.observe(second, log(5, [5; 3], in_sync)).status);
    assert_eq!(statuses, [Healthy, AtMinIsr, Healthy, IsrFlapping, IsrFlapping, Healthy]);
}

#[test]
fn refused_log_ends_make_the_verdict_unknown_but_leave_the_other_checks() {
    let refused = |in_sync| {
        let mut log = log(200, [0; 3], in_sync);
        log.replicas.iter_mut().for_each(|replica| replica.log_end = None);
        log
    };
    let report = Replicas::default().observe(0, refused(3));
    assert_eq!((report.high_watermark, report.in_open_transactions), (Some(Offset::new(200)), Some(0)));
    assert_eq!((report.unreplicated, report.visibility_delay, report.verdict), (None, None, Verdict::Unknown));
    assert_eq!(Replicas::default().observe(0, refused(1)).status, UnderMinIsr);
}

#[test]
fn hidden_records_count_against_the_deadline_of_a_group_that_has_caught_up() {
    let hidden = || Some(Box::new(Hidden { offsets: 7, why: "broker 3 is out of sync".into() }));
    let mut watch = MonitorRun::new(within("2m"));
    let mut look =
        |second, hidden| watch.observe(&group(second, vec![PartitionSample { hidden, ..partition(0, 10, 10) }]));
    assert_eq!(look(0, None).at_risk, Some(false));
    let report = look(30, hidden());
    assert_eq!((report.status, report.total_lag, report.at_risk), (lag::Status::Hidden, Some(0), None));
    assert_eq!(look(60, hidden()).remaining_budget_seconds, Some(90.0));
    assert_eq!(look(150, hidden()).cause, Some(Cause::Hidden));
    assert_eq!(look(180, None).at_risk, Some(false));
}

#[test]
fn a_silent_follower_an_open_transaction_and_a_truncation_are_not_healthy() {
    let mut silent = log(5, [5; 3], 3);
    (silent.replicas[2].log_end, silent.replicas[2].silent) = (None, true);
    assert_eq!(Replicas::default().observe(0, silent).status, FollowerSilent);

    let open = |timeout_seconds| LogSample {
        last_stable: Some(Offset::new(2)),
        transaction: Some(Box::new(Transaction {
            producer_id: 1,
            start_offset: Offset::new(2),
            transactional_id: None,
            started_at: Some(at(0)),
            last_write_at: None,
            state: TransactionState::Open { timeout_seconds },
        })),
        ..log(5, [5; 3], 3)
    };
    assert_eq!(
        [900.0, 6.0].map(|timeout| Replicas::default().observe(60, open(timeout)).status),
        [OpenTransaction, StuckTransaction]
    );

    let mut replicas = Replicas::default();
    replicas.observe(0, log(9, [9; 3], 3));
    assert_eq!(replicas.observe(10, log(5, [5; 3], 3)).status, Truncated, "consumers could see those");
}
