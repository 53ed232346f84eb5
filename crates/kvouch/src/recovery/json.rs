//! The objects that the commands print and the API answers with. Their fields are stable, so they are declared apart from
//! the types that the rules use and the store holds. Their other parts are those of the evidence's released format.

use std::collections::BTreeMap;

use kvouch_core::Timestamp;
use kvouch_core::recovery::replay::{Concern, LogEnds, Preflight, TopicCount, WeakerEvidence};
use kvouch_core::recovery::{DryRun, Figures, Hazard, Held, Loss, Rejected, ReplayProgress, Ruling};
use kvouch_core::recovery::{Mismatch, NotCovered, Records, Waiver};
use kvouch_core::recovery::{SourceRange, Stamping, State, Status, Tally, VerdictReport};
use kvouch_core::spill::{Queue, SpillError};
use kvouch_engine::recovery::{Checklist, Ingested};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// An object with its `type`. A doc comment here would hide that of `T` in the schema.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}")]
pub struct Typed<T> {
    pub r#type: &'static str,
    #[serde(flatten)]
    pub object: T,
}

/// Declares a JSON type, with conversions from the inner type and, for `--server`, back. A field that the inner type
/// renames, gains or loses is a compile error here. `as` names a function that converts a field.
macro_rules! json_type {
    ($json:ident for $inner:ident as $name:literal { $($(#[$note:meta])* $field:ident: $type:ty $(as $via:ident)?,)* }) => {
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[schemars(rename = $name)]
        pub struct $json {
            $($(#[$note])* $field: $type,)*
        }

        impl From<$inner> for $json {
            fn from(inner: $inner) -> Self {
                Self { $($field: $($via)?(inner.$field),)* }
            }
        }

        impl From<$json> for $inner {
            fn from(json: $json) -> Self {
                Self { $($field: $($via)?(json.$field),)* }
            }
        }
    };
}

fn each<A: Into<B>, B>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(Into::into).collect()
}

fn maybe<A: Into<B>, B>(item: Option<A>) -> Option<B> {
    item.map(Into::into)
}

json_type!(StatusJson for Status as "Status" {
    run_id: String,
    cluster: String,
    topic: String,
    group_id: Option<String>,
    /// As in the contract.
    run_type: String,
    /// As in the contract.
    owner: String,
    state: State,
    observed_at: Timestamp,
    /// When the cohort was frozen.
    started_at: Timestamp,
    /// When every record must have its outcome.
    deadline: Timestamp,
    #[serde(flatten)]
    figures: Figures,
    /// When a record last got its outcome.
    last_progress_at: Option<Timestamp>,
    /// Outcomes, over the last five minutes.
    records_per_second: Option<f64>,
    /// When the last record will have its outcome, at that rate.
    eta_seconds: Option<f64>,
    /// Records without a terminal outcome. This list and the other two have their first 100 ranges.
    unaccounted_ranges: Vec<SourceRange>,
    /// Failures without an owner.
    unowned_ranges: Vec<SourceRange>,
    /// Records with conflicting decisions.
    conflicting_ranges: Vec<SourceRange>,
    /// Null unless the last verdict was on the decisions that the run has now.
    verdict: Option<Ruling>,
    /// When that verdict was given.
    judged_at: Option<Timestamp>,
    /// Whether its decisions alone would fail a verdict now: they conflict, or failures are unowned or too many.
    failing: bool,
    /// Whether a server raises the run's alerts.
    watched: bool,
    /// Null unless kvouch has begun to replay the run.
    replay: Option<ReplayProgress>,
    /// Only for a replayed run with no decision at all, and only when this one run is asked for.
    weaker_evidence: Option<WeakerEvidenceJson> as maybe,
    /// When retention took the cohort and decisions.
    purged_at: Option<Timestamp>,
    /// What `verdict` leaves unexamined.
    not_covered: Vec<NotCovered>,
    waivers: Vec<Waiver>,
    /// The check that gives the records their outcomes, in a run by observation.
    observed_by: Option<String>,
});

json_type!(WeakerEvidenceJson for WeakerEvidence as "WeakerEvidence" {
    /// Copies that the target has acknowledged.
    republished: u64,
    /// Copies that the run's group has committed past.
    committed_past: Option<u64>,
    /// Copies among `committed_past` that have not come back to the dead-letter topic.
    not_back_in_dead_letter_topic: Option<u64>,
    /// Copies that have failed again.
    back_in_dead_letter_topic: Option<u64>,
    /// Why a figure is null.
    unknown: Vec<String>,
});

json_type!(PlanJson for DryRun as "Plan" {
    run_id: String,
    cluster: String,
    topic: String,
    topic_id: Option<String>,
    /// When the log was read.
    planned_at: Timestamp,
    /// Where the contract has no deadline, that of a run which starts now.
    deadline: Timestamp,
    /// 0 where the contract does not say.
    expected: u64,
    #[serde(flatten)]
    tally: Tally,
    /// The selected records, by type.
    event_types: BTreeMap<String, u64>,
    /// The first ranges that are deleted, beyond the end or undecided.
    unreadable: Vec<SourceRange>,
    /// Null where the topic's settings can't be read.
    retention: Option<Loss>,
    warnings: Vec<String>,
});

json_type!(PreflightJson for Preflight as "Preflight" {
    run_id: String,
    cluster: String,
    topic: String,
    /// Where the copies go.
    to_cluster: String,
    /// Whether `--execute` would go ahead.
    ready: bool,
    /// A replay that was cut off a moment ago is not examined again, and the lists below are then empty.
    carries_on: bool,
    /// Records that were sent before.
    republished: u64,
    /// Records that would be sent now.
    to_send: u64,
    destinations: Vec<DestinationJson> as each,
    held: Vec<Held>,
    hazards: Vec<ConcernJson> as each,
    /// As in the contract.
    records_per_second: Option<u64>,
    /// As in the contract, if it is still to be sent.
    first_batch: Option<u64>,
    timestamp: Stamping,
    warnings: Vec<String>,
    #[serde(skip)]
    superseded: Records,
    #[serde(skip)]
    log_ends: LogEnds,
});

json_type!(DestinationJson for TopicCount as "ReplayDestination" {
    topic: String,
    /// How many go there.
    records: u64,
});

json_type!(ConcernJson for Concern as "Concern" {
    hazard: Hazard,
    /// Whether `--allow` names it.
    allowed: bool,
    /// The number of groups, mirrors, keys or records. Null where that is unknown.
    count: Option<u64>,
    /// Groups, mirrors or runs.
    names: Vec<String>,
    /// The first of the cohort's records that the hazard is about.
    ranges: Vec<SourceRange>,
    reason: String,
});

json_type!(IngestJson for Ingested as "Ingested" {
    /// Decisions that were stored.
    accepted: u64,
    /// Decisions that the store had already.
    repeated: u64,
    /// Accepted or repeated decisions for no record of their run's cohort.
    outside_cohort: u64,
    /// Lines that are no valid decision.
    rejected: u64,
    /// Lines of a log that say something else, and decisions of other runs than the one that was named.
    passed_over: u64,
    /// At most 1000, in the order of their lines. `rejections_after` gives the next.
    rejections: Vec<RejectionJson> as each,
    /// The runs that had decisions, each with whether a server watches it.
    runs: BTreeMap<String, bool>,
});

json_type!(RejectionJson for Rejected as "Rejected" {
    /// Its number, from 1.
    line: u64,
    reason: String,
});

json_type!(ChecklistJson for Checklist as "Checklist" {
    /// From the decisions that the run has now. This verdict is not kept, and is no evidence.
    verdict: VerdictReport,
    /// When the last verdict was given. Null unless that was on these very decisions.
    checks_ran_at: Option<Timestamp>,
    /// Whether the run has had a verdict.
    has_evidence: bool,
    /// The verdict that the evidence holds, and its time. Decisions may have come since.
    evidence_verdict: Option<Ruling>,
    /// When that was given.
    evidence_at: Option<Timestamp>,
});

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "CheckMismatch")]
pub struct MismatchJson {
    /// The check's name.
    pub check: String,
    #[serde(flatten)]
    pub mismatch: Mismatch,
}

impl MismatchJson {
    /// It ends with an error if the temporary file has lost any.
    pub fn all(checks: Vec<(String, Queue<Mismatch>)>) -> impl Iterator<Item = Result<Self, SpillError>> {
        checks.into_iter().flat_map(|(check, mut queue)| {
            std::iter::from_fn(move || match queue.next() {
                Some(mismatch) => Some(Ok(Self { check: check.clone(), mismatch })),
                None => queue.check().err().map(Err),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields<T: JsonSchema>() -> String {
        let schema = schemars::schema_for!(T).to_value();
        let mut names = Vec::from_iter(schema["properties"].as_object().unwrap().keys().cloned());
        names.sort();
        names.join(" ")
    }

    /// A name may be added to these lists, but never changed or removed.
    #[test]
    fn each_object_has_the_fields_that_were_released() {
        let objects = [
            (
                fields::<StatusJson>(),
                "before_start cluster conflicting conflicting_ranges deadline eta_seconds expected failing group_id judged_at \
                 last_progress_at not_covered observed_at observed_by other_groups outcomes outside_cohort owner purged_at \
                 records_per_second rejected repeated replay retrying run_id run_type started_at state topic unaccounted \
                 unaccounted_ranges undated unowned unowned_ranges verdict waivers watched weaker_evidence",
            ),
            (
                fields::<WeakerEvidenceJson>(),
                "back_in_dead_letter_topic committed_past not_back_in_dead_letter_topic republished unknown",
            ),
            (
                fields::<PlanJson>(),
                "aborted beyond_end cluster deadline deleted event_types expected holes left_out markers offsets planned_at \
                 retention run_id selected topic topic_id undecided unreadable warnings without_event_id",
            ),
            (
                fields::<PreflightJson>(),
                "carries_on cluster destinations first_batch hazards held ready records_per_second republished run_id \
                 timestamp to_cluster to_send topic warnings",
            ),
            (fields::<DestinationJson>(), "records topic"),
            (fields::<ConcernJson>(), "allowed count hazard names ranges reason"),
            (fields::<IngestJson>(), "accepted outside_cohort passed_over rejected rejections repeated runs"),
            (fields::<RejectionJson>(), "line reason"),
            (fields::<ChecklistJson>(), "checks_ran_at evidence_at evidence_verdict has_evidence verdict"),
        ];
        objects.iter().for_each(|(found, released)| assert_eq!(found, released));
    }
}

/// What `ingest` has done with its input.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "IngestTotals")]
pub struct IngestTotalsJson {
    /// Decisions that were stored.
    pub accepted: u64,
    /// Decisions that the store had already.
    pub repeated: u64,
    /// Accepted or repeated decisions for no record of their run's cohort.
    pub outside_cohort: u64,
    /// Lines that are no valid decision.
    pub rejected: u64,
    /// Lines of a log that say something else, and decisions of other runs than the one that was named.
    pub passed_over: u64,
}

/// A line that is no valid decision.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RejectedLine")]
pub struct RejectedLineJson {
    /// Its file, or its topic and partition.
    pub source: String,
    /// Its number, or its offset.
    pub line: u64,
    pub reason: String,
}

/// Whether evidence is sound. Nothing that unsound evidence says is repeated as a fact.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Verification")]
pub struct VerificationJson<'a> {
    /// Whether it is sound.
    pub valid: bool,
    /// Each reason why it is not.
    pub flaws: &'a [String],
    pub run_id: Option<&'a str>,
    /// As the file has it.
    pub sha256: &'a str,
    /// For a check's evidence: `reconcile`, `diff` or `audit`.
    pub command: Option<&'a str>,
    /// A run's, or that command's.
    pub verdict: Option<&'a str>,
    pub not_covered: Option<Vec<NotCovered>>,
    pub waivers: Option<&'a [Waiver]>,
    /// Who closed the run.
    pub closed_by: Option<&'a str>,
    /// Who approved that.
    pub approved_by: Option<&'a str>,
    /// Whether those two names are of tokens.
    pub names_authenticated: bool,
    /// The fingerprint of the key that has signed it.
    pub signed_with: Option<&'a str>,
    /// Whether that is the trusted key.
    pub signer_trusted: bool,
}

/// A closed run whose cohort and decisions are due to be deleted.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Purge")]
pub struct PurgeJson<'a> {
    pub run_id: &'a str,
    /// When it was closed.
    pub closed_at: Timestamp,
    /// How many its cohort has.
    pub records: u64,
    /// How many its log has.
    pub decisions: u64,
    /// Whether they have been deleted.
    pub purged: bool,
}
