//! `kvouch doctor`.

use clap::Args;
use kvouch_kafka::Cluster;
use kvouch_kafka::doctor::Works;

use super::view::show_checkup;
use crate::config::BaseConfig;
use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;
use crate::flags::scope::ScopeArgs;

/// Lag can't be computed without these features. The others only add to a report.
const ESSENTIAL: [&str; 2] = ["commits", "offsets"];

#[derive(Debug, Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    scope: ScopeArgs,
}

impl DoctorArgs {
    pub async fn run(self, connect: &ConnectArgs, config: &BaseConfig, console: &mut Console) -> Result<Exit, Failure> {
        let target = connect.target(config)?;
        let checkup = Cluster::new(target.settings).check_up(&self.scope.scope()).await;
        show_checkup(console, &target.name, &checkup)?;
        if let Some(failure) = checkup.failure {
            return Err(failure.into());
        }
        let essential =
            || checkup.features.iter().filter(|feature| ESSENTIAL.contains(&feature.name)).map(|feature| feature.works);
        let unreachable = checkup.brokers.iter().any(|broker| broker.contact.is_err());
        Ok(if unreachable || essential().any(|works| matches!(works, Works::No | Works::Partly)) {
            Exit::Violation
        } else if essential().any(|works| works == Works::Unknown) {
            Exit::Inconclusive
        } else {
            Exit::Holds
        })
    }
}
