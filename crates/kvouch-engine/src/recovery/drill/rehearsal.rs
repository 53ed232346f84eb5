//! Takes one run of a drill from its records to its verdict.

use std::sync::Arc;

use kvouch_core::Text;
use kvouch_core::alert::{AlertKind, AlertState};
use kvouch_core::recovery::drill::{LATER_SECONDS, Observed, Scenario};
use kvouch_core::recovery::{Hazard, RunAlerts, Watched};
use kvouch_kafka::Cluster;

use super::consumer::consume;
use super::sandbox::{BY, Sandbox, contract, write_events};
use crate::recovery::runs::now;
use crate::recovery::{ReplayRequest, Result};

pub struct Drill {
    pub cluster_name: Text,
    pub cluster: Arc<Cluster>,
    pub topic: Text,
}

impl Drill {
    /// The observed `metrics` are left empty, for the caller to write from the watched run as a server would.
    pub async fn rehearse(&self, scenario: Scenario) -> Result<(Observed, Arc<Watched>)> {
        let (Self { cluster_name, cluster, topic }, id) = (self, scenario.name());
        let sandbox = Sandbox::new(cluster_name, cluster, topic, scenario).await?;
        let (recoveries, offsets) = (&sandbox.recoveries, write_events(cluster, topic, scenario).await?);
        let (contract, replays) = (contract(id, cluster_name, topic, offsets)?, &recoveries.replays);
        recoveries.cohorts.plan(contract.clone()).await?;
        recoveries.cohorts.start(contract, &BY.into()).await?;

        // Whoever subscribes by a pattern has had these made-up records once already, and a balance is a sum in any order.
        let request = ReplayRequest {
            by: BY.into(),
            execute: true,
            latest_per_key: false,
            allow: vec![Hazard::OtherGroups, Hazard::Mirrors, Hazard::NewerRecords],
        };
        let claimed = replays.claim(&replays.preflight(id, &request).await?, &request).await?;
        let replay = replays.drive(claimed).await?.replay;

        let consumed = consume(cluster, topic, scenario).await?;
        sandbox.write_state(&consumed.balances)?;
        recoveries.decisions.ingest(consumed.decisions.into_bytes(), None).await?;
        let figures = recoveries.runs.status(id, None).await?.figures;
        let verdict = recoveries.verdicts.verdict(id, None, &BY.into()).await?.open()?.verdict;
        let watched = recoveries.watched(id).await?;
        let observed = Observed {
            republished: replay.map(|progress| progress.republished),
            read_back: consumed.records,
            figures,
            alerts: alerts(&watched),
            metrics: String::new(),
            checks: verdict.checks,
            verdict: verdict.verdict,
            conditions: verdict.definition_of_done,
        };
        Ok((observed, watched))
    }
}

/// The rules are handed the time, so nothing is waited for. An alert fires at its second sample.
fn alerts(run: &Watched) -> [Vec<AlertKind>; 2] {
    let (runs, mut rules) = ([(run, None)], RunAlerts::default());
    [now(), now().plus(LATER_SECONDS)].map(|at| {
        rules.observe(&runs, at);
        rules.observe(&runs, at.plus(1.0));
        let firing = rules.active(at.plus(1.0)).into_iter().filter(|alert| alert.state == AlertState::Firing);
        firing.map(|alert| alert.kind).collect()
    })
}
