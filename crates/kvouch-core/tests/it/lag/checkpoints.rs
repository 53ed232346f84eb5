//! A monitor that is stopped, and restored from its checkpoints.

use kvouch_core::checkpoint::VERSION;
use kvouch_core::lag::{GroupSample, Head, Monitor, PartitionSample, Presence};

use super::simulation::{MonitorRun, SimulatedGroup, at, group, partition, within};

fn eventful() -> SimulatedGroup {
    let capacity = Box::new(|now, _| [100, 0, 0, 5, 5, 5, 300, 100][now as usize / 600]);
    SimulatedGroup { seconds: 4800, capacity, ..SimulatedGroup::default() }
}

#[test]
fn restarting_before_every_sample_changes_nothing() {
    let (run, mut restarted) = (eventful().run(), MonitorRun::new(within("1h")));
    for sample in &run.samples {
        let before = std::mem::take(&mut restarted.monitor);
        before
            .checkpoint_keys()
            .for_each(|key| restarted.monitor.restore(&key, &before.checkpoint(&key).unwrap()).unwrap());
        restarted.observe(sample);
    }
    assert_eq!(restarted.pages().len(), 2);
    assert_eq!(restarted.alerts, run.watch(within("1h")).alerts);
}

#[test]
fn history_from_a_clock_that_was_ahead_neither_hides_a_group_nor_holds_back_its_page() {
    let (run, mut watch) = (eventful().run(), MonitorRun::new(within("1h")));
    let ahead = GroupSample { at: at(86_400), ..run.samples[0].clone() };
    watch.observe(&ahead);
    for sample in &run.samples {
        assert_eq!(watch.findings(sample).reports.len(), 1, "at {}", sample.at);
    }
    assert_eq!(watch.pages().len(), 2);
    assert_eq!(watch.pages(), run.watch(within("1h")).pages());
}

/// If this fails after a change to a history type, users' checkpoints would too: raise `VERSION`, and migrate them.
#[test]
fn a_stored_checkpoint_still_opens() {
    let (run, path) = (eventful().run(), format!("{}/tests/stored/group-v{VERSION}.bin", env!("CARGO_MANIFEST_DIR")));
    let (before, after) = run.samples.split_at(100);
    let mut watch = MonitorRun::new(within("1h"));
    if std::env::var_os("KVOUCH_UPDATE_DOCS").is_some() && !std::fs::exists(&path).unwrap() {
        before.iter().for_each(|sample| drop(watch.observe(sample)));
        std::fs::write(&path, watch.monitor.checkpoint("group:billing").unwrap()).unwrap();
    }
    let stored = std::fs::read(&path).unwrap();
    (watch.monitor, watch.alerts) = (Monitor::default(), Vec::new());
    watch.monitor.restore("group:billing", &stored).unwrap();
    assert!(watch.monitor.checkpoint("group:billing").unwrap().starts_with(&stored), "fields are only appended");
    let report = watch.observe(&after[0]);
    assert_eq!((report.at_risk, report.alerts[0].state.name(), watch.alerts.len()), (Some(true), "firing", 0));
}

#[test]
fn groups_that_come_and_go_leave_nothing_behind() {
    let (mut watch, mut remembered) = (MonitorRun::new(within("1d")), Vec::new());
    for minute in 0..360 {
        // Each minute one group appears with a backlog, and is deleted the minute after.
        let known: Vec<_> = watch.monitor.groups().cloned().collect();
        for id in known {
            watch.findings(&GroupSample::without_topics(at(minute * 60), id, Presence::Absent));
        }
        let head = Head::Record { offset: None, at: Some(at(0)) };
        let sample = group(minute * 60, vec![PartitionSample { head, ..partition(0, 5, 100) }]);
        watch.findings(&GroupSample { group_id: format!("passing-{minute}").into(), ..sample });
        remembered.push(watch.monitor.groups().count());
    }
    assert!(watch.alerts.len() > 600, "each has fired, and most have lapsed");
    // Those deleted in the last hour, and the one that exists.
    assert!(remembered[60..].iter().all(|groups| *groups == 60 + 1), "{remembered:?}");
}
