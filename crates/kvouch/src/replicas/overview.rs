//! The overview of topics whose partitions are not all ok.

use std::cmp::Reverse;
use std::collections::HashMap;

use axum::response::Response;
use kvouch_core::alert::AlertSource;
use kvouch_core::alert::Severity;
use kvouch_core::replicas::{LogReport, Verdict};
use schemars::JsonSchema;
use serde::Serialize;

use super::json::LogJson;
use crate::alert::overview::Overview;
use crate::http::list::Sweep;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TroubledTopic")]
pub struct TopicJson<'a> {
    /// The topic's worst partition.
    worst: LogJson<'a>,
    /// How many of the topic's partitions are not ok.
    partitions: u64,
    /// The offsets that those partitions are known to hide from consumers.
    hidden: u64,
}

struct Topic<'a> {
    sweep: &'a Sweep<'a>,
    worst: &'a LogReport,
    verdict: Verdict,
    partitions: u64,
    hidden: u64,
}

impl Topic<'_> {
    fn urgency(&self) -> impl Ord + '_ {
        (Reverse((self.verdict, self.worst.status)), self.sweep.cluster, &self.worst.topic)
    }
}

pub fn worst_topics(overview: &Overview<'_>) -> Response {
    let mut topics = HashMap::new();
    for sweep in &overview.sweeps {
        for report in &sweep.snapshot.logs {
            let verdict = sweep.fresh(report.verdict, Verdict::Unknown);
            if verdict == Verdict::Ok {
                continue;
            }
            let first = Topic { sweep, worst: report, verdict, partitions: 0, hidden: 0 };
            let topic = topics.entry((sweep.cluster, Some(&*report.topic))).or_insert(first);
            if verdict > topic.verdict {
                (topic.worst, topic.verdict) = (report, verdict);
            }
            // Under a mere warning, the offsets above the watermark are on their way, as they always are under load.
            let unreplicated = report.unreplicated.filter(|_| verdict > Verdict::Warning).unwrap_or(0);
            topic.hidden += sweep.fresh(unreplicated + report.in_open_transactions.unwrap_or(0), 0);
            topic.partitions += 1;
        }
    }
    let worst = overview.worst(
        topics.values().map(|topic| (topic.verdict.name(), topic)),
        |topic| format!("{}/{}", topic.worst.topic, topic.worst.partition),
        |one, other| one.urgency().cmp(&other.urgency()),
    );
    let shown = worst.map(|topic| (topic, topic.sweep.report(topic.worst, LogReport::gone_stale)));
    let reports = shown.map(|(topic, worst)| TopicJson {
        worst: LogJson::new(topic.sweep.cluster, worst),
        partitions: topic.partitions,
        hidden: topic.hidden,
    });
    overview.respond(reports, AlertSource::Replicas, |cluster, alert| {
        let as_bad = if alert.details.severity == Severity::Page { Verdict::Violation } else { Verdict::Warning };
        topics.get(&(cluster, alert.subject.topic.as_deref())).is_some_and(|topic| topic.verdict >= as_bad)
    })
}
