//! `/metrics`, written from the latest snapshots. What is unknown or stale has no series, so it never reads as zero.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use clap::Args;
use kvouch_engine::runtime::Context;
use kvouch_store::Duty;
use tokio::sync::mpsc;

use super::{health, kafka_exporter, kafka_lag_exporter};
use crate::app::config::Config;
use crate::config::get;
use crate::metrics::config::{Compat, Detail};
use crate::metrics::shown::Shown;
use crate::metrics::text::Text;
use crate::{audit, diff, lag, reconcile, recovery, replicas};

#[derive(Debug, Args)]
pub struct MetricsArgs {
    /// Whether /metrics also has a series for each partition [default: topic]
    #[arg(long, env = "KVOUCH_METRICS_DETAIL", value_enum, ignore_case = true, value_name = "LEVEL")]
    metrics_detail: Option<Detail>,
    /// Also serve the series of these exporters, with commas between
    #[arg(long, env = "KVOUCH_COMPAT", value_enum, ignore_case = true, value_delimiter = ',', value_name = "EXPORTER")]
    compat: Vec<Compat>,
}

#[derive(Debug, Clone)]
pub struct MetricsOptions {
    detail: Detail,
    compat: Vec<Compat>,
}

impl MetricsArgs {
    pub fn options(&self, config: &Config) -> MetricsOptions {
        MetricsOptions {
            detail: self.metrics_detail.or(get(&config.metrics.detail)).unwrap_or_default(),
            compat: if self.compat.is_empty() { config.metrics.compat.0.clone() } else { self.compat.clone() },
        }
    }
}

/// The answer is sent as it is written, so a scrape of tens of megabytes holds only a few chunks at a time.
pub fn respond(context: Arc<Context>, options: MetricsOptions) -> Response {
    let (sender, mut chunks) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        // Figures come only from the instance that has their duty, or a sum over instances would count them several times.
        let (cache, status) = (&context.cache, context.status().clone());
        let has = |duty: &Duty| status.duties.contains(duty);
        let clusters = cache.clusters();
        let swept: Vec<_> = clusters.iter().filter(|(name, _)| has(&Duty::Sweep(name.clone()))).collect();
        let fresh = swept
            .iter()
            .filter_map(|(name, snapshot)| Some((name, snapshot.as_deref().filter(|one| !one.is_stale())?)));
        let shown: Vec<Shown<'_>> = fresh.map(|(name, snapshot)| Shown::new(name, snapshot)).collect();
        let mut text = Text::new(sender);
        health::write(&mut text, &clusters, &shown, &status);
        health::write_sharing(&mut text, &status, &context.scan_stats());
        // The others' alerts may have ended since we last heard of them, and their holders tell of those that have not.
        health::write_alerts(&mut text, &cache.alerts(|duty| !status.is_cut_off || has(duty)), &context.outbox.stats());
        diff::metrics::write(&mut text, &cache.all(has), &status.connections);
        audit::metrics::write(&mut text, &cache.all(has));
        reconcile::metrics::write(&mut text, &cache.all(has));
        if !swept.is_empty() {
            recovery::metrics::write(&mut text, cache.recoveries(has).as_ref());
        }
        lag::metrics::write(&mut text, &shown, options.detail);
        replicas::metrics::write(&mut text, &shown, options.detail);
        if options.compat.contains(&Compat::KafkaExporter) {
            kafka_exporter::write(&mut text, &shown, clusters.len() > 1);
        }
        if options.compat.contains(&Compat::KafkaLagExporter) {
            kafka_lag_exporter::write(&mut text, &shown);
        }
        text.flush();
    });
    let body = futures_util::stream::poll_fn(move |context| {
        chunks.poll_recv(context).map(|chunk| chunk.map(Ok::<_, Infallible>))
    });
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], Body::from_stream(body)).into_response()
}

#[cfg(test)]
mod tests {
    use kvouch_core::Timestamp;
    use kvouch_core::lag::{self, GroupSample, PartitionSample, Presence, TopicReport};
    use kvouch_core::replicas::LogSample;
    use kvouch_engine::jobs::ClusterReport;
    use kvouch_engine::jobs::ClusterSnapshot;

    use super::*;

    /// Of two groups on these many partitions, and of so many partitions of topics.
    fn snapshot(groups: [usize; 2], logs: usize) -> ClusterSnapshot {
        let at = Timestamp::EPOCH;
        let mut snapshot = ClusterReport::empty(at);
        for (group, partitions) in ["worse", "better"].into_iter().zip(groups) {
            let topics = vec![lag::TopicSample::new("orders".into(), vec![PartitionSample::unread(0, None)])];
            let sample = GroupSample { topics, ..GroupSample::without_topics(at, group.into(), Presence::Found) };
            let mut findings = lag::Findings::default();
            lag::Monitor::default().observe(&Default::default(), &sample, &mut findings);
            let report = findings.reports.remove(0);
            snapshot.lag.push(TopicReport { partitions: vec![report.partitions[0].clone(); partitions], ..report });
        }
        let partitions = vec![LogSample::default()];
        let topic = kvouch_core::replicas::TopicSample {
            at,
            topic: "orders".into(),
            topic_id: None,
            min_isr: None,
            partitions,
        };
        let mut findings = kvouch_core::replicas::Findings::default();
        kvouch_core::replicas::Monitor::default().observe(&topic, &mut findings);
        snapshot.logs = vec![findings.reports.remove(0); logs];
        ClusterSnapshot::new(snapshot, Default::default(), None)
    }

    #[test]
    fn the_healthiest_beyond_250_000_partitions_are_left_out() {
        kvouch_testbed::capped(256, || {
            let cases = [
                // partitions of groups and of topics, the groups shown, whether the limit is reached
                ([249_999, 1], 250_000, &["worse", "better"][..], 0),
                ([250_000, 1], 1, &["worse"], 1),
                ([1, 1], 250_001, &["worse", "better"], 1),
            ];
            for (groups, logs, named, is_reached) in cases {
                let (snapshot, (sender, mut chunks)) = (snapshot(groups, logs), mpsc::channel(4));
                let (shown, mut text) = (Shown::new("main", &snapshot), Text::new(sender));
                assert_eq!(Vec::from_iter(shown.lag.iter().map(|(report, _)| &*report.group_id)), named);
                assert_eq!(shown.logs.len(), logs.min(250_000));
                health::write(&mut text, &[], &[shown], &Default::default());
                text.flush();
                let text = String::from_utf8(chunks.try_recv().unwrap()).unwrap();
                assert!(
                    text.contains(&format!("kvouch_series_limit_reached{{cluster=\"main\"}} {is_reached}")),
                    "{text}"
                );
            }
        });
    }
}
