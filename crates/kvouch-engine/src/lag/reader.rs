//! Reads all that the rules about lag need of a cluster: commits, offsets, and the ages and deadlines of records.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use kvouch_core::lag::{GroupSample, Monitor};
use kvouch_core::{Text, Timestamp};
use kvouch_kafka::{Cluster, Error, HeadReader, Notice};

use super::deadlines::DeadlineReader;
use super::lookups::{Marks, date_backlogs};
use super::options::LagOptions;
use super::resets;
use super::times::TimeReader;
use crate::Clock;
use kvouch_sources::{Query, Single};

/// Hands over samples one at a time, since all of a large cluster's at once would double a sweep's memory.
pub type Samples<'a, T> = Box<dyn FnOnce(&mut dyn FnMut(T)) + Send + 'a>;

/// One sweep of a cluster's groups, before it is judged.
pub struct GroupSweep<'a> {
    pub at: Timestamp,
    pub notices: Vec<Notice>,
    pub cluster_id: Option<String>,
    /// False if the brokers' listing may lack some groups.
    pub has_all_groups: bool,
    /// A sample of each group that was found and of each that the monitor knows. An error if no broker answered.
    pub samples: Result<Samples<'a, GroupSample>, Error>,
}

/// Keeps what it has read of records, so that each is read once.
#[derive(Default)]
pub struct GroupReader {
    heads: HeadReader,
    deadlines: DeadlineReader,
    times: TimeReader,
    last_sweep_at: Option<Timestamp>,
}

impl GroupReader {
    /// Puts the answers to the SLAs' queries in `options`, and records' times in `monitor`. It changes no alert.
    pub async fn read<'a>(
        &'a mut self,
        cluster: &Arc<Cluster>,
        options: &mut LagOptions,
        monitor: &mut Monitor,
        clock: &mut Clock,
    ) -> GroupSweep<'a> {
        // The queries come first, so that a slow one does not age the offsets.
        let asking: Vec<_> = options.deadline_queries.iter().map(|(_, query)| open_deadline(query)).collect();
        for (answer, (rule, _)) in join_all(asking).await.into_iter().zip(&options.deadline_queries) {
            options.policies.rules[*rule].policy.open_deadline = Some(answer);
        }
        let swept = cluster.sweep(&options.scope, &monitor.groups_with_commits(), &monitor.uncommitted_topics()).await;
        let at = clock.now();
        let mut sweep = match swept {
            Ok(sweep) => sweep,
            Err(error) => {
                return GroupSweep {
                    at,
                    notices: Vec::new(),
                    cluster_id: None,
                    has_all_groups: false,
                    samples: Err(error),
                };
            }
        };
        monitor.observe_topic_ids(at, |name| sweep.topology.topic(name)?.id.as_ref());
        let has_deadline = options.policies.all().any(|policy| policy.has_deadline());
        if !options.limits.tiered && (has_deadline || !options.metadata_only) {
            cluster.find_local_starts(&mut sweep).await;
        }
        let mut resets = BTreeMap::new();
        if !options.metadata_only {
            // A glance at all groups, without a deadline, gives no verdict that would be worth the time.
            let is_asked = has_deadline || !options.scope.groups.include.is_empty();
            resets = resets::search(cluster, &sweep, monitor, (at, self.last_sweep_at.replace(at)), is_asked).await;
            let bytes_left = self.heads.read(cluster, &mut sweep, options.limits, options.once).await;
            if has_deadline {
                self.deadlines.read(cluster, &sweep, options, at).await;
                self.times.read(cluster, &sweep, options, bytes_left, at).await;
            }
        }
        let marks =
            if has_deadline { date_backlogs(cluster, &sweep, monitor, options, at).await } else { Marks::default() };

        let mut known: Vec<Text> = monitor.groups().cloned().collect();
        known.sort_unstable();
        let (notices, policies, deadlines, times) =
            (std::mem::take(&mut sweep.notices), options.policies.clone(), &self.deadlines, &self.times);
        let (cluster_id, has_all_groups) = (sweep.topology.cluster_id.clone(), sweep.missing_groups().is_none());
        let samples = move |take: &mut dyn FnMut(GroupSample)| {
            for mut sample in sweep.samples(at, known) {
                marks.attach(&mut sample);
                deadlines.attach(&policies, &mut sample);
                times.attach(&mut sample);
                resets.get(&sample.group_id).into_iter().for_each(|search| search.attach(&mut sample));
                take(sample);
            }
        };
        GroupSweep { at, notices, cluster_id, has_all_groups, samples: Ok(Box::new(samples)) }
    }
}

async fn open_deadline(query: &Query) -> Result<Option<Timestamp>, Text> {
    let Single { first, rows } = query.read(&Vec::new(), Single::default()).await.map_err(|error| error.to_string())?;
    let instant = |text: String| {
        kvouch_core::field::instant_in_text(&text)
            .ok_or("it must return an instant with its zone, or seconds since 1970")
    };
    if rows > 1 { Err("it must return one row at most: use MIN".into()) } else { Ok(first.map(instant).transpose()?) }
}
