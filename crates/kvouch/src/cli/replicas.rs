//! `kvouch replicas`.

use std::time::Duration;

use clap::Args;
use kvouch_core::replicas::Verdict;
use kvouch_engine::replicas::ReplicaWatcher;
use kvouch_kafka::Cluster;

use super::connect::ConnectArgs;
use super::pace::PaceArgs;
use super::scope::TopicArgs;
use crate::exit::{Exit, Failure};
use crate::output::{Console, View};

#[derive(Debug, Args)]
pub struct ReplicasArgs {
    /// Also list the partitions that need no attention (JSON always does)
    #[arg(short, long, help_heading = None)]
    all: bool,
    #[command(flatten)]
    topics: TopicArgs,
    #[command(flatten)]
    pace: PaceArgs,
}

impl ReplicasArgs {
    pub async fn run(self, connect: &ConnectArgs, console: &mut Console) -> Result<Exit, Failure> {
        let target = connect.target(&connect.config()?)?;
        let mut pace = self.pace.start(Duration::ZERO)?;
        let mut watcher = ReplicaWatcher::new(Cluster::new(target.settings).into(), self.topics.selection());
        let mut view = View::new(target.name, self.pace.watch);

        let first = pace.first(watcher.poll_until_decided()).await;
        let mut latest = first.ok_or_else(|| Failure::could_not_run("stopped before the first answer"))?;
        if let Some(error) = latest.outage {
            return Err(error.into());
        }
        let progress = console.progress(pace.sample());
        while !console.is_closed() {
            if self.pace.watch {
                view.replicas(console, &latest, self.all)?;
            }
            let Some(next) = pace.next(watcher.poll()).await else { break };
            latest = next;
        }
        drop(progress);
        if !self.pace.watch {
            view.replicas(console, &latest, self.all)?;
        }
        Ok(match latest.verdict() {
            Verdict::Ok | Verdict::Warning => Exit::Holds,
            Verdict::Unknown => Exit::Inconclusive,
            Verdict::Violation => Exit::Violation,
        })
    }
}
