//! `kvouch recovery close`, `verify` and `purge`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::flags::time;
use clap::Args;
use kvouch_core::Timestamp;
use kvouch_core::recovery::Evidence;
use kvouch_engine::Clock;
use kvouch_engine::recovery::{Action, ActionRequest, EvidenceFile, PublicKey, purge};

use super::client::Client;
use super::common_args::{ActionArgs, BackendArgs};
use super::context::Context;
use super::files::{bad_file, write_file};
use super::report::html_report;
use super::sign_off_view::{show_purges, show_verification};
use super::view::show_status;
use crate::config::read_text;
use crate::console::Console;
use crate::exit::{Exit, Failure};

const LARGEST_EVIDENCE_BYTES: usize = 512 << 20;

#[derive(Debug, Args)]
pub struct EvidenceArgs {
    /// Write the evidence as JSON, for `verify`
    #[arg(long, value_name = "FILE")]
    evidence: Option<PathBuf>,
    /// Write it as one HTML page, for people
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl EvidenceArgs {
    /// A file is replaced only by a later one of the same run. This is asked before anything is done.
    pub fn refuse_others(&self, run: &str) -> Result<(), Failure> {
        self.refuse_unless(run, |evidence| evidence.verdict.run_id == run)
    }

    fn refuse_unless(&self, run: &str, is_own: impl Fn(&Evidence) -> bool) -> Result<(), Failure> {
        let is_taken = |path: &&PathBuf| path.metadata().is_ok_and(|file| file.len() > 0);
        let other_evidence =
            self.evidence.iter().filter(is_taken).find(|path| {
                !read_evidence(path).is_ok_and(|file| file.open().is_ok_and(|evidence| is_own(&evidence)))
            });
        let other_report = self.report.iter().filter(is_taken).find(|path| {
            !read_text(path, LARGEST_EVIDENCE_BYTES)
                .is_ok_and(|page| page.contains(&format!("<title>Recovery {run}: ")))
        });
        match other_evidence.or(other_report) {
            Some(path) => {
                Err(bad_file(path, format!("it is there, and is not of run {run}")).hint("give another name"))
            }
            None if self.evidence.is_some() && self.evidence == self.report => {
                Err(Failure::bad_input("--evidence and --report name the same file"))
            }
            None => Ok(()),
        }
    }

    pub fn write(&self, file: &EvidenceFile) -> Result<(), Failure> {
        let evidence = file.open().map_err(Failure::could_not_run)?;
        // Another store may have a run of the same id.
        let started = |evidence: &Evidence| evidence.findings.frozen.scan.planned_at;
        self.refuse_unless(&evidence.verdict.run_id, |other| started(other) == started(&evidence))?;
        if let Some(path) = &self.evidence {
            write_file(path, format!("{}\n", serde_json::to_string_pretty(file).unwrap_or_default()), true)?;
        }
        if let Some(path) = &self.report {
            write_file(path, html_report(&evidence, &file.sha256, file.signed_with().as_deref()), true)?;
        }
        Ok(())
    }
}

#[derive(Debug, Args)]
pub struct CloseArgs {
    #[command(flatten)]
    args: ActionArgs,
    /// Close it whatever the verdict
    #[arg(long)]
    unproven: bool,
    /// A second person who approves, for the evidence. Through a server, they run `recovery approve` with their own token
    #[arg(long, value_name = "NAME")]
    approver: Option<String>,
    #[command(flatten)]
    files: EvidenceArgs,
}

impl CloseArgs {
    pub async fn run(
        self,
        backend: &BackendArgs,
        context: &Context<'_>,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let Self { args: ActionArgs { run, note }, unproven, approver, files } = self;
        files.refuse_others(&run)?;
        let (client, by) = (Client::for_run(backend, context, &run, false).await?, backend.by());
        let request = ActionRequest { by: by.clone(), note, action: Action::Close { unproven, approver } };
        show_status(console, &client.act(&run, request).await?)?;
        if files.evidence.is_some() || files.report.is_some() {
            client.verdict(&run, None, &by).await.and_then(|file| files.write(&file)).map_err(|failure| {
                failure.hint(format!("the run is closed: `kvouch recovery verdict {run}` writes the same files"))
            })?;
        }
        Ok(Exit::Holds)
    }
}

#[derive(Debug, Args)]
pub struct VerifyArgs {
    evidence: PathBuf,
    /// The Ed25519 key, in PEM, that must have signed it [default: that of the config's recovery.signing_key]
    #[arg(long, value_name = "FILE")]
    public_key: Option<PathBuf>,
    /// Do not ask who signed it, although the config has a key
    #[arg(long, conflicts_with = "public_key")]
    no_key: bool,
}

impl VerifyArgs {
    pub fn run(self, context: &Context<'_>, console: &mut Console) -> Result<Exit, Failure> {
        let trusted = match &self.public_key {
            Some(path) => Some(PublicKey::read(path).map_err(Failure::bad_input)?),
            None if self.no_key => None,
            None => configured_key(context)
                .map_err(|failure| failure.hint("with --public-key or --no-key, the config is not read"))?,
        };
        let verification = read_evidence(&self.evidence)?.verify(trusted.as_ref());
        show_verification(console, &verification)?;
        Ok(if verification.flaws.is_empty() { Exit::Holds } else { Exit::Violation })
    }
}

fn configured_key(context: &Context<'_>) -> Result<Option<PublicKey>, Failure> {
    Ok(context.config()?.sign_off().key()?.map(|key| key.public))
}

fn read_evidence(path: &Path) -> Result<EvidenceFile, Failure> {
    let text = read_text(path, LARGEST_EVIDENCE_BYTES).map_err(|error| bad_file(path, error))?;
    EvidenceFile::parse(&text).map_err(|error| bad_file(path, error))
}

#[derive(Debug, Args)]
pub struct PurgeArgs {
    /// Runs that were closed before then: an instant, or how long ago [default: the config's recovery.retention]
    #[arg(long, value_name = "TIME", value_parser = time::past)]
    older_than: Option<Timestamp>,
    /// Purge them. Without this, they are only shown
    #[arg(long)]
    execute: bool,
}

impl PurgeArgs {
    pub async fn run(
        self,
        backend: &BackendArgs,
        context: &Context<'_>,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let Client::Direct(direct) = Client::open(backend, context).await? else {
            return Err(Failure::bad_input(
                "`purge` opens the store itself, and so takes no --server or KVOUCH_SERVER",
            )
            .hint("a server purges unasked, once its config has `recovery.retention`"));
        };
        let age = |closed: Timestamp| {
            Duration::from_millis((Clock::default().now().millis() - closed.millis()).max(0) as u64)
        };
        let retention = self.older_than.map(age).or(direct.runs.catalogue.sign_off.retention).ok_or_else(|| {
            Failure::bad_input("closed runs are kept for ever, so there is nothing to purge")
                .hint("give --older-than, or set `recovery.retention` in the config")
        })?;
        let (mut purges, mut exit) = (Vec::new(), Exit::Holds);
        for id in direct.runs.ids().await? {
            match purge(&direct.runs, &id, retention, self.execute).await {
                Ok(purge) => purges.extend(purge),
                // One damaged run must not keep the later runs from being purged.
                Err(error) => exit = Failure::from(error).about(&format!("run {id}")).report(),
            }
        }
        show_purges(console, &purges, self.execute)?;
        if !self.execute && !purges.is_empty() {
            console.warn("nothing was purged: add --execute");
        }
        Ok(exit)
    }
}
