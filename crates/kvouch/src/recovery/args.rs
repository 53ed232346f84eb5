//! The commands and flags of `kvouch recovery`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use kvouch_core::{Offset, OffsetRange};

use super::common_args::{ActionArgs, BackendArgs};
use super::drill::DrillArgs;
use super::ingest::IngestArgs;
use super::repair::RepairArgs;
use super::replay::ReplayArgs;
use super::sign_off::{CloseArgs, EvidenceArgs, PurgeArgs, VerifyArgs};

#[derive(Debug, Args)]
pub struct RecoveryArgs {
    #[command(subcommand)]
    pub command: RecoveryCommand,
    #[command(flatten)]
    pub backend: BackendArgs,
}

#[derive(Debug, Subcommand)]
pub enum RecoveryCommand {
    /// The dry run: which records would a contract's cohort have? Or draft a contract from findings
    Plan {
        /// With --from-findings, the file to write [default: standard output]
        #[arg(required_unless_present = "from_findings")]
        contract: Option<PathBuf>,
        #[command(flatten)]
        findings: FindingsArgs,
    },
    /// Freeze a contract's cohort, and begin to take decisions. Or start the repair of what a check finds wrong
    Start {
        /// With --from-check, the file to write [default: ID.yaml]
        #[arg(required_unless_present = "from_check")]
        contract: Option<PathBuf>,
        #[command(flatten)]
        repair: RepairArgs,
    },
    /// Republish a run's cohort, as its contract says. Without --execute, show what speaks against that
    Replay {
        run: String,
        #[command(flatten)]
        replay: ReplayArgs,
    },
    /// Rehearse a recovery on a scratch topic, and show that all views of it agree
    Drill(DrillArgs),
    /// Add decisions to their runs' logs
    Ingest(IngestArgs),
    /// How far a run has got, and what is unaccounted for. Without a run, list all
    Status {
        run: Option<String>,
        /// Whose decisions count, where the contract does not say
        #[arg(short, long, requires = "run")]
        group: Option<String>,
    },
    /// Is the recovery done? Runs its checks, and gives the evidence
    Verdict(VerdictArgs),
    /// Run a run's checks, and list every mismatch
    Mismatches { run: String },
    /// Check evidence again, with no store or cluster
    Verify(VerifyArgs),
    /// Give failed and quarantined records an owner
    #[command(group(clap::ArgGroup::new("which").required(true).multiple(true)))]
    Assign {
        #[command(flatten)]
        args: ActionArgs,
        #[arg(long, value_name = "NAME")]
        owner: String,
        /// Such as 0:1201 or 3:40-49; may be repeated
        #[arg(long, group = "which", value_name = "PARTITION:OFFSETS", value_parser = parse_range)]
        records: Vec<OffsetRange>,
        /// May be repeated
        #[arg(long, group = "which", value_name = "ID")]
        event_id: Vec<String>,
        /// All that have no owner; in a run from a check, the wrong rows that no replay mends
        #[arg(long, group = "which", conflicts_with_all = ["records", "event_id"])]
        all: bool,
    },
    /// Let keys of a check differ, for a reason that the evidence names
    Except {
        #[command(flatten)]
        args: ActionArgs,
        #[arg(long, value_name = "NAME")]
        check: String,
        /// The reason
        #[arg(long)]
        name: String,
        /// As the verdict gives it; may be repeated
        #[arg(long, required = true, value_name = "HASH")]
        key_hash: Vec<String>,
    },
    /// Let a run pass in spite of a gap, for the reason in --note. The verdict and the evidence show that
    Waive {
        #[command(flatten)]
        args: ActionArgs,
        /// As `not_covered` names it, such as state or rejected_decisions
        #[arg(long, value_name = "NAME", requires = "note")]
        gap: String,
    },
    /// Accept a check that has changed since the start, for the reason in --note. The evidence holds both
    Amend {
        #[command(flatten)]
        args: ActionArgs,
        #[arg(long, value_name = "NAME", requires = "note")]
        check: String,
    },
    /// Consent, as the second person, to closing a run as it stands
    Approve(ActionArgs),
    /// Halt its replay, and say that no progress is to be expected for now. The deadline stands
    Stop(ActionArgs),
    /// Undo a stop. With --execute, its replay goes on
    Resume {
        #[command(flatten)]
        args: ActionArgs,
        #[command(flatten)]
        replay: ReplayArgs,
    },
    /// Seal a proven run with its last verdict. It then takes no more decisions
    Close(CloseArgs),
    /// Delete the cohorts and decisions of runs that were closed long ago. Their evidence stays
    Purge(PurgeArgs),
}

#[derive(Debug, Args)]
pub struct FindingsArgs {
    /// The JSON or CSV of `audit`, `diff` or `reconcile`, or JSON that tells of a commit's jump; - for standard input
    #[arg(long, value_name = "FILE")]
    pub from_findings: Option<PathBuf>,
    /// Which findings, with commas between [default: skipped,missing,altered,commit_jumped, and all of `reconcile`]
    #[arg(long, requires = "from_findings", value_delimiter = ',')]
    pub kind: Vec<String>,
    /// Only the findings on this topic
    #[arg(short, long, requires = "from_findings")]
    pub topic: Option<String>,
    /// Only the findings of this group
    #[arg(short, long, requires = "from_findings")]
    pub group: Option<String>,
}

#[derive(Debug, Args)]
pub struct VerdictArgs {
    pub run: String,
    /// Whose decisions count from now on, where the contract does not say
    #[arg(short, long)]
    pub group: Option<String>,
    #[command(flatten)]
    pub files: EvidenceArgs,
    /// Write a new contract for the records that have failed or have no outcome
    #[arg(long, value_name = "FILE")]
    pub leftover: Option<PathBuf>,
}

fn parse_range(text: &str) -> Result<OffsetRange, String> {
    let read = || {
        let (partition, offsets) = text.trim().split_once(':')?;
        let (from, to) = offsets.split_once('-').unwrap_or((offsets, offsets));
        let [from, to] = [from, to].map(|offset| offset.parse().ok().and_then(Offset::from_wire));
        OffsetRange::until(partition.parse().ok()?, from?, to?.plus(1))
    };
    read().ok_or_else(|| "write a partition and its offsets, as in 0:1201 or 3:40-49".into())
}
