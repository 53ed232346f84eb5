//! `kvouch recovery drill`.

use std::sync::Arc;

use clap::Args;
use kvouch_core::recovery::drill::{Comparison, Observed, Scenario, all_agree};
use kvouch_engine::recovery::Drill;
use kvouch_kafka::{Cluster, ScratchTopic};

use super::context::Context;
use super::drill_view::{DrillPlan, show_drill, show_drill_plan};
use super::metrics::of_run;
use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::signals::Stop;

const PARTITIONS: i32 = 2;
const USUAL_REPLICAS: usize = 3;

#[derive(Debug, Args)]
pub struct DrillArgs {
    /// Create the scratch topic and write to it. Without this, only the plan is shown
    #[arg(long)]
    execute: bool,
    /// Do not delete the scratch topic afterwards
    #[arg(long)]
    keep: bool,
}

impl DrillArgs {
    pub async fn run(self, context: &Context<'_>, console: &mut Console) -> Result<Exit, Failure> {
        let target = context.flags.target(&context.config()?.base)?;
        let cluster = Arc::new(Cluster::new(target.settings));
        let replicas = cluster.topology(Some(&[])).await?.brokers.len().min(USUAL_REPLICAS) as i16;
        let mut scratch = ScratchTopic::new(PARTITIONS, replicas);
        let drill = Drill { cluster_name: target.name.into(), cluster, topic: scratch.name().clone() };
        let plan = DrillPlan::new(&drill, (PARTITIONS, replicas), self.keep);
        show_drill_plan(console, &plan)?;
        if !self.execute {
            console.warn("nothing was written: add --execute");
            return Ok(Exit::Holds);
        }

        // A signal waits for the creation to end, since a deletion could otherwise overtake it.
        let mut stop = Stop::listen_also(Some(tokio::signal::unix::SignalKind::hangup()))?;
        let rehearsed = match scratch.create(&drill.cluster).await {
            Ok(()) => stop.unless_stopped(rehearse(&drill)).await,
            Err(error) => Some(Err(error.into())),
        };
        let deleted = if self.keep { Ok(false) } else { scratch.delete(&drill.cluster).await };
        if let Err(error) = &deleted {
            console.warn(&format!("topic {} may be left, so delete it yourself: {error}", drill.topic));
        }
        let comparisons = rehearsed.ok_or_else(|| Failure::could_not_run("the drill was interrupted"))??;
        show_drill(console, &plan, &comparisons, matches!(deleted, Ok(true)))?;
        Ok(match (all_agree(&comparisons), deleted) {
            (false, _) => Exit::Violation,
            (true, Err(_)) => Exit::CouldNotRun,
            (true, Ok(_)) => Exit::Holds,
        })
    }
}

async fn rehearse(drill: &Drill) -> Result<Vec<Comparison>, Failure> {
    let mut comparisons = Vec::new();
    for scenario in Scenario::ALL {
        // Whatever a step says of its input, that was the drill's and not the user's.
        let failed = |error| Failure::could_not_run(error).about(&format!("the {} run", scenario.name()));
        let (observed, run) = drill.rehearse(scenario).await.map_err(failed)?;
        comparisons.extend(scenario.compare(&Observed { metrics: of_run(run).await, ..observed }));
    }
    Ok(comparisons)
}
