//! Situations whose outcome the simulation knows. Each is played with records read, and with offsets alone.

use kvouch_core::alert::{AlertState, Resolution};
use kvouch_core::lag::Cause;

use super::simulation::{MonitorRun, SimulatedGroup, within};

const HOUR: u64 = 3600;
const ONSET: u64 = 5000;

/// Ten records a second, and `records` more in the minute after the onset.
fn burst(records: u64) -> Box<dyn Fn(u64, usize) -> u64> {
    Box::new(move |now, _| 10 + if (ONSET..ONSET + 60).contains(&now) { records / 60 } else { 0 })
}

fn stays_quiet(mut simulated: SimulatedGroup) {
    for reads_records in [true, false] {
        simulated.reads_records = reads_records;
        let run = simulated.run();
        assert_eq!(run.breach(HOUR * 2 / 3), None, "the situation is meant to be harmless");
        assert_eq!(run.watch(within("1h")).alerts, [], "reading records: {reads_records}");
    }
}

/// One page, after the fault began, with most of the hour still left, and never resolved.
fn pages_in_time(mut simulated: SimulatedGroup, sla: &str) -> MonitorRun {
    let mut watches = [false, true].map(|reads_records| {
        simulated.reads_records = reads_records;
        let mut run = simulated.run();
        let breach = run.breach(HOUR).expect("the situation is meant to miss the deadline");
        run.samples.retain(|sample| sample.at <= super::simulation::at(breach));
        let watch = run.watch(within(sla));
        let [(fired, AlertState::Firing)] = watch.pages()[..] else { panic!("{reads_records}: {:#?}", watch.alerts) };
        assert!(
            fired >= ONSET && breach - fired >= HOUR * 6 / 10,
            "{reads_records}: fired at {fired}, breach at {breach}"
        );
        Some(watch)
    });
    watches[1].take().unwrap()
}

#[test]
fn a_large_burst_that_will_be_done_in_time_is_no_page() {
    stays_quiet(SimulatedGroup { writes: burst(95_000), ..SimulatedGroup::default() });
}

#[test]
fn a_burst_that_will_be_done_in_time_is_no_page_when_commits_are_rare() {
    stays_quiet(SimulatedGroup { writes: burst(90_000), commit_every: 170, ..SimulatedGroup::default() });
}

#[test]
fn a_partition_that_waits_ten_minutes_for_its_turn_is_no_page() {
    stays_quiet(SimulatedGroup { writes: burst(80_000), fetch: 60_000, ..SimulatedGroup::default() });
}

#[test]
fn a_pause_for_a_deploy_during_a_burst_is_no_page() {
    let capacity = Box::new(|now, _| if (ONSET + 300..ONSET + 500).contains(&now) { 0 } else { 100 });
    stays_quiet(SimulatedGroup { writes: burst(90_000), capacity, ..SimulatedGroup::default() });
}

#[test]
fn a_gap_in_our_own_sampling_is_no_page() {
    let monitor_down = Box::new(|now| (ONSET - 500..ONSET + 900).contains(&now));
    stays_quiet(SimulatedGroup { writes: burst(80_000), monitor_down, commit_every: 60, ..SimulatedGroup::default() });
}

#[test]
fn a_move_during_a_gap_in_sampling_is_a_recovery_only_if_the_group_keeps_moving() {
    let pages = |works_until: u64| {
        let capacity = Box::new(move |now, _| if now < 1000 || (2000..works_until).contains(&now) { 100 } else { 0 });
        let monitor_down = Box::new(|now| (1900..2500).contains(&now));
        SimulatedGroup { capacity, monitor_down, ..SimulatedGroup::default() }.run().watch(within("1h")).pages()
    };
    let (stalled_again, kept_moving) = (pages(2300), pages(u64::MAX));
    let states = Vec::from_iter(stalled_again.iter().map(|(_, state)| *state));
    assert_eq!(states, [AlertState::Firing, AlertState::Resolved(Resolution::Vanished), AlertState::Firing]);
    assert!(stalled_again[2].0 < 2850, "{stalled_again:?}");
    assert!(
        matches!(kept_moving[..], [(1300..1350, _), (2500..2600, AlertState::Resolved(Resolution::Recovered))]),
        "{kept_moving:?}"
    );
}

#[test]
fn a_long_transaction_that_ends_is_no_page() {
    stays_quiet(SimulatedGroup {
        in_transaction: Box::new(|now, _| (ONSET..ONSET + 800).contains(&now)),
        ..SimulatedGroup::default()
    });
}

#[test]
fn a_batch_job_pages_for_a_missed_run_but_not_for_its_usual_pauses() {
    let capacity = Box::new(|now, _| if now % 900 < 100 && now < 9000 { 400 } else { 0 });
    let pages = SimulatedGroup { capacity, ..SimulatedGroup::default() }.run().watch(within("1h")).pages();
    let later: Vec<_> = pages.into_iter().filter(|(second, _)| *second > 2700).collect();
    assert!(matches!(later[..], [(9100..9500, AlertState::Firing)]), "the last run ends at 8200: {later:?}");
}

#[test]
fn a_single_outage_does_not_delay_the_page_for_the_next() {
    let capacity = Box::new(|now, _| if (1000..2500).contains(&now) || now >= ONSET { 0 } else { 100 });
    let pages = SimulatedGroup { capacity, ..SimulatedGroup::default() }.run().watch(within("1h")).pages();
    assert!(matches!(pages[..], [(1300..1350, _), (2500..2600, _), (5300..5350, AlertState::Firing)]), "{pages:?}");
}

#[test]
fn a_burst_that_will_be_late_pages_while_the_oldest_record_is_still_young() {
    let watch = pages_in_time(SimulatedGroup { writes: burst(290_000), ..SimulatedGroup::default() }, "1h");
    let reason = &watch.alerts[0].details.reason;
    assert!(reason.starts_with("needs 1 h") && reason.contains("times the rate would make it"), "{reason}");
}

#[test]
fn partitions_that_would_each_be_in_time_miss_when_they_share_a_member() {
    stays_quiet(SimulatedGroup { writes: burst(120_000), members: 4, ..SimulatedGroup::default() });
    pages_in_time(
        SimulatedGroup { writes: burst(120_000), members: 1, fetch: 20_000, ..SimulatedGroup::default() },
        "1h",
    );
}

#[test]
fn a_consumer_that_slows_down_in_the_middle_of_a_backlog_pages() {
    let capacity = Box::new(|now, _| if now < ONSET + 400 { 100 } else { 15 });
    pages_in_time(SimulatedGroup { writes: burst(60_000), capacity, ..SimulatedGroup::default() }, "1h");
}

#[test]
fn a_poison_record_pages_though_its_member_is_busy() {
    let poisoned = Box::new(|now, partition| partition == 2 && now >= ONSET);
    let watch = pages_in_time(SimulatedGroup { writes: burst(90_000), poisoned, ..SimulatedGroup::default() }, "1h");
    assert_eq!(watch.alerts[0].details.partition, Some(2));
}

#[test]
fn a_consumer_that_commits_but_is_far_too_slow_pages() {
    let capacity = Box::new(|now, _| if now < ONSET { 100 } else { u64::from(now % 100 == 0) * 20 });
    pages_in_time(SimulatedGroup { capacity, ..SimulatedGroup::default() }, "1h");
}

#[test]
fn a_hanging_transaction_pages_without_blaming_the_consumer() {
    let watch = pages_in_time(
        SimulatedGroup { in_transaction: Box::new(|now, _| now >= ONSET), ..SimulatedGroup::default() },
        "1h",
    );
    assert!(watch.alerts[0].details.reason.contains("by an open transaction"));
}

#[test]
fn a_backlog_that_retention_will_overtake_pages_despite_a_long_sla() {
    let slow = || SimulatedGroup {
        capacity: Box::new(|now, _| if now < ONSET { 100 } else { 10 }),
        retention: HOUR,
        ..SimulatedGroup::default()
    };
    pages_in_time(slow(), "1 month");

    // By now the records that retention will reach first are waiting, so the forecast can be held against the truth.
    let (run, mut watch) = (slow().run(), MonitorRun::new(within("1 month")));
    let report = run.samples.iter().take(650).map(|sample| watch.observe(sample)).last().unwrap();
    let truth = super::simulation::at(run.breach(HOUR).unwrap()).seconds_since(report.observed_at);
    assert_eq!(report.cause, Some(Cause::Retention));
    assert!(
        (report.retention_eta_seconds.unwrap() / truth - 1.0).abs() < 0.05,
        "{truth}: {:?}",
        report.retention_eta_seconds
    );
}

#[test]
fn a_page_resolves_once_more_capacity_will_make_it() {
    let capacity = Box::new(|now, _| if now < ONSET + 600 { 100 } else { 600 });
    let run = SimulatedGroup { writes: burst(290_000), capacity, ..SimulatedGroup::default() }.run();
    let pages = run.watch(within("1h")).pages();
    assert!(
        matches!(pages[..], [(5000..5200, AlertState::Firing), (5600..6000, AlertState::Resolved(_))]),
        "{pages:?}"
    );
}
