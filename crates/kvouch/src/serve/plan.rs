//! The jobs that a config asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Text;
use kvouch_core::diff::Sides;
use kvouch_engine::jobs::{
    AuditJob, AuditJobSettings, KafkaObserver, MirrorGlob, MirrorSettings, ReconcileJob, ReconcileSettings,
    RecoveryJob, RecoverySettings, SweepJob, SweepSettings, WatchedCheck, owner_of,
};
use kvouch_engine::lag::LagOptions;
use kvouch_engine::recovery::{Catalogue, Check, CheckKind, Recoveries, Secret};
use kvouch_engine::runtime::{JobFinder, JobSpec, Plan};
use kvouch_engine::scan::Connection;
use kvouch_kafka::{Cluster, Settings};
use kvouch_store::Store;

use crate::app::config::Config;
use crate::audit::config::{latency_objective, unaudited_copies};
use crate::diff::config::MirrorPlan;
use crate::exit::Failure;
use crate::flags::connect::ConnectArgs;
use crate::notify::config::receivers;

/// The transactions that recovery runs may have under way, so that they leave the jobs their connections.
const RECOVERY_TRANSACTIONS: usize = 2;

pub struct Planner<'a> {
    pub connect: &'a ConnectArgs,
    pub config: &'a Config,
    pub store: &'a Store,
    pub store_location: &'a str,
    pub is_shared: bool,
    pub poll_interval: Duration,
    pub retention: Duration,
}

fn connection(name: Text, settings: Settings) -> Connection {
    Connection { name, cluster: Arc::new(Cluster::new(settings)), sessions: Some(Arc::default()) }
}

/// By cluster and topic. `usual` is the cluster of a check that names none.
fn watched_checks(config: &Config, catalogue: &Catalogue, usual: &Text) -> BTreeMap<(Text, Text), Vec<WatchedCheck>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (name, Check { kind, comparison, .. }) in &catalogue.checks {
        if let (CheckKind::Topic(check), Some(own)) = (kind, config.checks.get(name).filter(|own| own.is_watched())) {
            let cluster = check.cluster.as_deref().map_or(usual.clone(), Text::from);
            let (name, registry) = (name.clone(), catalogue.registries.get(&*cluster).cloned());
            let watched = WatchedCheck {
                name,
                check: (**check).clone(),
                comparison: comparison.clone(),
                full_pass_every: own.full_pass_every(),
                registry,
            };
            all.entry((cluster, check.topic.clone())).or_default().push(watched);
        }
    }
    all
}

impl Planner<'_> {
    /// `swept` has each cluster that is watched. Also returns the recovery runs' services, which the routes share.
    pub fn plan(self, swept: Vec<(Text, Settings, LagOptions)>) -> Result<(Plan, Recoveries), Failure> {
        let Self { connect, config, poll_interval, retention, .. } = self;
        let mut connections = BTreeMap::new();
        for target in connect.targets(&config.base)? {
            connections.insert(Text::from(&*target.name), connection(target.name.into(), target.settings));
        }
        let watched: BTreeMap<_, _> =
            connections.iter().map(|(name, one)| (name.clone(), one.cluster.clone())).collect();
        let usual = swept.first().map(|(name, ..)| name.clone()).unwrap_or_default();
        let is_watched = |cluster: &Text, topic: &str, what: &str| {
            if !watched.contains_key(cluster) {
                tracing::warn!(cluster = &**cluster, topic, "{what} is left out, since its cluster is not watched");
            }
            watched.contains_key(cluster)
        };
        let mut connection_to = |name: &Text| {
            if !connections.contains_key(name) {
                connections
                    .insert(name.clone(), connection(name.clone(), connect.configured(&config.base, name)?.settings));
            }
            Ok::<_, Failure>(connections[name].clone())
        };

        let (mut jobs, mut finders, mut receipts_topics) =
            (Vec::new(), Vec::<Arc<dyn JobFinder>>::new(), BTreeSet::new());
        for mirror in &config.mirrors {
            let MirrorPlan { names, options, weights } = mirror.plan(&config.base, mirror.names(&usual))?;
            let (cluster, topic) = (names.clusters.target.clone(), names.topics.target.clone());
            if is_watched(&cluster, &topic, "a mirror's target") {
                let ends = Sides { source: connection_to(&names.clusters.source)?, target: connection_to(&cluster)? };
                let settings = MirrorSettings { names: names.clone(), ends, options, weights, is_new: false };
                if names.glob().is_none() {
                    jobs.push(settings.into_job());
                    continue;
                }
                let back = Sides { source: cluster, target: names.clusters.source.clone() };
                let opposite =
                    config.mirrors.iter().map(|one| one.names(&usual)).filter(|one| one.clusters == back).collect();
                let options_for = Box::new(mirror.options(&config.base, &names.clusters.source)?);
                finders.push(Arc::new(MirrorGlob {
                    settings,
                    excluded: mirror.exclude_topics.0.clone(),
                    opposite,
                    first_topics: Default::default(),
                    options_for,
                }));
            }
        }
        for mut plan in config.audits.iter().map(|audit| audit.plan(&usual)) {
            let (cluster, topic) = (plan.cluster.clone(), plan.topic.clone());
            plan.latency_objective =
                latency_objective(&config.audits, &config.mirrors, &usual, (cluster.clone(), topic.clone()));
            let unaudited_copies = unaudited_copies(&config.audits, &config.mirrors, &usual, &plan);
            if is_watched(&cluster, &topic, "an audit") {
                let (audited, receipts) = (connection_to(&cluster)?, connection_to(&plan.receipts_cluster)?);
                receipts_topics.insert((plan.receipts_cluster.clone(), plan.receipts_topic.clone()));
                let settings = AuditJobSettings { plan, audited, receipts, retention, unaudited_copies };
                jobs.push(JobSpec::new::<AuditJob>(cluster, topic, settings));
            }
        }
        let mut decision_topics = config.recovery().decision_topics(&usual);
        decision_topics.retain(|(cluster, topic)| is_watched(cluster, topic, "a topic of decisions"));
        let catalogue = config.recovery().catalogue(self.store_location)?;
        if self.is_shared && matches!(catalogue.secret, Secret::Kept(_)) {
            tracing::warn!(
                "without `key_hash_secret`, a recovery run that hashes keys fails, or only its own instance can judge it"
            );
        }
        for ((cluster, topic), checks) in watched_checks(config, &catalogue, &usual) {
            if is_watched(&cluster, &topic, "a check") {
                let settings = ReconcileSettings { connection: connection_to(&cluster)?, checks };
                jobs.push(JobSpec::new::<ReconcileJob>(cluster, topic, settings));
            }
        }
        let run_retention = catalogue.sign_off.retention;
        let recoveries = Recoveries::new(self.store.limited_to(RECOVERY_TRANSACTIONS), catalogue, watched.clone());
        for (name, settings, options) in swept {
            let decision_topics = decision_topics
                .iter()
                .filter(|(cluster, _)| *cluster == name)
                .map(|(_, topic)| topic.clone())
                .collect();
            let runs = RecoverySettings { recoveries: recoveries.clone(), decision_topics, retention: run_retention };
            jobs.push(JobSpec::new::<RecoveryJob>(name.clone(), Text::default(), runs));
            let sweeps = SweepSettings::new(options, KafkaObserver::new(Cluster::new(settings)));
            jobs.push(JobSpec::new::<SweepJob>(name, Text::default(), sweeps));
        }
        let receivers = receivers(config.notify(), &config.base)?;
        Ok((
            Plan { jobs, finders, owner_of, connections, receipts_topics, receivers, poll_interval, retention },
            recoveries,
        ))
    }
}
