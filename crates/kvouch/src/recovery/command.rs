//! `kvouch recovery`.

use kvouch_core::recovery::{SourceRange, State};
use kvouch_engine::recovery::{Action, Order};

use super::args::{Acting, RecoveryArgs, RecoveryCommand, VerdictArgs, Whereabouts};
use super::context::Context;
use super::contracts;
use super::counter::Counter;
use super::files::{contract_text, write_file};
use super::unwatched::{told, warn_unwatched};
use super::view::{show_dry_run, show_runs, show_verdict};
use crate::console::Console;
use crate::exit::{Exit, Failure};

impl RecoveryArgs {
    pub async fn run(self, context: &Context<'_>, console: &mut Console) -> Result<Exit, Failure> {
        let (place, by) = (&self.place, self.place.by());
        let (Acting { run, note }, action) = match self.command {
            RecoveryCommand::Plan { contract, findings } if findings.from_findings.is_some() => {
                return contracts::draft(&findings, contract.as_deref(), place, context, console).await;
            }
            RecoveryCommand::Plan { contract, .. } => {
                let contract = contracts::read(&contract.unwrap_or_default())?;
                let report = Counter::for_contract(place, context, &contract).await?.plan(contract).await?;
                show_dry_run(console, &report)?;
                return Ok(report.verdict().into());
            }
            RecoveryCommand::Start { contract } => {
                let contract = contracts::read(&contract)?;
                let status = Counter::for_contract(place, context, &contract).await?.start(contract, &by).await?;
                return told(console, &status).map(|()| Exit::Holds);
            }
            RecoveryCommand::Replay { run, replay } => return replay.run(&run, place, context, console).await,
            RecoveryCommand::Drill(args) => return args.run(context, console).await,
            RecoveryCommand::Ingest(args) => return args.run(place, context, console).await,
            RecoveryCommand::Status { run: None, .. } => {
                return show_runs(console, &Counter::open(place, context).await?.runs().await?).map(|()| Exit::Holds);
            }
            RecoveryCommand::Status { run: Some(run), group } => {
                let status = Counter::for_run(place, context, &run, false).await?.status(&run, group, true).await?;
                return told(console, &status).map(|()| Exit::Holds);
            }
            RecoveryCommand::Verdict(args) => return verdict(args, place, context, console).await,
            RecoveryCommand::Verify(args) => return args.run(context, console),
            RecoveryCommand::Assign { acting, owner, records, event_id, .. } => (
                acting,
                Action::Assign {
                    owner,
                    ranges: records.into_iter().map(SourceRange::from).collect(),
                    event_ids: event_id,
                },
            ),
            RecoveryCommand::Except { acting, check, name, key_hash } => {
                (acting, Action::Except { check, name, key_hashes: key_hash })
            }
            RecoveryCommand::Stop(acting) => (acting, Action::Stop),
            RecoveryCommand::Resume { acting: Acting { run, note }, replay } if replay.execute => {
                let counter = Counter::open(place, context).await?;
                if counter.status(&run, None, false).await?.state == State::Stopped {
                    counter.act(&run, Order { by, note, action: Action::Resume }).await?;
                }
                return replay.run(&run, place, context, console).await;
            }
            RecoveryCommand::Resume { replay, .. } if !replay.allow.is_empty() => {
                return Err(Failure::bad_input("--allow is for a replay, which `resume` makes only with --execute"));
            }
            RecoveryCommand::Resume { acting, .. } => (acting, Action::Resume),
            RecoveryCommand::Close(args) => return args.run(place, context, console).await,
            RecoveryCommand::Purge(args) => return args.run(place, context, console).await,
        };
        let status = Counter::open(place, context).await?.act(&run, Order { by, note, action }).await?;
        told(console, &status).map(|()| Exit::Holds)
    }
}

async fn verdict(
    args: VerdictArgs,
    place: &Whereabouts,
    context: &Context<'_>,
    console: &mut Console,
) -> Result<Exit, Failure> {
    let counter = Counter::open(place, context).await?;
    let sealed = counter.verdict(&args.run, args.group, &place.by()).await?;
    let evidence = sealed.open().map_err(Failure::could_not_run)?;
    if !evidence.verdict.closed && !counter.is_watched(&evidence.verdict.cluster).await? {
        warn_unwatched(console, &args.run);
    }
    show_verdict(console, &evidence.verdict)?;
    args.files.write(&sealed)?;
    match args.leftover.map(|path| (path, evidence.leftover())) {
        Some((path, Some(contract))) => write_file(&path, contract_text(&contract)?, false)?,
        Some((path, None)) => console.warn(&format!("no record is left over, so {} was not written", path.display())),
        None => {}
    }
    Ok(evidence.verdict.verdict.weight().into())
}
