//! Takes the server through a scenario. Each of its lives has a runtime, and a kill drops that.

use std::collections::BTreeSet;
use std::sync::Arc;

use kvouch_core::Text;
use kvouch_engine::Clock;
use kvouch_engine::jobs::{self, ClusterReport, SweepJob, SweepSettings};
use kvouch_engine::json::{AlertJson, LagJson};
use kvouch_engine::runtime::{Context, Job, JobSpec, Plan, ServerOptions, Supervisor};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::coverage::{Coverage, Exercised};
use crate::disk::{Disk, REFUSAL};
use crate::estate::Estate;
use crate::failure::{Failure, Property, Timeline, Violation};
use crate::observer::{EstateObserver, lag_options};
use crate::oracle::{Oracle, Published};
use crate::receivers::Inbox;
use crate::scenario::{CLUSTERS, Config, RECEIVERS, Restart, Scenario, StoreFault};
use crate::time::{MINUTE, Millis, VirtualTime, duration, moment, timestamp};

const RETENTION: Millis = 7 * 24 * 60 * MINUTE;

#[derive(Default)]
pub struct Options {
    /// Prints the server's log, in virtual time.
    pub logs: bool,
}

/// Runs one seed, and returns what it has exercised.
pub fn simulate(seed: u64, options: &Options) -> Result<BTreeSet<Exercised>, Failure> {
    let (scenario, estates) = Scenario::generate(seed);
    let (scenario, time, coverage) = (Arc::new(scenario), VirtualTime::new(), Coverage::default());
    let log = tracing_subscriber::fmt().with_timer(time.clone()).with_target(false).finish();
    let _logging = options.logs.then(|| tracing::subscriber::set_default(log));
    let inbox = |receiver| Inbox::new(receiver, scenario.clone(), time.clone(), coverage.clone());
    let mut world = World {
        inboxes: (0..RECEIVERS.len()).map(inbox).collect(),
        estates: estates.into_iter().map(|estate| Arc::new(Mutex::new(estate))).collect(),
        disk: Arc::new(Disk::new().expect("a temporary store can be made")),
        oracle: Oracle::new(scenario.clone(), coverage.clone()),
        timeline: scenario.timeline(),
        scenario,
        time,
        coverage,
    };
    match world.run() {
        Ok(()) => Ok(world.coverage.all()),
        Err(violation) => Err(Failure::new(seed, violation, world.timeline)),
    }
}

/// All that outlasts the server's lives.
struct World {
    scenario: Arc<Scenario>,
    estates: Vec<Arc<Mutex<Estate>>>,
    inboxes: Vec<Arc<Inbox>>,
    disk: Arc<Disk>,
    time: VirtualTime,
    oracle: Oracle,
    coverage: Coverage,
    timeline: Timeline,
}

impl World {
    fn run(&mut self) -> Result<(), Violation> {
        let (scenario, mut start) = (self.scenario.clone(), self.scenario.start);
        for restart in scenario.restarts.iter().chain([&Restart { at: scenario.end, is_kill: false, downtime: 0 }]) {
            if restart.at > start {
                // With one thread for SQLite, transactions run in the order in which they were asked for.
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                runtime.enable_time().start_paused(true).max_blocking_threads(1);
                start = runtime.build().expect("a runtime can be built").block_on(self.live(start, restart))?;
                start += restart.downtime;
            }
        }
        let bodies: Vec<_> = self.inboxes.iter().map(|inbox| std::mem::take(&mut *inbox.bodies.lock())).collect();
        self.oracle.check_deliveries(&bodies)
    }

    /// Runs the server from `start` to `restart`, and returns when it has ended.
    async fn live(&mut self, start: Millis, restart: &Restart) -> Result<Millis, Violation> {
        let (scenario, time) = (self.scenario.clone(), self.time.clone());
        time.resume_at(start);
        self.note("the server starts");
        let store = self.disk.open().expect("the store's file can be opened");
        self.disk.set(scenario.store_fault_at(start)).expect("the store's fault can be set");
        self.coverage
            .note_if(scenario.store_fault_at(start) == Some(&StoreFault::Outage), Exercised::StartWithoutStore);
        tokio::spawn(follow_store_faults(scenario.clone(), self.disk.clone(), time.clone()));

        let (swept, mut sweeps) = mpsc::unbounded_channel();
        let clock = Clock::starting_at(timestamp(start));
        let options = ServerOptions {
            store,
            page_url: "http://kvouch.invalid/".into(),
            share: None,
            spool_dir: None,
            state_dir: None,
            config_path: None,
            store_may_be_stale: false,
            clock,
        };
        let mut supervisor = Supervisor::start(options, self.plan(scenario.config_at(start), &swept));
        let context = supervisor.context();
        self.oracle.note_start(start);
        let mut reloads =
            scenario.configs.iter().filter(|config| (start + 1..restart.at).contains(&config.from)).peekable();
        loop {
            let next = reloads.peek().map_or(restart.at, |config| config.from);
            tokio::select! {
                biased;
                Some(cluster) = sweeps.recv() => self.check_snapshot(&context, cluster)?,
                error = supervisor.run() => return Err(self.broken(format!("the server gave up: {error}"))),
                () = time.sleep_until(next) => {
                    let Some(config) = reloads.next() else { break };
                    tracing::info!(?config, "the config is reloaded");
                    config.change.into_iter().for_each(|change| self.coverage.note(change));
                    supervisor.reload(self.plan(config, &swept));
                    self.oracle.note_reload(config)?;
                }
            }
        }
        self.note(if restart.is_kill { "the server is killed" } else { "the server is stopped" });
        self.coverage.note_if(restart.is_kill, Exercised::Kill);
        self.coverage.note_if(!restart.is_kill && restart.at < scenario.end, Exercised::CleanRestart);
        let error = if restart.is_kill { None } else { supervisor.stop().await.err() };
        self.oracle.note_end(restart.at..time.now(), error.map(|error| error.to_string()))?;
        Ok(time.now())
    }

    fn plan(&self, config: &Config, swept: &mpsc::UnboundedSender<usize>) -> Plan {
        let job = |&cluster: &usize| {
            let (estate, swept, coverage) = (self.estates[cluster].clone(), swept.clone(), self.coverage.clone());
            let options = lag_options(&estate.lock());
            let settings = SweepSettings::new(options, EstateObserver { cluster, estate, swept, coverage });
            JobSpec::new::<SweepJob>(CLUSTERS[cluster].into(), Text::default(), settings)
        };
        Plan {
            jobs: config.clusters.iter().map(job).collect(),
            finders: Vec::new(),
            owner_of: jobs::owner_of,
            connections: Default::default(),
            receipts_topics: Default::default(),
            receivers: config.receivers.iter().map(|(one, routing)| self.inboxes[*one].as_receiver(*routing)).collect(),
            poll_interval: duration(self.scenario.poll_interval),
            retention: duration(RETENTION),
        }
    }

    fn check_snapshot(&mut self, context: &Context, cluster: usize) -> Result<(), Violation> {
        let (name, now) = (CLUSTERS[cluster], self.time.now());
        let snapshot = context.cache.get::<ClusterReport>(&SweepJob::id(name.into(), Text::default()));
        // The server's clock may round down by a millisecond.
        let Some(snapshot) = snapshot.filter(|snapshot| moment(snapshot.at) >= now - 1) else {
            return Err(self.broken(format!("a sweep of {name} was not published")));
        };
        if let Some((problem, fault)) = snapshot.store_problem.as_ref().zip(self.scenario.store_fault_at(now)) {
            self.coverage.note_if(*fault == StoreFault::Outage, Exercised::StoreOutage);
            self.coverage
                .note_if(*fault == StoreFault::RefusesAll && problem.contains(REFUSAL), Exercised::AllWritesRefused);
            let is_of_group = matches!(fault, StoreFault::RefusesGroup(_));
            self.coverage.note_if(is_of_group && problem.contains(REFUSAL), Exercised::OneGroupRefused);
        }
        let published = Published {
            at: now,
            cluster,
            reports: snapshot.lag.iter().map(|report| through_json(&LagJson::new(name, report))).collect(),
            alerts: snapshot.alerts.iter().map(|alert| through_json(&AlertJson::new(Some(name), alert))).collect(),
        };
        self.oracle.check_snapshot(published, &self.estates[cluster].lock())
    }

    fn note(&mut self, what: &str) {
        tracing::info!("{what}");
        self.timeline.push((self.time.now(), what.into()));
    }

    fn broken(&self, what: String) -> Violation {
        Violation::new(Property::Liveness, self.time.now(), what)
    }
}

/// Has a task of its own, so that faults begin and end during a stop too.
async fn follow_store_faults(scenario: Arc<Scenario>, disk: Arc<Disk>, time: VirtualTime) {
    for at in scenario.store_faults.iter().flat_map(|(window, _)| [window.start, window.end]) {
        if at >= time.now() {
            time.sleep_until(at).await;
            tracing::info!(is_faulty = scenario.store_fault_at(at).is_some(), "the store changes");
            disk.set(scenario.store_fault_at(at)).expect("the store's fault can be set");
        }
    }
}

/// The oracle reads only what a user could.
fn through_json<T: DeserializeOwned>(object: &impl Serialize) -> T {
    let text = serde_json::to_string(object).expect("the object can be written");
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in {text}"))
}
