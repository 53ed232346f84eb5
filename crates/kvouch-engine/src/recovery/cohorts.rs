//! Finds a contract's cohort in a dry run, and freezes it when the run starts.

use std::sync::Arc;

use kvouch_core::coverage::What;
use kvouch_core::recovery::{Actor, Contract, DryRun, Frozen, Records, Run, Status};
use kvouch_core::words;
use kvouch_kafka::Cluster;
use kvouch_store::{RunKey, RunPart};

use super::clusters::Clusters;
use super::cohort_scan::{Scanned, scan};
use super::runs::{Runs, json};
use super::{BadInput, Refused, Result, damaged};
use crate::scan::Scanner;

#[derive(Clone)]
pub struct Cohorts {
    pub(super) runs: Runs,
    pub(super) clusters: Clusters,
    pub(super) scanner: Arc<Scanner>,
}

impl Cohorts {
    /// The dry run is noted, unless its run has started.
    pub async fn plan(&self, contract: Contract) -> Result<DryRun> {
        let (name, cluster) = self.cluster_of(&contract)?;
        let mut report = scan(&self.runs, &self.scanner, &contract, (name, cluster), None).await?.frozen.scan;
        report.warnings.extend(unprovable(&contract));
        let (key, run) = self.read_or_create(&contract, name).await?;
        if run.frozen.is_some() {
            report.warnings.push(format!("run {} has started already, and its cohort stays as it is", contract.id));
        } else {
            self.runs
                .write(key, &Run { dry_run: Some(report.clone()), ..Run::new(contract, name.into()) }, None)
                .await?;
        }
        Ok(report)
    }

    /// A start that is cut off leaves no run, and can be made again. To repeat a start that has succeeded does nothing.
    pub async fn start(&self, contract: Contract, by: &Actor) -> Result<Status> {
        let (name, cluster) = self.cluster_of(&contract)?;
        let (key, known) = self.read_or_create(&contract, name).await?;
        if contract.expectations.expected_record_count == 0 {
            let found = known.dry_run.map(|dry_run| format!("; the last dry run found {}", dry_run.tally.selected));
            return Err(BadInput(format!(
                "the contract needs `expectations.expected_record_count`, above 0{}",
                found.unwrap_or("; `kvouch recovery plan` prints it".into())
            )));
        }
        // To add the count that a dry run has found is no change.
        let mut planned = known.contract.clone();
        if let (0, Some(dry_run)) = (planned.expectations.expected_record_count, &known.dry_run) {
            planned.expectations.expected_record_count = dry_run.tally.selected;
        }
        let (id, is_same) = (contract.id.clone(), planned == contract && known.cluster == name);
        if known.frozen.is_some() {
            let other = || format!("run {id} has started with another contract: give this one an `id` of its own");
            return if is_same { self.runs.status(&id, None).await } else { Err(BadInput(other())) };
        }
        if contract.safety.dry_run_required && !(is_same && known.dry_run.is_some()) {
            let why = if known.dry_run.is_some() { "has changed since its dry run" } else { "has had no dry run" };
            let advice = "run `kvouch recovery plan` on it first";
            return Err(BadInput(format!("the contract {why}, and requires one: {advice}")));
        }
        let mut run = Run { dry_run: known.dry_run.filter(|_| is_same), ..Run::new(contract, name.into()) };
        // This clears what an earlier try has left, and stops a try that is still under way.
        let key = self.runs.write(key, &run, None).await?;
        let Scanned { frozen, cohort } =
            scan(&self.runs, &self.scanner, &run.contract, (name, cluster), Some(key)).await?;
        let report = &frozen.scan;
        let is_replaced = run.dry_run.as_ref().is_some_and(|dry_run| dry_run.topic_id != report.topic_id);
        let replaced = || is_replaced.then(|| "the topic has been created again since the dry run".into());
        if let Some(why) = report.refusal().or_else(replaced) {
            self.runs.write(key, &run, None).await?;
            let advice = "`kvouch recovery plan` accounts for every offset";
            return Err(Refused(format!("{why}; nothing was started. {advice}")));
        }
        run.acts.push(by.act(report.planned_at, "started", None));
        let catalogue = &self.runs.catalogue;
        let mut duplicates = Vec::new();
        for event in self.runs.store.duplicated_events(key).await?.chunk_by(|one, other| one.1 == other.1) {
            let records = duplicates.push_mut(Records::default());
            event.iter().for_each(|((partition, offset), _)| records.insert(*partition, *offset));
        }
        run.frozen = Some(Frozen {
            duplicates,
            checks: catalogue.definitions(&run.contract)?,
            requires_approver: catalogue.sign_off.requires_approver,
            requires_signature: catalogue.sign_off.signing_key.is_some(),
            ..frozen
        });
        self.runs.write(key, &run, Some((RunPart::Cohort, cohort.to_bytes()))).await?;
        self.runs.status(&id, None).await
    }

    /// Checks the contract, and finds its cluster.
    fn cluster_of(&self, contract: &Contract) -> Result<(&str, &Arc<Cluster>)> {
        contract.check().map_err(|error| BadInput(error.to_string()))?;
        self.runs.catalogue.serves(contract)?;
        let found = match &contract.source.cluster {
            Some(name) => self.clusters.0.get_key_value(name.as_str()),
            None => self.clusters.0.first_key_value().filter(|_| self.clusters.0.len() == 1),
        };
        let known = words::list_all(self.clusters.0.keys());
        let unknown = || BadInput(format!("the contract's `source.cluster` must be one of {known}"));
        found.map(|(name, cluster)| (&**name, cluster)).ok_or_else(unknown)
    }

    async fn read_or_create(&self, contract: &Contract, cluster: &str) -> Result<(RunKey, Run)> {
        self.runs.store.create_run(&contract.id, json(&Run::new(contract.clone(), cluster.into()))).await?;
        self.runs.read(&contract.id).await?.ok_or_else(|| damaged("document", "it is gone"))
    }
}

/// A contract can't be changed once its run has started, so this is said before.
fn unprovable(contract: &Contract) -> Option<String> {
    let is_waived = contract.waivers(&[]).iter().any(|waiver| waiver.what == What::State.name());
    let advice = "name one in `reconciliation.checks`, or add `waive: { state: REASON }`";
    (contract.own_checks().next().is_none() && !is_waived)
        .then(|| format!("the contract has no check of the state, so its run can't be proven: {advice}"))
}
