//! `kvouch recovery`.

use kvouch_core::recovery::{SourceRange, State, Status};
use kvouch_engine::recovery::{Action, ActionRequest};

use super::args::{RecoveryArgs, RecoveryCommand, VerdictArgs};
use super::client::Client;
use super::common_args::{ActionArgs, BackendArgs};
use super::context::Context;
use super::files::{contract_text, write_file};
use super::view::{show_dry_run, show_runs, show_status, show_verdict};
use super::{contracts, mismatches};
use crate::console::Console;
use crate::exit::{Exit, Failure};

impl RecoveryArgs {
    pub async fn run(self, context: &Context<'_>, console: &mut Console) -> Result<Exit, Failure> {
        let (backend, by) = (&self.backend, self.backend.by());
        let (ActionArgs { run, note }, action) = match self.command {
            RecoveryCommand::Plan { contract, findings } if findings.from_findings.is_some() => {
                return contracts::draft(&findings, contract.as_deref(), backend, context, console).await;
            }
            RecoveryCommand::Plan { contract, .. } => {
                let contract = contracts::read(&contract.unwrap_or_default())?;
                let report = Client::for_contract(backend, context, &contract).await?.plan(contract).await?;
                show_dry_run(console, &report)?;
                return Ok(report.verdict().into());
            }
            RecoveryCommand::Start { contract, repair } if repair.from_check.is_some() => {
                return repair.run(contract, backend, context, console).await;
            }
            RecoveryCommand::Start { contract, .. } => {
                let contract = contracts::read(&contract.unwrap_or_default())?;
                let status = Client::for_contract(backend, context, &contract).await?.start(contract, &by).await?;
                return show_status_and_warn(console, &status).map(|()| Exit::Holds);
            }
            RecoveryCommand::Replay { run, replay } => return replay.run(&run, backend, context, console).await,
            RecoveryCommand::Drill(args) => return args.run(context, console).await,
            RecoveryCommand::Ingest(args) => return args.run(backend, context, console).await,
            RecoveryCommand::Status { run: None, .. } => {
                return show_runs(console, &Client::open(backend, context).await?.runs().await?).map(|()| Exit::Holds);
            }
            RecoveryCommand::Status { run: Some(run), group } => {
                let status = Client::for_run(backend, context, &run, false).await?.status(&run, group, true).await?;
                return show_status_and_warn(console, &status).map(|()| Exit::Holds);
            }
            RecoveryCommand::Verdict(args) => return verdict(args, backend, context, console).await,
            RecoveryCommand::Verify(args) => return args.run(context, console),
            RecoveryCommand::Assign { args, owner, records, event_id, .. } => (
                args,
                Action::Assign {
                    owner,
                    ranges: records.into_iter().map(SourceRange::from).collect(),
                    event_ids: event_id,
                },
            ),
            RecoveryCommand::Except { args, check, name, key_hash } => {
                (args, Action::Except { check, name, key_hashes: key_hash })
            }
            RecoveryCommand::Mismatches { run } => return mismatches::list(&run, backend, context, console).await,
            RecoveryCommand::Waive { args, gap } => (args, Action::Waive { gap }),
            RecoveryCommand::Amend { args, check } => (args, Action::Amend { check }),
            RecoveryCommand::Approve(args) => (args, Action::Approve),
            RecoveryCommand::Stop(args) => (args, Action::Stop),
            RecoveryCommand::Resume { args: ActionArgs { run, note }, replay } if replay.execute => {
                let client = Client::open(backend, context).await?;
                if client.status(&run, None, false).await?.state == State::Stopped {
                    client.act(&run, ActionRequest { by, note, action: Action::Resume }).await?;
                }
                return replay.run(&run, backend, context, console).await;
            }
            RecoveryCommand::Resume { replay, .. } if !replay.allow.is_empty() => {
                return Err(Failure::bad_input("--allow is for a replay, which `resume` makes only with --execute"));
            }
            RecoveryCommand::Resume { args, .. } => (args, Action::Resume),
            RecoveryCommand::Close(args) => return args.run(backend, context, console).await,
            RecoveryCommand::Purge(args) => return args.run(backend, context, console).await,
        };
        let status =
            Client::for_run(backend, context, &run, false).await?.act(&run, ActionRequest { by, note, action }).await?;
        show_status(console, &status).map(|()| Exit::Holds)
    }
}

pub(super) fn show_status_and_warn(console: &mut Console, status: &Status) -> Result<(), Failure> {
    if !status.watched && status.state != State::Closed {
        let (run, advice) = (&status.run_id, "run `kvouch serve` on the same store and cluster");
        console.warn(&format!("no server watches run {run}, so nothing will page if it is late: {advice}"));
    }
    show_status(console, status)
}

async fn verdict(
    args: VerdictArgs,
    backend: &BackendArgs,
    context: &Context<'_>,
    console: &mut Console,
) -> Result<Exit, Failure> {
    args.files.refuse_others(&args.run)?;
    let client = Client::for_run(backend, context, &args.run, false).await?;
    let file = client.verdict(&args.run, args.group, &backend.by()).await?;
    let evidence = file.open().map_err(Failure::could_not_run)?;
    show_verdict(console, &evidence.verdict)?;
    args.files.write(&file)?;
    match args.leftover.map(|path| (path, evidence.leftover())) {
        Some((path, Some(contract))) => write_file(&path, contract_text(&contract)?, false)?,
        Some((path, None)) => console.warn(&format!("no record is left over, so {} was not written", path.display())),
        None => {}
    }
    Ok(evidence.verdict.verdict.weight().into())
}
