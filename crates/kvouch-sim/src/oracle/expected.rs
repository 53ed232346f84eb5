//! Works out from the published alerts, and not from the outbox, what each receiver is owed.

use std::collections::{BTreeMap, BTreeSet};

use super::objects::{Alert, Published};
use crate::scenario::{CLUSTERS, Config, Routing, Scenario, StoreFault};
use crate::time::{Millis, SECOND, Window};

/// How long the server may take to store what it holds, once the store would take it.
const TIME_TO_STORE: Millis = 20 * SECOND;
/// When a removed cluster comes back, its alerts have so many polls to turn out ended before they are owed again.
const POLLS_TO_REOPEN: Millis = 3;

/// News that a receiver must get.
pub struct OwedNews {
    pub receiver: usize,
    pub is_firing: bool,
    pub since: Millis,
    /// Set where the server ended before the store could take the news.
    pub is_lost: bool,
    /// Set where the alert ended before its firing was owed.
    pub is_waived: bool,
}

pub struct AlertRecord {
    pub alert: Alert,
    pub owed_news: Vec<OwedNews>,
    /// Whether the running server's latest snapshot has the alert as firing.
    pub is_showing: bool,
    pub last_shown: Millis,
    /// Set from the removal of its cluster until it is shown again: how much later it is owed then.
    reopen_delay: Option<Millis>,
    /// After each change, the receivers that must take the alert for firing.
    told: Vec<(Millis, BTreeSet<usize>)>,
}

impl AlertRecord {
    pub fn told(&self) -> BTreeSet<usize> {
        self.told.last().map(|(_, told)| told.clone()).unwrap_or_default()
    }

    fn show(&mut self, at: Millis, config: &Config) {
        (self.is_showing, self.last_shown) = (true, at);
        let (mut told, since) = (self.told(), at + self.reopen_delay.take().unwrap_or(0));
        // No route of the simulation is for tickets alone, so a page that fits none is owed to all.
        let is_stray_page =
            self.alert.severity == "page" && !config.receivers.values().any(|routing| fits(*routing, &self.alert));
        for (&receiver, routing) in &config.receivers {
            if (is_stray_page || fits(*routing, &self.alert)) && told.insert(receiver) {
                self.owed_news.push(OwedNews { receiver, is_firing: true, since, is_lost: false, is_waived: false });
                self.told.push((at, told.clone()));
            }
        }
    }

    /// The end is owed to all who were told, whatever their routes are by then, unless they have left the config.
    fn end(&mut self, at: Millis, config: &Config) {
        for receiver in self.told().into_iter().filter(|receiver| config.receivers.contains_key(receiver)) {
            let firing = self.owed_news.iter_mut().rfind(|news| news.receiver == receiver && news.is_firing);
            let is_waived = firing.filter(|news| news.since > at).map(|news| news.is_waived = true).is_some();
            self.owed_news.push(OwedNews { receiver, is_firing: false, since: at, is_lost: false, is_waived });
        }
        self.told.push((at, BTreeSet::new()));
        self.is_showing = false;
    }
}

fn fits(routing: Routing, alert: &Alert) -> bool {
    match routing {
        Routing::All => true,
        Routing::Pages => alert.severity == "page",
        Routing::Cluster(cluster) => alert.cluster == CLUSTERS[cluster],
        Routing::Group(number) => alert.group_id.as_ref().is_none_or(|group| group.contains(&format!("-g{number}-"))),
    }
}

#[derive(Default)]
pub struct Expected {
    /// By the alert's id.
    pub records: BTreeMap<String, AlertRecord>,
    /// From each start of the server until it was told to stop, or killed.
    pub lives: Vec<Window>,
    /// When each life ended at which the store may have lacked something.
    pub unclean_ends: Vec<Millis>,
}

impl Expected {
    pub fn note_snapshot(&mut self, published: &Published, config: &Config) {
        let at = published.at;
        for alert in published.alerts.iter().filter(|alert| alert.is_firing()) {
            let new = || AlertRecord {
                alert: alert.clone(),
                owed_news: Vec::new(),
                is_showing: true,
                last_shown: at,
                reopen_delay: None,
                told: Vec::new(),
            };
            self.records.entry(alert.id.clone()).or_insert_with(new).show(at, config);
        }
        self.showing(published.cluster)
            .filter(|record| record.last_shown < at)
            .for_each(|record| record.end(at, config));
    }

    /// Returns whether the cluster had alerts.
    pub fn note_removal(&mut self, cluster: usize, config: &Config) -> bool {
        self.showing(cluster).map(|record| record.end(config.from, config)).count() > 0
    }

    /// Notes that a server runs with this config, and so closes the alerts of other clusters.
    pub fn note_config(&mut self, config: &Config, poll_interval: Millis) {
        let is_watched = |name: &str| config.clusters.iter().any(|cluster| CLUSTERS[*cluster] == name);
        for record in self.records.values_mut().filter(|record| !is_watched(&record.alert.cluster)) {
            record.reopen_delay = Some(POLLS_TO_REOPEN * poll_interval);
        }
    }

    /// No design can keep what the store never took through a kill or a stop. So exactly this is excused: the news of
    /// a life whose store refused it from the moment that it arose until the server was gone. Returns whether any was.
    pub fn note_end(&mut self, life: Window, gone_at: Millis, scenario: &Scenario) -> bool {
        let mut is_any_lost = false;
        for record in self.records.values_mut() {
            let from = life.start.max(unstorable_since(scenario, record.alert.group_id.as_deref(), gone_at));
            record.told.retain(|(at, _)| *at < from);
            for news in record.owed_news.iter_mut().filter(|news| news.since >= from) {
                (news.is_lost, is_any_lost) = (true, true);
            }
            record.is_showing &= life.end == scenario.end;
        }
        self.unclean_ends.extend((unstorable_since(scenario, None, gone_at) <= gone_at).then_some(gone_at));
        self.lives.push(life);
        is_any_lost
    }

    fn showing(&mut self, cluster: usize) -> impl Iterator<Item = &mut AlertRecord> {
        self.records.values_mut().filter(move |record| record.is_showing && record.alert.cluster == CLUSTERS[cluster])
    }
}

/// Since when the store has had no fair chance to take a group's news. That is after `at` if it has no fault.
fn unstorable_since(scenario: &Scenario, group: Option<&str>, at: Millis) -> Millis {
    let mut since = at + 1;
    for (window, fault) in scenario.store_faults.iter().rev() {
        if window.start < since && since <= window.end + TIME_TO_STORE {
            since = match fault {
                // It takes the server a few tries to find out whose rows are refused.
                StoreFault::RefusesGroup(refused) if group != Some(refused) => window.start.max(since - TIME_TO_STORE),
                _ => window.start,
            };
        }
    }
    since
}
