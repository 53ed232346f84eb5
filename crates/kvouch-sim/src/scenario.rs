//! All that a seed does to the server: its configs, its restarts, and the faults of its store and receivers.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use kvouch_core::Text;
use kvouch_engine::notify::Kind;

use crate::coverage::Exercised;
use crate::estate::{self, Estate, MOST_TOPICS};
use crate::failure::{Timeline, shown};
use crate::time::{MINUTE, Millis, SECOND, Window, some_window};

pub const CLUSTERS: [&str; 2] = ["east", "west"];
pub const RECEIVERS: [(&str, Kind); 5] = [
    ("hook", Kind::Webhook),
    ("slack", Kind::Slack),
    ("alertmanager", Kind::Alertmanager),
    ("second-hook", Kind::Webhook),
    ("second-alertmanager", Kind::Alertmanager),
];
const TROUBLES: Window = 2 * MINUTE..26 * MINUTE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Routing {
    All,
    Pages,
    Cluster(usize),
    /// The groups with this number, in any cluster.
    Group(usize),
}

/// Clusters and receivers go by their indexes in `CLUSTERS` and `RECEIVERS`.
#[derive(Debug, Clone)]
pub struct Config {
    pub from: Millis,
    pub clusters: BTreeSet<usize>,
    pub receivers: BTreeMap<usize, Routing>,
    /// How it differs from the config before.
    pub change: Option<Exercised>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StoreFault {
    Outage,
    RefusesAll,
    RefusesGroup(Text),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReceiverFault {
    Errors,
    RetryAfter(Millis),
    TimesOutAfterAccepting,
}

pub struct Restart {
    pub at: Millis,
    pub is_kill: bool,
    pub downtime: Millis,
}

pub struct Scenario {
    pub poll_interval: Millis,
    pub start: Millis,
    pub end: Millis,
    /// These three are in the order of time, and the store's faults do not overlap.
    pub configs: Vec<Config>,
    pub restarts: Vec<Restart>,
    pub store_faults: Vec<(Window, StoreFault)>,
    pub receiver_faults: Vec<(usize, Window, ReceiverFault)>,
}

impl Scenario {
    pub fn generate(seed: u64) -> (Self, Vec<Estate>) {
        let rng = &mut Rng::with_seed(seed);
        let widest = match rng.u8(..20) {
            0 => MOST_TOPICS,
            1 => rng.usize(10..MOST_TOPICS / 2),
            _ => rng.usize(1..=6),
        };
        let widths = CLUSTERS.iter().zip([widest, rng.usize(1..=3)]);
        let estates: Vec<_> = widths.map(|(name, topics)| estate::generate(rng, name, topics, &TROUBLES)).collect();
        // An alert about a loss lapses after an hour.
        let quiet = if widest < 10 && rng.u8(..5) == 0 { 70 * MINUTE } else { 12 * MINUTE };
        let scenario = Self {
            poll_interval: if widest < 10 && rng.bool() { 15 * SECOND } else { 30 * SECOND },
            start: rng.i64(10 * SECOND..5 * MINUTE),
            end: TROUBLES.end + quiet,
            configs: configs(rng),
            restarts: moments(rng, 3).into_iter().map(|at| restart(rng, at)).collect(),
            store_faults: store_faults(rng, &estates),
            receiver_faults: (0..rng.u8(..=5)).map(|_| receiver_fault(rng)).collect(),
        };
        (scenario, estates)
    }

    pub fn config_at(&self, at: Millis) -> &Config {
        &self.configs[self.configs.partition_point(|config| config.from <= at) - 1]
    }

    pub fn store_fault_at(&self, at: Millis) -> Option<&StoreFault> {
        self.store_faults.iter().find(|(window, _)| window.contains(&at)).map(|(_, fault)| fault)
    }

    pub fn faults_of(&self, receiver: usize) -> impl Iterator<Item = (&Window, ReceiverFault)> {
        self.receiver_faults.iter().filter(move |one| one.0 == receiver).map(|(_, window, fault)| (window, *fault))
    }

    pub fn timeline(&self) -> Timeline {
        let mut timeline = Timeline::new();
        for Config { from, clusters, receivers, .. } in &self.configs {
            let clusters: Vec<_> = clusters.iter().map(|cluster| CLUSTERS[*cluster]).collect();
            let receivers: Vec<_> =
                receivers.iter().map(|(one, route)| format!("{}: {route:?}", RECEIVERS[*one].0)).collect();
            timeline.push((*from, format!("config: {}; {}", clusters.join(", "), receivers.join(", "))));
        }
        let mut lasting = |window: &Window, what: String| {
            timeline.extend([(window.start, format!("{what} begins")), (window.end, format!("{what} ends"))]);
        };
        for (window, fault) in &self.store_faults {
            match fault {
                StoreFault::RefusesGroup(group) => lasting(window, format!("store: RefusesGroup({})", shown(group))),
                fault => lasting(window, format!("store: {fault:?}")),
            }
        }
        for (receiver, window, fault) in &self.receiver_faults {
            lasting(window, format!("{}: {fault:?}", RECEIVERS[*receiver].0));
        }
        timeline
    }
}

/// Up to `most` moments, in order.
fn moments(rng: &mut Rng, most: u8) -> BTreeSet<Millis> {
    (0..rng.u8(..=most)).map(|_| rng.i64(5 * MINUTE..TROUBLES.end)).collect()
}

fn restart(rng: &mut Rng, at: Millis) -> Restart {
    let longest = if rng.bool() { 10 * SECOND } else { 3 * MINUTE };
    Restart { at, is_kill: rng.bool(), downtime: rng.i64(SECOND..longest) }
}

fn routing(rng: &mut Rng) -> Routing {
    match rng.u8(..6) {
        0 => Routing::Pages,
        1 => Routing::Cluster(rng.usize(..CLUSTERS.len())),
        2 => Routing::Group(rng.usize(..3)),
        _ => Routing::All,
    }
}

fn configs(rng: &mut Rng) -> Vec<Config> {
    let receivers = BTreeMap::from([(0, Routing::All), (1, routing(rng)), (2, routing(rng))]);
    let mut config = Config { from: 0, clusters: (0..CLUSTERS.len()).collect(), receivers, change: None };
    let mut configs = vec![config.clone()];
    for from in moments(rng, 8) {
        let receiver = rng.usize(..RECEIVERS.len());
        let absent = (0..CLUSTERS.len()).find(|cluster| !config.clusters.contains(cluster));
        config.from = from;
        config.change = match (rng.u8(..7), absent) {
            (0, _) => Some(Exercised::UnchangedReload),
            (1..=3, Some(cluster)) => config.clusters.insert(cluster).then_some(Exercised::ClusterAddedBack),
            (1, None) => config.clusters.take(&rng.usize(..CLUSTERS.len())).and(None),
            (4 | 5, _) if config.receivers.remove(&receiver).is_some() => Some(Exercised::ReceiverRemoved),
            _ => {
                let routing = routing(rng);
                Some(match config.receivers.insert(receiver, routing) {
                    None => Exercised::ReceiverAdded,
                    Some(before) if before == routing => Exercised::UnchangedReload,
                    Some(_) => Exercised::ReceiverRerouted,
                })
            }
        };
        configs.push(config.clone());
    }
    configs
}

fn store_faults(rng: &mut Rng, estates: &[Estate]) -> Vec<(Window, StoreFault)> {
    let (mut faults, mut free) = (Vec::new(), 0..TROUBLES.end);
    for _ in 0..rng.u8(..=3) {
        let start = free.start + rng.i64(0..10 * MINUTE);
        let window = start..free.end.min(start + rng.i64(5 * SECOND..12 * MINUTE));
        if window.is_empty() {
            break;
        }
        let groups = &estates[rng.usize(..estates.len())].groups;
        let fault = match rng.u8(..3) {
            0 => StoreFault::Outage,
            1 => StoreFault::RefusesAll,
            _ => StoreFault::RefusesGroup(groups[rng.usize(..2)].name.clone()),
        };
        free.start = window.end;
        faults.push((window, fault));
    }
    faults
}

fn receiver_fault(rng: &mut Rng) -> (usize, Window, ReceiverFault) {
    let fault = match rng.u8(..3) {
        0 => ReceiverFault::Errors,
        1 => ReceiverFault::RetryAfter(rng.i64(SECOND..2 * MINUTE)),
        _ => ReceiverFault::TimesOutAfterAccepting,
    };
    (rng.usize(..RECEIVERS.len()), some_window(rng, &TROUBLES, 10 * SECOND..10 * MINUTE), fault)
}
