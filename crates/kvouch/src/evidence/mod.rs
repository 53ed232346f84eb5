//! `--evidence` and `--report`, for `reconcile`, `diff` and `audit`.

mod report;

use std::path::{Path, PathBuf};

use clap::Args;
use kvouch_core::check_evidence::CheckEvidence;
use kvouch_engine::Clock;
use kvouch_engine::recovery::{EvidenceFile, SignOff};

use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::recovery::files::{bad_file, write_file};

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Evidence")]
pub struct EvidenceArgs {
    /// Write the result as JSON, for `kvouch verify`. It is signed with the config's recovery.signing_key, if that is set
    #[arg(long, value_name = "FILE")]
    evidence: Option<PathBuf>,
    /// Write it as one HTML page, for people
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl EvidenceArgs {
    /// Runs a command, and writes the files. What would keep them from being written is refused first.
    pub fn keep(
        &self,
        command: &str,
        sign_off: &SignOff,
        console: &mut Console,
        run: impl FnOnce(&mut Console) -> Result<Exit, Failure>,
    ) -> Result<Exit, Failure> {
        if self.evidence.is_none() && self.report.is_none() {
            return run(console);
        } else if self.evidence == self.report {
            return Err(Failure::bad_input("--evidence and --report name the same file"));
        }
        self.evidence.iter().chain(&self.report).try_for_each(|path| refuse_unusable(path))?;
        let (key, mut clock) = (sign_off.key()?, Clock::default());
        console.evidence = Some(CheckEvidence::new(command, env!("CARGO_PKG_VERSION"), clock.now()));
        let exit = run(console)?;
        let Some(mut evidence) = console.evidence.take().filter(|own| !own.summaries.is_empty()) else {
            return Err(Failure::bad_input("this command has no verdict to keep as evidence"));
        };
        evidence.ended_at = clock.now();
        let file = EvidenceFile::of_check(&evidence, key.as_ref());
        if let Some(path) = &self.evidence {
            write_file(path, format!("{}\n", serde_json::to_string_pretty(&file).unwrap_or_default()), false)?;
        }
        if let Some(path) = &self.report {
            write_file(path, report::html_report(&evidence, &file), false)?;
        }
        Ok(exit)
    }
}

fn refuse_unusable(path: &Path) -> Result<(), Failure> {
    match path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        _ if path.exists() => {
            Err(bad_file(path, "it is there already, and evidence is never replaced").hint("give another name"))
        }
        Some(folder) if !folder.is_dir() => Err(bad_file(path, "there is no such folder")),
        _ => Ok(()),
    }
}
