//! Watches a cluster's groups: each poll sweeps the cluster, and runs what it finds through the rules.

mod deadlines;
mod lookups;

use std::sync::Arc;

use kvouch_core::lag::{Findings, GroupSample, Monitor, Policies, Presence, Verdict};
use kvouch_core::{Text, Timestamp, words};
use kvouch_kafka::{Cluster, Error, HeadReader, Notice, ReadLimits, Scope, Sweep};
use kvouch_sources::{Query, Single};

use crate::Clock;

#[derive(Debug, Clone)]
pub struct LagOptions {
    pub scope: Scope,
    pub policies: Policies,
    /// Reads no record at all.
    pub metadata_only: bool,
    pub limits: ReadLimits,
    /// Each with the index of its rule.
    pub deadline_queries: Vec<(usize, Query)>,
    /// Set where no second poll will come, so that no history need be kept.
    pub once: bool,
}

/// What one poll found.
#[derive(Debug, Clone)]
pub struct Evaluation {
    pub at: Timestamp,
    /// The reports come worst first.
    pub findings: Findings,
    pub notices: Vec<Notice>,
    /// Set where no broker answered. The groups that were known are then reported as unknown.
    pub outage: Option<Error>,
}

impl Evaluation {
    /// The worst of the reports. It can't be good while groups may be missing.
    pub fn verdict(&self) -> Verdict {
        let incomplete = self.outage.is_some() || self.notices.iter().any(|notice| notice.incomplete);
        let floor = if incomplete { Verdict::Unknown } else { Verdict::Ok };
        self.findings.reports.iter().map(|report| report.verdict).fold(floor, Verdict::max)
    }
}

pub struct LagWatcher {
    cluster: Arc<Cluster>,
    options: LagOptions,
    pub(crate) monitor: Monitor,
    heads: HeadReader,
    deadlines: deadlines::DeadlineReader,
    clock: Clock,
}

impl LagWatcher {
    pub fn new(cluster: Arc<Cluster>, options: LagOptions) -> Self {
        Self {
            cluster,
            options,
            monitor: Monitor::default(),
            heads: HeadReader::default(),
            deadlines: Default::default(),
            clock: Clock::default(),
        }
    }

    /// `witness` is shown each sample before it is judged.
    pub async fn poll(&mut self, witness: impl FnMut(&GroupSample)) -> Evaluation {
        self.cluster.revive().await;
        self.look(witness).await
    }

    pub(crate) async fn look(&mut self, mut witness: impl FnMut(&GroupSample)) -> Evaluation {
        // They come first, so that a slow one does not age the offsets.
        let asking = self.options.deadline_queries.iter().map(|(_, query)| open_deadline(query));
        for (answer, (rule, _)) in
            futures_util::future::join_all(asking).await.into_iter().zip(&self.options.deadline_queries)
        {
            self.options.policies.rules[*rule].policy.open_deadline = Some(answer);
        }
        let swept = self.cluster.sweep(&self.options.scope, &self.monitor.groups_with_commits()).await;
        let at = self.clock.now();
        let mut known: Vec<Text> = self.monitor.groups().cloned().collect();
        known.sort_unstable();
        let mut evaluation = Evaluation { at, findings: Findings::default(), notices: Vec::new(), outage: None };
        match swept {
            Ok(mut sweep) => {
                let marks = self.read_ages(&mut sweep, at).await;
                for mut sample in sweep.samples(at, known) {
                    marks.attach(&mut sample);
                    self.deadlines.attach(&self.options.policies, &mut sample);
                    witness(&sample);
                    self.monitor.observe(&self.options.policies, &sample, &mut evaluation.findings);
                    if self.options.once {
                        self.monitor.forget(&sample.group_id);
                    }
                }
                if evaluation.findings.reports.is_empty() && sweep.notices.is_empty() {
                    sweep.note("no consumer group was found, among those that we may describe".into(), true);
                }
                sweep.notices.extend(self.without_sla(&evaluation.findings));
                evaluation.notices = sweep.notices;
            }
            Err(error) => {
                for id in known {
                    let sample = GroupSample::without_topics(at, id, Presence::ClusterDown(error.message()));
                    witness(&sample);
                    self.monitor.observe(&self.options.policies, &sample, &mut evaluation.findings);
                }
                evaluation.outage = Some(error);
            }
        }
        let problem = evaluation.outage.as_ref().map(Error::message);
        self.monitor.observe_cluster(&self.options.policies, at, problem.as_ref(), &mut evaluation.findings);
        evaluation.findings.reports.sort_by(kvouch_core::lag::TopicReport::worst_first);
        evaluation
    }

    /// Where some backlogs have a deadline, one that has none may be down to a typo in the config.
    fn without_sla(&self, findings: &Findings) -> Option<Notice> {
        let policies =
            Some(&self.options.policies).filter(|policies| policies.all().any(|policy| policy.has_deadline()))?;
        let unjudged = findings.reports.iter().filter(|report| {
            report.verdict == Verdict::NoDeadline
                && report.topic.as_ref().is_some_and(|topic| !policies.policy(&report.group_id, topic).has_deadline())
        });
        let groups: std::collections::BTreeSet<&Text> = unjudged.map(|report| &report.group_id).collect();
        let incomplete = groups.iter().any(|group| self.options.scope.groups.names(group));
        (!groups.is_empty()).then(|| Notice {
            message: format!("no SLA gives a deadline to what waits for {}", words::list(groups)),
            incomplete,
        })
    }

    async fn read_ages(&mut self, sweep: &mut Sweep, at: Timestamp) -> lookups::Marks {
        let options = &self.options;
        let has_deadline = options.policies.all().any(|policy| policy.has_deadline());
        if !options.limits.tiered && (has_deadline || !options.metadata_only) {
            self.cluster.find_local_starts(sweep).await;
        }
        if !options.metadata_only {
            self.heads.read(&self.cluster, sweep, options.limits, options.once).await;
            self.deadlines.read(&self.cluster, sweep, options).await;
        }
        if !has_deadline {
            return lookups::Marks::default();
        }
        lookups::date_backlogs(&self.cluster, sweep, &mut self.monitor, options, at).await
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
