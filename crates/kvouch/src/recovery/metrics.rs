//! The series about recovery runs. No label names a run or a key.

use std::sync::Arc;

use kvouch_core::recovery::{self, Outcome, Watched, gauges};
use kvouch_engine::Clock;
use kvouch_engine::jobs::RecoveryReport;
use tokio::sync::mpsc;

use crate::metrics::text::{Labels, Text, count, flag};

pub fn write(text: &mut Text, fresh: Option<&RecoveryReport>) {
    text.family("kvouch_recoveries_up", "Whether the runs and the topics of decisions were just read.");
    text.line(&Labels::default(), flag(fresh.is_some_and(|snapshot| snapshot.problem.is_none())));
    write_runs(text, fresh.map_or(&[], |snapshot| &snapshot.runs));
}

fn write_runs(text: &mut Text, runs: &[Arc<Watched>]) {
    let labels = |recovery::Labels { cluster, topic, event_type, run_type }| {
        Labels::of(&[("cluster", &cluster), ("topic", &topic), ("event_type", &event_type), ("run_type", &run_type)])
    };
    let all = gauges(runs.iter().map(|run| &**run), Clock::default().now());
    let all: Vec<_> = all.into_iter().map(|(of, gauges)| (labels(of), gauges)).collect();
    let counters = [
        ("kafka_recovery_records_decision_total", "Distinct decisions about records of a cohort.", false),
        ("kafka_recovery_records_terminal_total", "Records, each under its first terminal outcome.", true),
    ];
    for (name, help, is_terminal) in counters {
        text.family(name, help);
        for (labels, gauges) in &all {
            let counts = if is_terminal { &gauges.terminal } else { &gauges.decisions };
            for outcome in Outcome::ALL.into_iter().filter(|one| !is_terminal || *one != Outcome::FailedRetryable) {
                let number = counts.get(&outcome).copied().unwrap_or(0);
                text.line(&labels.and(&[("outcome", outcome.name())]), count(Some(number)));
            }
        }
    }
    text.each("kafka_recovery_records_unaccounted", "Records of open runs without a terminal outcome.", &all, |one| {
        count(Some(one.unaccounted))
    });
    text.each(
        "kafka_recovery_deadline_reached",
        "Whether a run is past its deadline with records of its own unaccounted for.",
        &all,
        |one| flag(one.deadline_reached),
    );
    text.each("kafka_recovery_run_active", "Whether an active run has records unaccounted for.", &all, |one| {
        flag(one.is_active)
    });
    text.each(
        "kafka_recovery_last_progress_timestamp_seconds",
        "The last progress of the active run that has stood still longest.",
        &all,
        |one| one.last_progress.map(|at| at.millis() as f64 / 1000.0),
    );
    text.family("kafka_recovery_reconciliation_mismatches", "Mismatches of a check that has failed, in open runs.");
    for (labels, gauges) in &all {
        gauges
            .mismatches
            .iter()
            .for_each(|(check, number)| text.line(&labels.and(&[("check", check)]), count(Some(*number))));
    }
}

/// Only the series about one run, as one text.
pub async fn of_run(run: Arc<Watched>) -> String {
    let ((sender, mut chunks), mut bytes) = (mpsc::channel(1), Vec::new());
    tokio::task::spawn_blocking(move || {
        let mut text = Text::new(sender);
        write_runs(&mut text, &[run]);
        text.flush();
    });
    while let Some(chunk) = chunks.recv().await {
        bytes.extend(chunk);
    }
    String::from_utf8_lossy(&bytes).into()
}
