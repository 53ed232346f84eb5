//! The dry run, and the start of a run.

use std::sync::Arc;

use kvouch_core::recovery::{Act, Contract, DryRun, Frozen, Run, Status};
use kvouch_core::words;
use kvouch_kafka::Cluster;
use kvouch_store::{RunKey, RunPart};

use super::scan::Scanned;
use super::{BadInput, Desk, Refused, Result, json};

impl Desk {
    /// The dry run is noted, unless its run has started.
    pub async fn plan(&self, contract: Contract) -> Result<DryRun> {
        let (name, cluster) = self.cluster_of(&contract)?;
        let mut report = self.scan(&contract, (name, cluster), None).await?.report;
        let (key, run) = self.claim(&contract, name).await?;
        match run.frozen {
            Some(_) => {
                report.warnings.push(format!("run {} has started already, and its cohort stays as it is", contract.id))
            }
            None => drop(
                self.write(key, &Run { dry_run: Some(report.clone()), ..Run::new(contract, name.into()) }, None)
                    .await?,
            ),
        }
        Ok(report)
    }

    /// A start that is cut off leaves no run, and can be made again. So can one that has succeeded, to no effect.
    pub async fn start(&self, contract: Contract, by: &str) -> Result<Status> {
        let (name, cluster) = self.cluster_of(&contract)?;
        let (key, known) = self.claim(&contract, name).await?;
        let (id, is_same) = (contract.id.clone(), known.contract == contract && known.cluster == name);
        match known.frozen {
            Some(_) if is_same => return self.status(&id, None).await,
            Some(_) => {
                return Err(BadInput(format!(
                    "run {id} has started with another contract: give this one an `id` of its own"
                )));
            }
            None if contract.safety.dry_run_required && !(is_same && known.dry_run.is_some()) => {
                let why = if known.dry_run.is_some() {
                    "the contract has changed since its dry run"
                } else {
                    "the contract has had no dry run"
                };
                return Err(BadInput(format!("{why}, and requires one: run `kvouch recovery plan` on it first")));
            }
            None => {}
        }
        let mut run = Run { dry_run: known.dry_run.filter(|_| is_same), ..Run::new(contract, name.into()) };
        // This clears what an earlier try has left, and stops one that is still at it.
        let key = self.write(key, &run, None).await?;
        let Scanned { report, cohort, hashed_with } = self.scan(&run.contract, (name, cluster), Some(key)).await?;
        let is_replaced = run.dry_run.as_ref().is_some_and(|dry_run| dry_run.topic_id != report.topic_id);
        if let Some(why) = report
            .refusal()
            .or_else(|| is_replaced.then(|| "the topic has been created again since the dry run".into()))
        {
            self.write(key, &run, None).await?;
            return Err(Refused(format!(
                "{why}; nothing was started. `kvouch recovery plan` accounts for every offset"
            )));
        }
        run.acts.push(Act { at: report.planned_at, by: by.into(), action: "started".into(), note: None });
        run.frozen = Some(Frozen { scan: report, hashed_with });
        self.write(key, &run, Some((RunPart::Cohort, cohort.to_bytes()))).await?;
        self.status(&id, None).await
    }

    /// Also checks the contract.
    fn cluster_of(&self, contract: &Contract) -> Result<(&str, &Arc<Cluster>)> {
        contract.check().map_err(BadInput)?;
        self.catalogue.serves(contract)?;
        let found = match &contract.source.cluster {
            Some(name) => self.clusters.get_key_value(name.as_str()),
            None => self.clusters.first_key_value().filter(|_| self.clusters.len() == 1),
        };
        let unknown = || {
            BadInput(format!(
                "the contract's `source.cluster` must be one of {}",
                words::list_all(self.clusters.keys())
            ))
        };
        found.map(|(name, cluster)| (&**name, cluster)).ok_or_else(unknown)
    }

    async fn claim(&self, contract: &Contract, cluster: &str) -> Result<(RunKey, Run)> {
        self.store.create_run(&contract.id, json(&Run::new(contract.clone(), cluster.into()))).await?;
        self.read(&contract.id).await?.ok_or_else(|| super::damaged("document", "it is gone"))
    }
}
