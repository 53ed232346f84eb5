//! `kvouch replicas`.

use std::time::Duration;

use clap::Args;
use kvouch_core::replicas::Verdict;
use kvouch_engine::replicas::{Evaluation, ReplicaWatcher};
use kvouch_kafka::Cluster;

use super::json::LogJson;
use super::table::render;
use crate::config::BaseConfig;
use crate::console::{Console, Format};
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;
use crate::flags::scope::TopicArgs;
use crate::watch::sampling::SamplingArgs;
use crate::watch::view::{Frame, View};

#[derive(Debug, Args)]
pub struct ReplicasArgs {
    /// Also list the partitions that need no attention (JSON always does)
    #[arg(short, long, help_heading = None)]
    all: bool,
    #[command(flatten)]
    topics: TopicArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
}

impl ReplicasArgs {
    pub async fn run(self, connect: &ConnectArgs, config: &BaseConfig, console: &mut Console) -> Result<Exit, Failure> {
        let target = connect.target(config)?;
        let mut sampler = self.sampling.start(Duration::ZERO)?;
        let mut watcher = ReplicaWatcher::new(Cluster::new(target.settings).into(), self.topics.selection());
        let mut view = View::new(target.name, self.sampling.watch);

        let first = sampler.first(watcher.poll_until_decided()).await;
        let mut latest = first.ok_or_else(|| Failure::could_not_run("stopped before the first answer"))?;
        if let Some(error) = latest.outage {
            return Err(error.into());
        }
        let progress = console.progress(sampler.sample());
        while !console.is_closed() {
            if self.sampling.watch {
                show(&mut view, console, &latest, self.all)?;
            }
            let Some(next) = sampler.next(watcher.poll()).await else { break };
            latest = next;
        }
        drop(progress);
        if !self.sampling.watch {
            show(&mut view, console, &latest, self.all)?;
        }
        Ok(match latest.verdict() {
            Verdict::Ok | Verdict::Warning => Exit::Holds,
            Verdict::Unknown => Exit::Inconclusive,
            Verdict::Violation => Exit::Violation,
        })
    }
}

fn show(view: &mut View, console: &mut Console, evaluation: &Evaluation, all: bool) -> Result<(), Failure> {
    let Evaluation { at, findings, notices, outage } = evaluation;
    if console.format == Format::Json {
        console.json_lines(findings.reports.iter().map(|report| LogJson::new(&view.cluster, report)))?;
    }
    let frame = Frame { at: *at, outage: outage.as_ref(), notices, alerts: &findings.alerts };
    view.finish(console, frame, || (String::new(), render(&findings.reports, all)))
}
