//! Builds the services, and holds them together.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::Text;
use kvouch_core::recovery::Watched;
use kvouch_kafka::Cluster;
use kvouch_store::Store;

use super::actions::Actions;
use super::clusters::Clusters;
use super::cohorts::Cohorts;
use super::decisions::Decisions;
use super::replay::Replays;
use super::runs::Runs;
use super::stamped::{Selection, Stamped, stamped};
use super::verdicts::Verdicts;
use super::{Catalogue, Result};
use crate::scan::Scanner;

/// A handle that is cheap to clone.
#[derive(Clone)]
pub struct Recoveries {
    pub runs: Runs,
    pub cohorts: Cohorts,
    pub decisions: Decisions,
    pub verdicts: Verdicts,
    pub actions: Actions,
    pub replays: Replays,
    /// Counts the records that a dry run, a start or a replay has got through.
    pub scanner: Arc<Scanner>,
    pub(super) clusters: Clusters,
}

impl Recoveries {
    /// `clusters` are those that a contract may name.
    pub fn new(store: Store, catalogue: impl Into<Arc<Catalogue>>, clusters: BTreeMap<Text, Arc<Cluster>>) -> Self {
        let clusters = Clusters(Arc::new(clusters));
        let runs = Runs { store, catalogue: catalogue.into(), clusters: clusters.clone() };
        let (verdicts, scanner) =
            (Verdicts { runs: runs.clone(), clusters: clusters.clone() }, Arc::<Scanner>::default());
        let actions = Actions { runs: runs.clone(), verdicts: verdicts.clone() };
        let cohorts = Cohorts { runs: runs.clone(), clusters: clusters.clone(), scanner: scanner.clone() };
        let replays = Replays {
            runs: runs.clone(),
            actions: actions.clone(),
            clusters: clusters.clone(),
            scanner: scanner.clone(),
        };
        Self {
            decisions: Decisions { runs: runs.clone() },
            runs,
            cohorts,
            verdicts,
            actions,
            replays,
            scanner,
            clusters,
        }
    }

    /// What a server that watches the run would know of it.
    pub async fn watched(&self, id: &str) -> Result<Arc<Watched>> {
        self.runs.watched(&self.runs.started(id).await?, None).await.map(Arc::new)
    }

    /// The committed records of a topic in a span of time or a range of offsets.
    pub async fn stamped(&self, cluster: &str, topic: &str, selection: Selection) -> Result<Stamped> {
        stamped(self.clusters.get(cluster)?, topic, selection).await
    }
}
