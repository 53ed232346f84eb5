//! Follows a run, and applies each check when its evidence is in.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::delivery::Delivery;
use super::expected::Expected;
use super::figures;
use super::messages::{Messages, SlackMessage};
use super::objects::{Alert, Published};
use super::verdicts::Watch;
use crate::coverage::{Coverage, Exercised};
use crate::estate::Estate;
use crate::failure::{Property, Violation};
use crate::scenario::{CLUSTERS, Config, RECEIVERS, Scenario};
use crate::time::{Millis, SECOND, Window};

/// By how much a sweep may be later than the poll interval.
const SWEEP_DELAY: Millis = 15 * SECOND;

pub struct Oracle {
    scenario: Arc<Scenario>,
    coverage: Coverage,
    expected: Expected,
    started_at: Millis,
    /// The clusters that the running server watches, and since when.
    watches: BTreeMap<usize, (Millis, Watch)>,
}

impl Oracle {
    pub fn new(scenario: Arc<Scenario>, coverage: Coverage) -> Self {
        Self { scenario, coverage, expected: Expected::default(), started_at: 0, watches: BTreeMap::new() }
    }

    pub fn note_start(&mut self, at: Millis) {
        self.started_at = at;
        self.watches =
            self.scenario.config_at(at).clusters.iter().map(|cluster| (*cluster, (at, Watch::default()))).collect();
        self.expected.note_config(self.scenario.config_at(at), self.scenario.poll_interval);
    }

    pub fn note_reload(&mut self, config: &Config) -> Result<(), Violation> {
        self.check_sweeps_go_on(config.from)?;
        for (cluster, _) in self.watches.extract_if(.., |cluster, _| !config.clusters.contains(cluster)) {
            self.coverage.note_if(self.expected.note_removal(cluster, config), Exercised::ClusterRemovedDuringAlert);
        }
        self.expected.note_config(config, self.scenario.poll_interval);
        for cluster in &config.clusters {
            self.watches.entry(*cluster).or_insert((config.from, Watch::default()));
        }
        Ok(())
    }

    /// `ending` lasts from the signal until the server is gone, and `error` is what a stop has failed with.
    pub fn note_end(&mut self, ending: Window, error: Option<String>) -> Result<(), Violation> {
        self.check_sweeps_go_on(ending.start)?;
        let is_any_lost = self.expected.note_end(self.started_at..ending.start, ending.end, &self.scenario);
        self.coverage.note_if(is_any_lost, Exercised::UnstoredNewsLost);
        match error.filter(|_| self.expected.unclean_ends.last() != Some(&ending.end)) {
            Some(error) => {
                Err(Violation::new(Property::Liveness, ending.end, format!("with a healthy store, {error}")))
            }
            None => Ok(()),
        }
    }

    pub fn check_snapshot(&mut self, published: Published, estate: &Estate) -> Result<(), Violation> {
        let at = published.at;
        self.check_sweeps_go_on(at)?;
        let Some((_, watch)) = self.watches.get_mut(&published.cluster) else {
            return Err(Violation::new(Property::Liveness, at, format!("{} is swept after its removal", estate.name)));
        };
        watch.check(&published, estate, &self.coverage)?;
        for report in &published.reports {
            let broken = |what| Violation::new(Property::Figures, at, format!("{}: {what}", report.describe()));
            self.coverage.note_if(figures::check(report).map_err(broken)? > 0, Exercised::FigureInSentence);
        }
        let is_new_page = |alert: &Alert| {
            alert.group_id.is_some() && alert.is_firing_page() && !self.expected.records.contains_key(&alert.id)
        };
        let is_store_faulty = self.scenario.store_fault_at(at).is_some();
        self.coverage
            .note_if(is_store_faulty && published.alerts.iter().any(is_new_page), Exercised::PageDuringStoreFault);
        let is_last = at + self.scenario.poll_interval >= self.scenario.end;
        self.coverage.note_if(
            is_last && estate.groups.iter().any(|group| group.troubled_at.is_none()),
            Exercised::GroupThatStayedWell,
        );
        self.expected.note_snapshot(&published, self.scenario.config_at(at));
        Ok(())
    }

    /// Takes each receiver's bodies, with the times at which it accepted them.
    pub fn check_deliveries(&self, bodies: &[Vec<(Millis, String)>]) -> Result<(), Violation> {
        for (receiver, (name, kind)) in RECEIVERS.into_iter().enumerate() {
            let broken = |(at, what)| Violation::new(Property::Delivery, at, format!("{name} got {what}"));
            let messages = Messages::read(kind, &bodies[receiver]).map_err(broken)?;
            let has_digest = matches!(&messages, Messages::Slack(all) if all.iter().any(SlackMessage::is_digest));
            self.coverage.note_if(has_digest, Exercised::SlackDigest);
            Delivery { receiver, messages: &messages, expected: &self.expected, scenario: &self.scenario }.check()?;
        }
        Ok(())
    }

    fn check_sweeps_go_on(&self, now: Millis) -> Result<(), Violation> {
        for (cluster, (since, watch)) in &self.watches {
            let due = watch.last_sweep.unwrap_or(*since) + self.scenario.poll_interval + SWEEP_DELAY;
            if now > due {
                return Err(Violation::new(Property::Liveness, due, format!("{} is not swept", CLUSTERS[*cluster])));
            }
        }
        Ok(())
    }
}
