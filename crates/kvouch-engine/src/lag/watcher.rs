//! Judges sweeps of a cluster's groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use kvouch_core::lag::{
    ConfigMistake, Findings, GroupSample, Monitor, Presence, StoredLosses, TopicReport, Verdict, mistakes_in_slas,
};
use kvouch_core::{Text, Timestamp, words};
use kvouch_kafka::{Cluster, Error, Notice};
use kvouch_store::{Store, StoreError, with_timeout};

use super::options::LagOptions;
use super::reader::{GroupReader, GroupSweep};
use kvouch_core::lag::is_made_up;

use crate::Clock;
use crate::json::UNNAMED_CLUSTER;

const MOST_SLA_NOTICES: usize = 10;

/// What one poll found.
#[derive(Debug, Clone)]
pub struct Evaluation {
    pub at: Timestamp,
    /// The reports come worst first.
    pub findings: Findings,
    pub notices: Vec<Notice>,
    /// Set where no broker answered. The groups that were known are then reported as unknown.
    pub outage: Option<Error>,
    /// None while groups may be missing. Each is among the notices too.
    pub sla_mistakes: Option<Vec<ConfigMistake>>,
}

impl Evaluation {
    /// Runs a sweep through the rules. `record` is shown each sample before it is judged.
    pub(crate) fn of(
        GroupSweep { at, mut notices, samples, has_all_groups, .. }: GroupSweep<'_>,
        options: &LagOptions,
        monitor: &mut Monitor,
        mut record: impl FnMut(&GroupSample),
    ) -> Self {
        let mut findings = Findings::default();
        let known: BTreeSet<Text> = monitor.groups().filter(|_| samples.is_err()).cloned().collect();
        let mut judge = |sample: GroupSample| {
            record(&sample);
            monitor.observe(&options.policies, &sample, &mut findings);
            if options.once {
                monitor.forget(&sample.group_id);
            }
        };
        let outage = samples.map(|samples| samples(&mut judge)).err();
        if let Some(error) = &outage {
            let unread = |id| GroupSample::without_topics(at, id, Presence::ClusterDown(error.message()));
            known.into_iter().map(unread).for_each(judge);
        } else if findings.reports.is_empty() && notices.is_empty() {
            let message = "no consumer group was found, among those that we may describe".into();
            notices.push(Notice { message, incomplete: true });
        }
        let sla_mistakes = has_all_groups.then(|| mistakes_in_slas(&options.policies, &findings.reports, at));
        let notice = |one: &ConfigMistake| Notice { message: one.message.clone(), incomplete: true };
        notices.extend(
            sla_mistakes.iter().flatten().filter(|one| !one.is_outside_selection).take(MOST_SLA_NOTICES).map(notice),
        );
        notices.extend(without_sla(options, &findings));
        monitor.observe_cluster(&options.policies, at, outage.as_ref().map(Error::message).as_ref(), &mut findings);
        findings.reports.sort_unstable_by(TopicReport::worst_first);
        Self { at, findings, notices, outage, sla_mistakes }
    }

    /// The worst of the reports. It can't be good while groups may be missing.
    pub fn verdict(&self) -> Verdict {
        let incomplete = self.outage.is_some() || self.notices.iter().any(|notice| notice.incomplete);
        let floor = if incomplete { Verdict::Unknown } else { Verdict::Ok };
        self.findings.reports.iter().map(|report| report.verdict).fold(floor, Verdict::max)
    }
}

/// Where some backlogs have a deadline, one that has none may be down to a typo in the config.
fn without_sla(options: &LagOptions, findings: &Findings) -> Option<Notice> {
    let policies = Some(&options.policies).filter(|policies| policies.all().any(|policy| policy.has_deadline()))?;
    let unjudged = findings.reports.iter().filter(|report| {
        let policy = || Some(policies.policy(&report.group_id, report.topic.as_ref()?));
        report.verdict == Verdict::NoDeadline && policy().is_some_and(|one| !one.has_deadline() && !one.is_exempt)
    });
    let groups: BTreeSet<&Text> = unjudged.map(|report| &report.group_id).collect();
    let incomplete = !options.scope.groups.include.is_empty() || !options.scope.topics.include.is_empty();
    (!groups.is_empty()).then(|| Notice {
        message: format!("no SLA gives a deadline to what waits for {}", words::list(groups)),
        incomplete,
    })
}

/// Sweeps and judges one cluster, for the command line.
pub struct LagWatcher {
    cluster: Arc<Cluster>,
    options: LagOptions,
    monitor: Monitor,
    reader: GroupReader,
    clock: Clock,
    stored_losses: Result<Vec<StoredLosses>, StoreError>,
}

impl LagWatcher {
    pub fn new(cluster: Arc<Cluster>, options: LagOptions) -> Self {
        let (monitor, reader, clock) = Default::default();
        Self { cluster, options, monitor, reader, clock, stored_losses: Ok(Vec::new()) }
    }

    /// Takes over the losses that a server with this store has seen. `cluster` is our name for the cluster.
    pub async fn recall_losses(&mut self, location: &str, cluster: &str) {
        self.stored_losses = with_timeout(stored_losses(location, cluster)).await;
    }

    /// `record` is shown each sample before it is judged.
    pub async fn poll(&mut self, mut record: impl FnMut(&GroupSample)) -> Evaluation {
        self.cluster.reconnect().await;
        let sweep = self.reader.read(&self.cluster, &mut self.options, &mut self.monitor, &mut self.clock).await;
        let mut without_topics = BTreeSet::new();
        let mut evaluation = Evaluation::of(sweep, &self.options, &mut self.monitor, |sample| {
            without_topics
                .extend((sample.topics.is_empty() && !is_made_up(&sample.group_id)).then(|| sample.group_id.clone()));
            record(sample);
        });
        let Evaluation { at, findings, notices, .. } = &mut evaluation;
        match &self.stored_losses {
            Ok(clusters) if clusters.is_empty() => {}
            Ok(clusters) => {
                clusters.iter().for_each(|stored| stored.add_to(&mut findings.reports, &self.options.policies, *at));
                findings.reports.sort_unstable_by(TopicReport::worst_first);
            }
            Err(error) => {
                let message = format!("a server may have seen losses, and its store can't be read: {error}");
                notices.push(Notice { message, incomplete: true });
            }
        }
        // With --topic, a group may have no sampled topic merely because it reads others.
        if self.options.scope.topics.include.is_empty() && self.options.scope.topics.exclude.is_empty() {
            findings.reports.iter().for_each(|report| _ = without_topics.remove(&report.group_id));
            notices.extend((!without_topics.is_empty()).then(|| Notice {
                message: format!("nothing shows what {} should read: no commit and no member, as after a crash before the first commit", words::list(&without_topics)),
                incomplete: !self.options.scope.groups.include.is_empty(),
            }));
        }
        evaluation
    }
}

async fn stored_losses(location: &str, cluster: &str) -> Result<Vec<StoredLosses>, StoreError> {
    let store = Store::open_existing(location).await?;
    let names: BTreeSet<Text> = store.checkpoint_keys().await?.into_iter().map(|(name, _)| name).collect();
    let mut clusters = Vec::new();
    for name in names {
        let mut server = Monitor::default();
        for one in store.checkpoints(&name, &Monitor::key_of(Some(""))).await? {
            server.restore(&one.key, &one.state).map_err(|error| store.failure(&error))?;
        }
        clusters.push(StoredLosses::of(&server, *name == *cluster && cluster != UNNAMED_CLUSTER));
    }
    Ok(clusters)
}
