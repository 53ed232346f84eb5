//! When a run pages, and what the gauges say where runs share their labels.

use kvouch_core::Timestamp;
use kvouch_core::recovery::{Contract, DryRun, Frozen, Outcome, Run, RunAlerts, State, Watched, gauges};

use super::accounts::account;

fn at(minute: i64) -> Timestamp {
    Timestamp::from_millis(minute * 60_000)
}

/// A run of six records from minute 0, with one decision at each of these minutes.
pub fn watched(deadline: i64, decided: &[i64], is_stopped: bool) -> Watched {
    let decisions: Vec<_> =
        (0..).zip(decided).map(|(offset, minute)| (offset, at(*minute).millis(), Outcome::Applied)).collect();
    let (tally, event_types, unreadable, warnings, [run_id, cluster, topic]) = Default::default();
    let scan = DryRun {
        run_id,
        cluster,
        topic,
        topic_id: None,
        planned_at: at(0),
        deadline: at(deadline),
        expected: 6,
        tally,
        event_types,
        unreadable,
        retention: None,
        warnings,
    };
    let mut contract = Contract { id: "repair".into(), ..Contract::default() };
    contract.source.topic = "orders".into();
    let run = Run { is_stopped, frozen: Some(Frozen::new(scan)), ..Run::new(contract, "main".into()) };
    let account = account(&decisions, 0);
    let status = run.status(&account, None, at(0), true);
    Watched {
        status,
        progress: account.progress,
        active_since: at(0),
        mismatches: Default::default(),
        problem: None,
        unjudged: None,
        halted: None,
    }
}

fn proven(mut run: Watched) -> Watched {
    run.status.state = State::Proven;
    run
}

#[test]
fn work_that_merely_remains_raises_nothing() {
    let timeline: [(i64, &[i64], bool, &str, &str); 9] = [
        (29, &[], false, "", "no progress yet, but not for long"),
        (50, &[25], false, "", "progress"),
        (56, &[25], false, "recovery_stalled firing", "half an hour without"),
        (60, &[25, 59], false, "recovery_stalled resolved", "it goes on"),
        (99, &[25, 59], true, "", "nobody expects progress of a stopped run"),
        (114, &[25, 59], true, "", "14 minutes past the deadline"),
        (116, &[25, 59], true, "recovery_overdue firing", "stopping does not lift the deadline"),
        (120, &[25, 59, 119, 119, 119], false, "", "one record is left"),
        (125, &[25, 59, 119, 119, 119, 124], false, "", "none is, but the run is not proven"),
    ];
    let mut alerts = RunAlerts::default();
    for (minute, decided, is_stopped, expected, why) in timeline {
        let run = watched(100, decided, is_stopped);
        let changes = [0.0, 15.0].into_iter().flat_map(|later| alerts.observe(&[(&run, None)], at(minute).plus(later)));
        assert_eq!(
            changes.map(|alert| format!("{} {}", alert.kind.name(), alert.state.name())).collect::<String>(),
            expected,
            "{why}"
        );
    }
    let run = proven(watched(100, &[124; 6], false));
    let changes = [0.0, 15.0].into_iter().flat_map(|later| alerts.observe(&[(&run, None)], at(130).plus(later)));
    assert_eq!(changes.map(|alert| alert.state.name()).collect::<String>(), "resolved");
}

#[test]
fn one_runs_deadline_or_progress_is_not_held_against_anothers_records() {
    let (done, busy, stuck) = (watched(10, &[1; 6], false), watched(500, &[99], false), watched(500, &[5], false));
    let shared = |runs: &[&Watched]| gauges(runs.iter().copied(), at(100)).into_values().next().unwrap();
    let calm = shared(&[&done, &busy]);
    assert_eq!((calm.unaccounted, calm.deadline_reached, calm.last_progress), (5, false, Some(at(99))));
    assert_eq!(shared(&[&busy, &stuck, &done]).last_progress, Some(at(5)));
    assert!(shared(&[&busy, &watched(10, &[], false)]).deadline_reached && !shared(&[&done]).is_active);
}

#[test]
fn an_unknown_run_keeps_its_own_alert_open_and_no_other() {
    let named = |id: &str, decided: &[i64]| {
        let mut run = watched(10, decided, true);
        run.status.run_id = id.into();
        run
    };
    let (late, done, unknown) =
        (|id| named(id, &[]), |id| proven(named(id, &[1; 6])), |id: &str| Watched::unknown(id.into(), at(0)));
    let timeline = [
        ([late("a"), done("ab")], "firing", "a is overdue"),
        ([unknown("a"), late("ab")], "", "ab is overdue too"),
        ([unknown("a"), done("ab")], "", "nobody knows whether a is put right"),
        ([done("a"), unknown("ab")], "resolved", "the alert is not about the unknown run"),
        ([unknown("a"), done("ab")], "", "missing evidence fires nothing"),
        ([late("a"), done("ab")], "firing", "a is overdue again"),
        ([late("a"), late("ab")], "resolvedfiring", "a further run is news"),
        ([late("a"), done("ab")], "", "one run fewer is not"),
    ];
    let mut alerts = RunAlerts::default();
    for (minute, (runs, expected, why)) in (100..).zip(timeline) {
        let runs = runs.each_ref().map(|run| (run, None));
        let changes = [0.0, 15.0].into_iter().flat_map(|later| alerts.observe(&runs, at(minute).plus(later)));
        assert_eq!(changes.map(|alert| alert.state.name()).collect::<String>(), expected, "{why}");
    }
}

#[test]
fn a_run_pages_if_the_server_cannot_judge_it_or_its_replay_has_stopped_itself() {
    let blind = || Watched { unjudged: Some("no check".into()), ..watched(500, &[21; 6], false) };
    let halted = Watched { halted: Some("a mismatch".into()), ..watched(500, &[40], true) };
    let timeline = [
        (24, blind(), "", "somebody may be about to ask for a verdict"),
        (27, watched(500, &[21; 6], false), "", "a server that can judge does so by itself"),
        (28, blind(), "recovery_mismatch firing", "nobody has looked at the state"),
        (30, proven(blind()), "recovery_mismatch resolved", "a command with the check has proven it"),
        (40, halted, "recovery_mismatch firing", "a guard has seen the fault"),
    ];
    let mut alerts = RunAlerts::default();
    for (minute, run, expected, why) in timeline {
        let changes = [0.0, 15.0].into_iter().flat_map(|later| alerts.observe(&[(&run, None)], at(minute).plus(later)));
        let said: String = changes.map(|alert| format!("{} {}", alert.kind.name(), alert.state.name())).collect();
        assert_eq!(said, expected, "{why}");
    }
}
