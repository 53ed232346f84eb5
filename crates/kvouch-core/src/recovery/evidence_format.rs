//! RELEASED FORMAT: the evidence, with the parts and words that the API shares with it.
//!
//! A field or a variant here may be added, but never renamed, retyped or removed. The same holds for the contract, an
//! outcome, a history and a set of records, which the evidence includes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Contract, History, Records, SourceRange};
use crate::Timestamp;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub verdict: VerdictReport,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Findings {
    pub contract: Contract,
    pub dry_run: Option<DryRun>,
    pub frozen: Frozen,
    pub closed_at: Option<Timestamp>,
    pub acts: Vec<Act>,
    pub exceptions: Vec<Exception>,
    #[serde(default)]
    pub replay: Option<ReplayProgress>,
    /// The cohort as it was frozen.
    pub cohort: Records,
    /// Each record of the cohort is in exactly one class.
    pub records: Vec<Class>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Verdict")]
pub struct VerdictReport {
    pub run_id: String,
    pub cluster: String,
    pub topic: String,
    pub group_id: Option<String>,
    pub verdict: Ruling,
    pub judged_at: Timestamp,
    pub deadline: Timestamp,
    pub closed: bool,
    #[serde(flatten)]
    pub figures: Figures,
    pub checks: Vec<CheckReport>,
    pub definition_of_done: Vec<Condition>,
    pub not_examined: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Proven,
    Inconclusive,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    pub name: String,
    pub result: CheckResult,
    pub reason: String,
}

/// From best to worst. Only a condition can be `not_examined`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckResult {
    NotExamined,
    Pass,
    #[default]
    Inconclusive,
    Fail,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckReport {
    pub name: String,
    pub result: CheckResult,
    /// Null where the check could not run. Excepted keys are not counted.
    pub mismatches: Option<u64>,
    /// Keys or records; null for a query without `coverage`.
    pub compared: Option<u64>,
    pub reason: String,
    /// Mismatches, by their exception's name.
    pub excepted: BTreeMap<String, u64>,
    pub examples: Vec<Mismatch>,
    /// Until then the mismatches may still converge.
    pub settles_at: Option<Timestamp>,
    /// Why the check could not run, or compared nothing.
    pub problem: Option<String>,
    /// The SHA-256 of the check's definition in the config.
    pub definition: Option<String>,
}

/// A key on which a check differs, with the values of only the columns that the check reveals.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Mismatch {
    /// `different`, `missing`, `unexpected`, `repeated`, or `returned` by a query that must return nothing.
    pub kind: String,
    pub key_hash: String,
    /// The columns that differ.
    pub columns: Vec<String>,
    pub expected: Option<BTreeMap<String, Option<String>>>,
    pub actual: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    pub expected: u64,
    pub outcomes: Outcomes,
    /// Records without a terminal outcome; and those of them that have a retryable failure.
    pub unaccounted: u64,
    pub retrying: u64,
    /// Records with conflicting decisions, which `outcomes` counts too.
    pub conflicting: u64,
    /// Failed and quarantined records without an owner.
    pub unowned: u64,
    /// Decisions that do not count: for no record of the cohort, or from another group.
    pub outside_cohort: u64,
    pub other_groups: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outcomes {
    pub applied: u64,
    pub updated: u64,
    pub skipped: u64,
    pub duplicate_suppressed: u64,
    pub failed_final: u64,
    pub quarantined: u64,
}

/// Records whose decisions are alike.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Class {
    pub decisions: History,
    /// The owner of a failure.
    pub owner: Option<String>,
    pub offsets: Records,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DryRun {
    pub run_id: String,
    pub cluster: String,
    pub topic: String,
    pub topic_id: Option<String>,
    pub planned_at: Timestamp,
    /// Where the contract has none, that of a run which starts now.
    pub deadline: Timestamp,
    pub expected: u64,
    #[serde(flatten)]
    pub tally: Tally,
    pub event_types: BTreeMap<String, u64>,
    /// The first ranges that are deleted, beyond the end or undecided.
    pub unreadable: Vec<SourceRange>,
    /// Null where the topic's settings can't be read.
    pub retention: Option<Loss>,
    pub warnings: Vec<String>,
}

/// What became of each offset of the ranges.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub offsets: u64,
    pub deleted: u64,
    pub beyond_end: u64,
    /// Offsets behind an open transaction.
    pub undecided: u64,
    pub markers: u64,
    pub aborted: u64,
    pub holes: u64,
    pub left_out: LeftOut,
    pub selected: u64,
    /// Selected records that have no event id.
    pub without_event_id: u64,
}

/// Records that a filter leaves out, each counted under the first reason that applies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    pub outside_period: u64,
    pub other_event_type: u64,
    pub no_event_type: u64,
    pub other_business_key: u64,
    pub no_business_key: u64,
}

/// What retention may take.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loss {
    /// When the cohort's oldest record may go; null if age removes none.
    pub first_at: Option<Timestamp>,
    pub records_before_deadline: u64,
    /// Whether records may also go at any time, for the topic's size or by compaction.
    pub by_size: bool,
    pub by_compaction: bool,
}

/// What is fixed when a run starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Frozen {
    /// The scan that froze the cohort. Its time and deadline are the run's.
    pub scan: DryRun,
    /// Set where event ids are kept as keyed hashes: the fingerprint of the secret.
    pub hashed_with: Option<String>,
}

/// An entry in a run's log of actions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Act {
    pub at: Timestamp,
    pub by: String,
    pub action: String,
    pub note: Option<String>,
}

/// A key of a check that is allowed to differ.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exception {
    pub check: String,
    pub name: String,
    pub key_hash: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Planned,
    Active,
    Stopped,
    Proven,
    Closed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplayProgress {
    pub state: ReplayState,
    /// Why the replay has stopped or was interrupted.
    pub reason: Option<String>,
    pub to_cluster: String,
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
    /// Acknowledged by every in-sync replica.
    pub republished: u64,
    /// Neither republished nor held.
    pub left: u64,
    /// Records among `left` that were on their way at `updated_at`, and may have arrived.
    pub in_doubt: u64,
    pub held: Vec<Held>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplayState {
    Sending,
    Stopped,
    Interrupted,
    Finished,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Held {
    pub reason: Hold,
    pub count: u64,
    /// The first ranges of the records.
    pub ranges: Vec<SourceRange>,
    /// More about the first record.
    pub detail: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    Done,
    Exhausted,
    Gone,
    NoOrigin,
    NoDestination,
    TooLarge,
    Refused,
    Behind,
}

/// A risk that keeps a replay from starting until the user allows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hazard {
    OtherGroups,
    Mirrors,
    NewerRecords,
    ReplayedBefore,
    Gone,
    Resend,
}
