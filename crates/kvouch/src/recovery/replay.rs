//! `kvouch recovery replay`: the preflight and, with `--execute`, the replay.

use std::time::Duration;

use clap::Args;
use kvouch_core::recovery::Status;
use kvouch_core::recovery::replay::{Hazard, Preflight, ReplayState};
use kvouch_engine::recovery::ReplayOrder;
use kvouch_engine::scan::Scanner;

use super::args::Whereabouts;
use super::context::Context;
use super::counter::Counter;
use super::replay_view::show_preflight;
use super::unwatched::told;
use crate::console::Console;
use crate::console::progress::with_progress;
use crate::exit::{Exit, Failure};

const ASK_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
pub struct ReplayArgs {
    /// Write to Kafka
    #[arg(long)]
    pub execute: bool,
    /// Go ahead in spite of other-groups, mirrors, newer-records, replayed-before, gone or resend; with commas between
    #[arg(long, value_name = "HAZARD", value_delimiter = ',')]
    pub allow: Vec<Hazard>,
}

impl ReplayArgs {
    pub async fn run(
        self,
        id: &str,
        place: &Whereabouts,
        context: &Context<'_>,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let counter = Counter::for_run(place, context, id, true).await?;
        let order = ReplayOrder { by: place.by(), execute: self.execute, allow: self.allow };
        let plan: Preflight = match &counter {
            Counter::Own(desk) => with_progress("preflight", &desk.scanner, desk.preflight(id, &order)).await?,
            Counter::Server(server) => {
                server.post(&["recoveries", id, "replay"], &[], &serde_json::json!(order)).await?
            }
        };
        show_preflight(console, &plan, order.execute)?;
        if !order.execute {
            return Ok(plan.verdict().into());
        }
        if !plan.ready {
            return Err(Failure::refused("nothing was replayed").hint(format!("`{}` goes ahead even so", plan.flag())));
        }
        let status = match &counter {
            Counter::Own(desk) => {
                let taken = desk.take_up(&plan, &order).await?;
                with_progress(id, &desk.scanner, desk.drive(taken)).await.map_err(|error| {
                    Failure::from(error).hint("the same command carries on, and sends nothing twice")
                })?
            }
            Counter::Server(_) => follow(&counter, &plan).await?,
        };
        told(console, &status)?;
        let progress = status.replay.ok_or_else(|| Failure::could_not_run("the run has no replay"))?;
        let why = progress.reason.unwrap_or_default();
        match progress.state {
            ReplayState::Finished if progress.held.iter().all(|held| !held.reason.is_fault()) => Ok(Exit::Holds),
            ReplayState::Finished => Ok(Exit::Violation),
            ReplayState::Stopped => Err(Failure::refused(format!("the replay has stopped: {why}"))
                .hint(format!("`kvouch recovery resume {id} --execute` goes on"))),
            ReplayState::Interrupted | ReplayState::Sending => {
                Err(Failure::could_not_run(why).hint("the same command carries on, and sends nothing twice"))
            }
        }
    }
}

/// Until the server has ended it. It goes on there if we are killed.
async fn follow(counter: &Counter, plan: &Preflight) -> Result<Status, Failure> {
    let scanner = Scanner::default();
    scanner.expect(plan.to_send);
    let asking = async {
        loop {
            let status = counter.status(&plan.run_id, None, false).await?;
            let Some(progress) = status.replay.as_ref().filter(|progress| progress.state == ReplayState::Sending)
            else {
                return Ok(status);
            };
            scanner.meter.count(progress.republished.saturating_sub(plan.republished + scanner.meter.offsets()), 0);
            tokio::time::sleep(ASK_EVERY).await;
        }
    };
    with_progress(&plan.run_id, &scanner, asking).await
}
