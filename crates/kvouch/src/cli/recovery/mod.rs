//! `kvouch recovery`.

mod args;
mod contracts;
mod counter;
mod drill;
mod ingest;
mod replay;
mod sign_off;

use std::io::Write;
use std::path::Path;

use kvouch_core::recovery::{SourceRange, State, Status};
use kvouch_engine::recovery::{Action, Order};

pub use self::args::RecoveryArgs;
use self::args::{Acting, RecoveryCommand, Whereabouts};
use self::counter::Counter;
use super::connect::ConnectArgs;
use crate::exit::{Exit, Failure};
use crate::output::{Console, contract_text, show_dry_run, show_runs, show_status, show_verdict};

impl RecoveryArgs {
    pub async fn run(self, connect: &ConnectArgs, console: &mut Console) -> Result<Exit, Failure> {
        let (place, by) = (&self.place, self.place.by());
        let (Acting { run, note }, action) = match self.command {
            RecoveryCommand::Plan { contract, findings } if findings.from_findings.is_some() => {
                return contracts::draft(&findings, contract.as_deref(), place, connect, console).await;
            }
            RecoveryCommand::Plan { contract, .. } => {
                let contract = contracts::read(&contract.unwrap_or_default())?;
                let report = Counter::for_contract(place, connect, &contract).await?.plan(contract).await?;
                show_dry_run(console, &report)?;
                return Ok(report.verdict().into());
            }
            RecoveryCommand::Start { contract } => {
                let contract = contracts::read(&contract)?;
                let status = Counter::for_contract(place, connect, &contract).await?.start(contract, &by).await?;
                return told(console, &status).map(|()| Exit::Holds);
            }
            RecoveryCommand::Replay { run, replay } => return replay.run(&run, place, connect, console).await,
            RecoveryCommand::Drill(args) => return args.run(connect, console).await,
            RecoveryCommand::Ingest(args) => return args.run(place, connect, console).await,
            RecoveryCommand::Status { run: None, .. } => {
                return show_runs(console, &Counter::open(place, connect).await?.runs().await?).map(|()| Exit::Holds);
            }
            RecoveryCommand::Status { run: Some(run), group } => {
                let status = Counter::for_run(place, connect, &run, false).await?.status(&run, group, true).await?;
                return told(console, &status).map(|()| Exit::Holds);
            }
            RecoveryCommand::Verdict(args) => return verdict(args, place, connect, console).await,
            RecoveryCommand::Verify(args) => return args.run(connect, console),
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
                let counter = Counter::open(place, connect).await?;
                if counter.status(&run, None, false).await?.state == State::Stopped {
                    counter.act(&run, Order { by, note, action: Action::Resume }).await?;
                }
                return replay.run(&run, place, connect, console).await;
            }
            RecoveryCommand::Resume { replay, .. } if !replay.allow.is_empty() => {
                return Err(Failure::bad_input("--allow is for a replay, which `resume` makes only with --execute"));
            }
            RecoveryCommand::Resume { acting, .. } => (acting, Action::Resume),
            RecoveryCommand::Close(args) => return args.run(place, connect, console).await,
            RecoveryCommand::Purge(args) => return args.run(place, connect, console).await,
        };
        let status = Counter::open(place, connect).await?.act(&run, Order { by, note, action }).await?;
        told(console, &status).map(|()| Exit::Holds)
    }
}

fn told(console: &mut Console, status: &Status) -> Result<(), Failure> {
    if !status.watched && !matches!(status.state, State::Closed) {
        warn_unwatched(console, &status.run_id);
    }
    show_status(console, status)
}

fn warn_unwatched(console: &Console, run: &str) {
    console.warn(&format!("no server watches run {run}, so nothing will page if it is late: run `kvouch serve` on the same store and cluster"));
}

async fn verdict(
    args: args::VerdictArgs,
    place: &Whereabouts,
    connect: &ConnectArgs,
    console: &mut Console,
) -> Result<Exit, Failure> {
    let counter = Counter::open(place, connect).await?;
    let sealed = counter.verdict(&args.run, args.group, &place.by()).await?;
    let evidence = sealed.open().map_err(Failure::could_not_run)?;
    if !evidence.verdict.closed && !counter.is_watched(&evidence.verdict.cluster).await? {
        warn_unwatched(console, &args.run);
    }
    show_verdict(console, &evidence.verdict)?;
    args.files.write(&sealed)?;
    match args.leftover.map(|path| (path, evidence.leftover())) {
        Some((path, Some(contract))) => write_file(&path, contract_text(&contract), false)?,
        Some((path, None)) => console.warn(&format!("no record is left over, so {} was not written", path.display())),
        None => {}
    }
    Ok(evidence.verdict.verdict.weight().into())
}

/// The file is whole, or as it was. A contract may have been edited by hand, and so is never replaced.
fn write_file(path: &Path, text: String, may_replace: bool) -> Result<(), Failure> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        if may_replace { file.persist(path) } else { file.persist_noclobber(path) }
            .map(drop)
            .map_err(|error| error.error)
    };
    write().map_err(|error: std::io::Error| {
        Failure::bad_input(format!("cannot write {}: {}", path.display(), error.kind()))
    })
}
