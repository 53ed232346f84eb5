//! RELEASED FORMAT: the evidence, with the parts and words that the API shares with it.
//!
//! A field or a variant here may be added, but never renamed, retyped or removed. The same holds for the contract, an
//! outcome, a history and a set of records, which the evidence includes.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Contract, History, Outcome, Records, SourceRange};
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
    /// Null while the run is open.
    pub closed_at: Option<Timestamp>,
    pub acts: Vec<Act>,
    pub exceptions: Vec<Exception>,
    #[serde(default)]
    pub replay: Option<ReplayProgress>,
    /// The cohort as it was frozen.
    pub cohort: Records,
    /// Each record of the cohort is in exactly one class.
    pub records: Vec<Class>,
    /// The rules by which it was judged. Under those of 0.1.0, which are 0, a proof needed no check of the state.
    #[serde(default)]
    pub rules: u32,
    /// Those that an action has added to the contract's.
    #[serde(default)]
    pub waivers: Vec<Waiver>,
    /// The changes to the checks since the start, oldest first.
    #[serde(default)]
    pub amendments: Vec<Amendment>,
    /// Oldest first. A verdict that only repeats the one before it is left out.
    #[serde(default)]
    pub earlier_verdicts: Vec<EarlierVerdict>,
    #[serde(default)]
    pub rejections: Vec<Rejections>,
    /// Null where the cohort has no business keys, or no check was run.
    #[serde(default)]
    pub keys: Option<KeyCoverage>,
    /// Why decisions that name only an offset may be about other records.
    #[serde(default)]
    pub topic_problem: Option<String>,
    /// The replay's copies that the group has yet to commit, where the decisions do not show that it has read them.
    /// Null if its commits could not be read.
    #[serde(default)]
    pub unread_copies: Option<u64>,
}

/// A gap that does not keep a run from passing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiver {
    /// The gap's word.
    pub what: String,
    pub reason: String,
    /// Null for one in the contract.
    pub by: Option<String>,
    /// The gap's size when it was waived. A gap that grows past it blocks again. Null for no limit.
    #[serde(default)]
    pub up_to: Option<u64>,
}

/// Something that a verdict leaves unexamined.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NotCovered {
    /// A stable word for the kind of gap.
    pub what: String,
    /// The same in words, which may change.
    pub detail: String,
    pub count: Option<u64>,
    /// True if this gap keeps the verdict from passing.
    pub blocks_pass: bool,
}

/// How many of the cohort's business keys the checks have compared.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeyCoverage {
    /// The cohort's distinct business keys.
    pub total: u64,
    /// Those that some check has a row for.
    pub covered: u64,
    /// Keys without a row whose last record is a tombstone.
    pub deleted: u64,
    /// The records of all other keys.
    pub uncovered: Records,
    /// Records that have no business key.
    pub records_without_key: u64,
}

/// All that decides what a check finds, but for the data.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckDefinition {
    pub sources: Vec<CheckSource>,
    /// As in the config.
    pub key: Vec<String>,
    /// As in the config.
    pub tolerance: BTreeMap<String, String>,
    /// As in the config.
    pub reveal: Vec<String>,
    /// The config's `settle`.
    pub settle_millis: u64,
    /// Those of the config.
    pub exceptions: Vec<Exception>,
}

/// What one side of a check reads.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckSource {
    /// `expected`, `actual`, `query`, `coverage` or `topic`.
    pub role: String,
    /// A file's full path, or a database's URL without its password.
    pub location: String,
    /// Null for a file.
    pub query: Option<String>,
    /// The settings for how it writes numbers and times, or a topic's mapping.
    pub notation: BTreeMap<String, String>,
}

/// A change to a check that somebody has accepted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Amendment {
    pub at: Timestamp,
    pub by: String,
    /// The check's name.
    pub check: String,
    pub definition: CheckDefinition,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EarlierVerdict {
    pub at: Timestamp,
    pub by: String,
    pub verdict: Ruling,
    /// Records that had no terminal outcome then.
    pub unaccounted: u64,
    /// The contract's own, without their definitions. Only the first verdict of a run by observation keeps their examples.
    pub checks: Vec<CheckReport>,
}

/// The decisions that were rejected for one reason.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rejections {
    pub reason: String,
    /// Null where that could not be read.
    pub outcome: Option<Outcome>,
    pub count: u64,
    /// Those that have not been sent again.
    pub open: u64,
    /// The place that one of the open ones names, as `partition:offset`.
    pub example: Option<String>,
}

/// Whether a recovery run has worked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Verdict")]
pub struct VerdictReport {
    pub run_id: String,
    pub cluster: String,
    pub topic: String,
    pub group_id: Option<String>,
    pub verdict: Ruling,
    /// When the verdict was given.
    pub judged_at: Timestamp,
    /// When every record must have its outcome.
    pub deadline: Timestamp,
    /// Whether the verdict is final.
    pub closed: bool,
    #[serde(flatten)]
    pub figures: Figures,
    pub checks: Vec<CheckReport>,
    pub definition_of_done: Vec<Condition>,
    /// The details of `not_covered`.
    pub not_examined: Vec<String>,
    #[serde(default)]
    pub not_covered: Vec<NotCovered>,
    #[serde(default)]
    pub waivers: Vec<Waiver>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Proven,
    Inconclusive,
    Failed,
    /// Every record is accounted for, and the check of the state is waived.
    Accounted,
}

/// Something that a proof needs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    /// Such as `every_record_terminal`.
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

/// The result of one check.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckReport {
    /// As in the contract.
    pub name: String,
    pub result: CheckResult,
    /// Null where the check could not run. Excepted keys are not counted.
    pub mismatches: Option<u64>,
    /// Keys or records; null for a query without `coverage`.
    pub compared: Option<u64>,
    pub reason: String,
    /// Mismatches, by their exception's name.
    pub excepted: BTreeMap<String, u64>,
    /// Up to 100 mismatches.
    pub examples: Vec<Mismatch>,
    /// Until then the mismatches may still converge.
    pub settles_at: Option<Timestamp>,
    /// Why the check could not run, or compared nothing.
    pub problem: Option<String>,
    /// The SHA-256 of the check's definition in the config.
    pub definition: Option<String>,
    /// That definition, as it was run.
    #[serde(default)]
    pub checked: Option<CheckDefinition>,
    /// By side: how many rows it had.
    #[serde(default)]
    pub rows: BTreeMap<String, u64>,
    /// By side: a file's SHA-256.
    #[serde(default)]
    pub file_digests: BTreeMap<String, String>,
    /// Those that were compared, besides the key's.
    #[serde(default)]
    pub columns: Vec<String>,
    /// Rows whose key an earlier row of their side has.
    #[serde(default)]
    pub repeated_rows: u64,
    /// How many of the cohort's business keys its sides have. Null for one query.
    #[serde(default)]
    pub cohort_keys: Option<u64>,
    /// Whether its query binds `:recovery_run_id`.
    #[serde(default)]
    pub binds_run: bool,
    /// True where what it judges is kvouch's own store, and so not the state.
    #[serde(default)]
    pub reads_only_the_store: bool,
    /// True where it compares a topic that the run's records are not in, and do not come from or go to.
    #[serde(default)]
    pub compares_another_topic: bool,
    /// True where every value that it compares is empty on both sides.
    #[serde(default)]
    pub has_only_empty_values: bool,
    /// True where its actual side is a file that is absent, or too old.
    #[serde(default)]
    pub awaits_export: bool,
    /// The sides whose query joins tables, and so may drop rows.
    #[serde(default)]
    pub joined_sides: BTreeSet<String>,
    /// The cohort's records that its `filter` leaves out.
    #[serde(default)]
    pub filtered_out: Records,
    /// What it has not covered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
}

/// A key on which a check differs, with the values of only the columns that the check reveals.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Mismatch {
    /// `different`, `missing`, `unexpected`, `repeated`, or `returned` by a query that must return nothing.
    pub kind: String,
    /// The keyed hash of its key.
    pub key_hash: String,
    /// The columns that differ.
    pub columns: Vec<String>,
    /// The revealed columns of the expected side, up to 200 bytes each.
    pub expected: Option<BTreeMap<String, Option<String>>>,
    /// Those of the actual side.
    pub actual: Option<BTreeMap<String, Option<String>>>,
    /// For `repeated`: the rows that have the key, besides each side's first.
    #[serde(default)]
    pub repeated_rows: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    /// The cohort's records: the sum of `outcomes` and `unaccounted`.
    pub expected: u64,
    pub outcomes: Outcomes,
    /// Records without a terminal outcome.
    pub unaccounted: u64,
    /// Unaccounted records that have a retryable failure.
    pub retrying: u64,
    /// Records with conflicting decisions, which `outcomes` counts too.
    pub conflicting: u64,
    /// Failed and quarantined records without an owner.
    pub unowned: u64,
    /// Decisions that do not count, since they are for no record of the cohort.
    pub outside_cohort: u64,
    /// Decisions that do not count, since they are another group's.
    pub other_groups: u64,
    /// Decisions that do not count, since they are dated before the run began.
    #[serde(default)]
    pub before_start: u64,
    /// Decisions that count, although no `decidedAt` places them after the start.
    #[serde(default)]
    pub undated: u64,
    /// Decisions that were rejected, and have not been sent again.
    #[serde(default)]
    pub rejected: u64,
    /// Records that one input has called applied twice, without `decidedAt`.
    #[serde(default)]
    pub repeated: u64,
}

/// The cohort's records, by their outcome.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outcomes {
    /// A success.
    pub applied: u64,
    /// A success.
    pub updated: u64,
    /// A success.
    pub skipped: u64,
    /// The consumer had seen them before.
    pub duplicate_suppressed: u64,
    /// A failure.
    pub failed_final: u64,
    /// A failure.
    pub quarantined: u64,
    /// A success without a decision: the contract's `observed_by` has found the row right.
    #[serde(default)]
    pub observed: u64,
}

/// Records whose decisions are alike.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Class {
    pub decisions: History,
    /// The owner of a failure.
    pub owner: Option<String>,
    pub offsets: Records,
    /// Whether the contract's `observed_by` has found their rows right.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub observed: bool,
}

/// A reading of the log for a contract, as in a `plan` object.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DryRun {
    pub run_id: String,
    pub cluster: String,
    pub topic: String,
    pub topic_id: Option<String>,
    /// When the log was read.
    pub planned_at: Timestamp,
    /// Where the contract has none, that of a run which starts now.
    pub deadline: Timestamp,
    /// The contract's count.
    pub expected: u64,
    #[serde(flatten)]
    pub tally: Tally,
    /// The selected records, by type.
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
    /// All that are in the ranges.
    pub offsets: u64,
    /// Offsets that retention has taken. They forbid a start.
    pub deleted: u64,
    /// Offsets that are not written yet. They forbid a start.
    pub beyond_end: u64,
    /// Offsets behind an open transaction.
    pub undecided: u64,
    /// Transaction markers.
    pub markers: u64,
    /// Aborted records.
    pub aborted: u64,
    /// Offsets that compaction has removed.
    pub holes: u64,
    pub left_out: LeftOut,
    /// The cohort, which must equal `expected`.
    pub selected: u64,
    /// Selected records that have no event id.
    pub without_event_id: u64,
}

/// Records that a filter leaves out, each counted under the first reason that applies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    /// Stamped before `since` or after `until`.
    pub outside_period: u64,
    /// Of a type that the contract does not list.
    pub other_event_type: u64,
    /// Without a type.
    pub no_event_type: u64,
    /// With a key that is not in the selector.
    pub other_business_key: u64,
    /// Without a business key.
    pub no_business_key: u64,
}

/// What retention may take.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loss {
    /// When the cohort's oldest record may go; null if age removes none.
    pub first_at: Option<Timestamp>,
    /// How many may go before the run's deadline.
    pub records_before_deadline: u64,
    /// Whether records may also go at any time, for the topic's size.
    pub by_size: bool,
    /// Whether compaction may take records at any time.
    pub by_compaction: bool,
}

/// What is fixed when a run starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Frozen {
    /// The scan that froze the cohort. Its time and deadline are the run's.
    pub scan: DryRun,
    /// Set where event ids are kept as keyed hashes: the fingerprint of the secret.
    pub hashed_with: Option<String>,
    /// The contract's own checks, by name.
    #[serde(default)]
    pub checks: BTreeMap<String, CheckDefinition>,
    /// Whether the config asked for an approver.
    #[serde(default)]
    pub requires_approver: bool,
    /// Whether the config had a signing key.
    #[serde(default)]
    pub requires_signature: bool,
    /// The cohort's records that have no value.
    #[serde(default)]
    pub tombstones: Records,
    /// Set where the records have business keys: the fingerprint of the secret.
    #[serde(default)]
    pub keys_hashed_with: Option<String>,
    /// The latest timestamp in the cohort that is not after the start.
    #[serde(default)]
    pub last_record_at: Option<Timestamp>,
    /// By partition: where the topic ended. A record from there on is newer than the cohort, whatever its timestamp.
    #[serde(default)]
    pub log_ends: Vec<u64>,
    /// The topics that the cohort's dead letters come from.
    #[serde(default)]
    pub origin_topics: BTreeSet<String>,
    /// Records that a filter has left out because their values can't be decoded.
    #[serde(default)]
    pub undecodable_left_out: u64,
    /// For each event id that comes more than once, its records. At most 10,000 are named.
    #[serde(default)]
    pub duplicates: Vec<Records>,
}

impl Frozen {
    pub fn new(scan: DryRun) -> Self {
        Self {
            scan,
            hashed_with: None,
            checks: BTreeMap::new(),
            requires_approver: false,
            requires_signature: false,
            tombstones: Records::default(),
            keys_hashed_with: None,
            last_record_at: None,
            log_ends: Vec::new(),
            origin_topics: BTreeSet::new(),
            undecodable_left_out: 0,
            duplicates: Vec::new(),
        }
    }
}

/// An entry in a run's log of actions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Act {
    pub at: Timestamp,
    pub by: String,
    /// Whether `by` is the name of a token. Otherwise it is as it was typed.
    #[serde(default)]
    pub authenticated: bool,
    /// In words, such as `approved the close`.
    pub action: String,
    /// As given with `--note`.
    pub note: Option<String>,
}

/// A key of a check that is allowed to differ.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exception {
    /// The check's name.
    pub check: String,
    /// The reason.
    pub name: String,
    /// The keyed hash of the key.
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
    Accounted,
}

/// How far a replay has got.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplayProgress {
    pub state: ReplayState,
    /// Why the replay has stopped or was interrupted.
    pub reason: Option<String>,
    /// Where the copies go.
    pub to_cluster: String,
    /// When it first sent.
    pub started_at: Timestamp,
    /// When it last stored its progress.
    pub updated_at: Timestamp,
    /// Acknowledged by every in-sync replica.
    pub republished: u64,
    /// Neither republished nor held.
    pub left: u64,
    /// Records among `left` that were on their way at `updated_at`, and may have arrived.
    pub in_doubt: u64,
    pub held: Vec<Held>,
    /// Records that went out just as a newer one of their key came.
    #[serde(default)]
    pub raced: Records,
    /// Records that were skipped, since only each key's latest was to be sent.
    #[serde(default)]
    pub superseded: Records,
    /// The hazards that it was allowed to go ahead with, at any time.
    #[serde(default)]
    pub allowed: Vec<Hazard>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplayState {
    Sending,
    Stopped,
    Interrupted,
    Finished,
}

/// Records that a replay has not sent, for one reason.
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
    Overtaken,
    Superseded,
    Unneeded,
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
    Partitions,
    Unread,
    Duplicates,
}
