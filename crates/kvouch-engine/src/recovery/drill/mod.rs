//! Rehearses one run on a scratch topic, at a desk whose store and files are thrown away afterwards.

mod sink;
mod stage;

use std::sync::Arc;

use kvouch_core::Text;
use kvouch_core::alert::{AlertKind, AlertState};
use kvouch_core::recovery::RunAlerts;
use kvouch_core::recovery::drill::{LATER_SECONDS, Observed, Scenario};
use kvouch_core::recovery::replay::Hazard;
use kvouch_kafka::Cluster;

use self::stage::Stage;
use super::{CouldNotRun, ReplayOrder, Result, now};
use crate::runtime::RecoverySnapshot;

const BY: &str = "drill";

pub struct Drill {
    pub cluster_name: Text,
    pub cluster: Arc<Cluster>,
    pub topic: Text,
}

impl Drill {
    /// `scrape` writes the metrics as a server would.
    pub async fn rehearse(
        &self,
        scenario: Scenario,
        scrape: impl AsyncFnOnce(RecoverySnapshot) -> String,
    ) -> Result<Observed> {
        let (stage, id) = (Stage::set(self, scenario).await?, scenario.name());
        let (desk, contract) = (&stage.desk, stage.contract(self.write_events(scenario).await?)?);
        desk.plan(contract.clone()).await?;
        desk.start(contract, BY).await?;

        // Whoever subscribes by a pattern has had these made-up records once already.
        let order = ReplayOrder { by: BY.into(), execute: true, allow: vec![Hazard::OtherGroups, Hazard::Mirrors] };
        let taken = desk.take_up(&desk.preflight(id, &order).await?, &order).await?;
        let replay = desk.drive(taken).await?.replay;

        let sunk = self.consume(scenario).await?;
        stage.write_state(&sunk.balances)?;
        desk.ingest(sunk.decisions.into_bytes(), None).await?;
        let figures = desk.status(id, None).await?.figures;
        let verdict = desk.verdict(id, None, BY).await?.open().map_err(CouldNotRun)?.verdict;
        let snapshot = RecoverySnapshot::of_run(desk, id).await?;
        Ok(Observed {
            republished: replay.map(|progress| progress.republished),
            read_back: sunk.records,
            figures,
            alerts: alerts(&snapshot),
            metrics: scrape(snapshot).await,
            checks: verdict.checks,
            verdict: verdict.verdict,
            conditions: verdict.definition_of_done,
        })
    }
}

/// The rules are handed the time, so nothing is waited for. An alert fires at its second sample.
fn alerts(snapshot: &RecoverySnapshot) -> [Vec<AlertKind>; 2] {
    let (runs, mut rules): (Vec<_>, _) =
        (snapshot.runs.iter().map(|run| (&**run, None)).collect(), RunAlerts::default());
    [now(), now().plus(LATER_SECONDS)].map(|at| {
        rules.observe(&runs, at);
        rules.observe(&runs, at.plus(1.0));
        let firing = rules.active(at.plus(1.0)).into_iter().filter(|alert| alert.state == AlertState::Firing);
        firing.map(|alert| alert.kind).collect()
    })
}
