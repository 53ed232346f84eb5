//! `kvouch recovery replay`: the preflight and, with `--execute`, the replay.

use std::time::Duration;

use clap::Args;
use kvouch_core::recovery::replay::Preflight;
use kvouch_core::recovery::{Hazard, ReplayState, Status};
use kvouch_engine::recovery::ReplayRequest;
use kvouch_engine::scan::Scanner;

use super::client::Client;
use super::common_args::BackendArgs;
use super::context::Context;
use super::preflight_view::show_preflight;
use super::view::show_status;
use crate::console::Console;
use crate::console::progress::with_progress;
use crate::exit::{Exit, Failure};

const RUN_AGAIN: &str = "the same command carries on, and sends nothing twice";
const ASK_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
pub struct ReplayArgs {
    /// Write to Kafka
    #[arg(long)]
    pub execute: bool,
    /// Go ahead in spite of other-groups, mirrors, newer-records, replayed-before, unread, duplicates, gone, partitions or resend; with commas between
    #[arg(long, value_name = "HAZARD", value_delimiter = ',')]
    pub allow: Vec<Hazard>,
    /// Send no record whose key has a newer one. Those records count as skipped
    #[arg(long)]
    pub latest_per_key: bool,
}

impl ReplayArgs {
    pub async fn run(
        self,
        id: &str,
        backend: &BackendArgs,
        context: &Context<'_>,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let client = Client::for_run(backend, context, id, true).await?;
        let request = ReplayRequest {
            by: backend.by(),
            execute: self.execute,
            allow: self.allow,
            latest_per_key: self.latest_per_key,
        };
        let plan = client.preflight(id, &request).await?;
        show_preflight(console, &plan, request.execute)?;
        if !request.execute {
            return Ok(plan.verdict().into());
        }
        if !plan.ready {
            return Err(
                Failure::refused("nothing was replayed").hint(format!("to go ahead, pass {}", plan.way_ahead()))
            );
        }
        let status = match &client {
            Client::Direct(direct) => {
                let driving = direct.replays.drive(direct.replays.claim(&plan, &request).await?);
                with_progress(id, &direct.scanner, driving)
                    .await
                    .map_err(|error| Failure::from(error).hint(RUN_AGAIN))?
            }
            Client::Server(_) => follow(&client, &plan).await?,
        };
        show_status(console, &status)?;
        let progress = status.replay.ok_or_else(|| Failure::could_not_run("the run has no replay"))?;
        let why = progress.reason.unwrap_or_default();
        match progress.state {
            ReplayState::Finished
                if progress.raced.is_empty() && progress.held.iter().all(|held| !held.reason.is_fault()) =>
            {
                Ok(Exit::Holds)
            }
            ReplayState::Finished => Ok(Exit::Violation),
            ReplayState::Stopped => Err(Failure::refused(format!("the replay has stopped: {why}"))
                .hint(format!("`kvouch recovery resume {id} --execute` goes on"))),
            ReplayState::Interrupted | ReplayState::Sending => Err(Failure::could_not_run(why).hint(RUN_AGAIN)),
        }
    }
}

/// Shows a server's replay until it ends. The replay goes on if this command is killed.
async fn follow(client: &Client, plan: &Preflight) -> Result<Status, Failure> {
    let scanner = Scanner::default();
    scanner.expect(plan.to_send);
    let asking = async {
        loop {
            let status = client.status(&plan.run_id, None, false).await?;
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
