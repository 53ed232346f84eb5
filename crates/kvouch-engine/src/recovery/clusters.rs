//! The clusters that runs read and write.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::log::Bounds;
use kvouch_core::{Text, words};
use kvouch_kafka::{Cluster, Error, ScanOptions, Topology};

use super::{BadInput, Result};
use crate::scan::Scanner;

#[derive(Clone, Default)]
pub(super) struct Clusters(pub Arc<BTreeMap<Text, Arc<Cluster>>>);

impl Clusters {
    pub fn get(&self, name: &str) -> Result<&Arc<Cluster>> {
        self.0.get(name).ok_or_else(|| match self.0.is_empty() {
            true => BadInput(format!("cluster {name} was not given: name it with -b or --config")),
            false => BadInput(format!("cluster {name} is not among {}", words::list_all(self.0.keys()))),
        })
    }
}

/// A topology of one topic alone, so that a partition's index is its number, and the bounds of each partition.
pub(super) async fn open_topic(cluster: &Cluster, name: &str) -> Result<(Arc<Topology>, Vec<Result<Bounds, Error>>)> {
    cluster.reconnect().await;
    let topology = cluster.topology(Some(&[name.into()])).await?;
    let bounds = cluster.log_bounds(&topology, topology.whole_topic(name)?).await;
    Ok((Arc::new(topology), bounds))
}

/// Options for a scan that must not move the progress bar.
pub(super) fn unmetered(cluster: &Cluster) -> ScanOptions {
    Scanner::default().options(cluster, None)
}
