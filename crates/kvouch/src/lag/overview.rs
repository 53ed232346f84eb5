//! The overview of groups.

use std::collections::HashMap;

use axum::response::Response;
use kvouch_core::alert::AlertSource;
use kvouch_core::alert::Severity;
use kvouch_core::lag::{TopicReport, Verdict};

use crate::alert::overview::Overview;
use crate::alert::view::subject;
use kvouch_engine::json::LagJson;

pub fn worst_groups(overview: &Overview<'_>) -> Response {
    let all = overview.sweeps.iter().flat_map(|sweep| {
        sweep.snapshot.lag.iter().map(move |report| (sweep, report, sweep.fresh(report.verdict, Verdict::Unknown)))
    });
    let verdicts: HashMap<_, _> = all
        .clone()
        .filter(|(_, _, verdict)| *verdict >= Verdict::Unknown)
        .map(|(sweep, report, verdict)| ((sweep.cluster, Some(&*report.group_id), report.topic.as_deref()), verdict))
        .collect();
    let worst = overview.worst(
        all.map(|(sweep, report, verdict)| (verdict.name(), (sweep, report, verdict))),
        |(_, report, _)| subject(Some(&report.group_id), report.topic.as_deref()),
        |(sweep, report, verdict), (other_sweep, other_report, other_verdict)| {
            let by_verdict = other_verdict.cmp(verdict);
            by_verdict.then_with(|| report.worst_first(other_report)).then(sweep.cluster.cmp(other_sweep.cluster))
        },
    );
    let shown = worst.map(|(sweep, report, _)| (sweep.cluster, sweep.report(*report, TopicReport::gone_stale)));
    let reports = shown.map(|(cluster, report)| LagJson::without_partitions(cluster, report));
    overview.respond(reports, AlertSource::Lag, |cluster, alert| {
        let as_bad = if alert.details.severity == Severity::Page { Verdict::AtRisk } else { Verdict::Unknown };
        verdicts.get(&(cluster, alert.subject.group_id.as_deref(), alert.subject.topic.as_deref())) >= Some(&as_bad)
    })
}
