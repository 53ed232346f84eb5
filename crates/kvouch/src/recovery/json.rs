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

/// An object with its `type`.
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
    run_type: String,
    owner: String,
    state: State,
    observed_at: Timestamp,
    started_at: Timestamp,
    deadline: Timestamp,
    #[serde(flatten)]
    figures: Figures,
    last_progress_at: Option<Timestamp>,
    records_per_second: Option<f64>,
    eta_seconds: Option<f64>,
    /// This list and the next two have only their first ranges.
    unaccounted_ranges: Vec<SourceRange>,
    unowned_ranges: Vec<SourceRange>,
    conflicting_ranges: Vec<SourceRange>,
    /// Null unless the last verdict was on the decisions that the run has now.
    verdict: Option<Ruling>,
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
});

json_type!(WeakerEvidenceJson for WeakerEvidence as "WeakerEvidence" {
    republished: u64,
    /// Copies that the run's group has committed past.
    committed_past: Option<u64>,
    /// Copies among `committed_past` that have not come back to the dead-letter topic.
    not_back_in_dead_letter_topic: Option<u64>,
    back_in_dead_letter_topic: Option<u64>,
    /// Why a figure is null.
    unknown: Vec<String>,
});

json_type!(PlanJson for DryRun as "Plan" {
    run_id: String,
    cluster: String,
    topic: String,
    topic_id: Option<String>,
    planned_at: Timestamp,
    /// Where the contract has no deadline, that of a run which starts now.
    deadline: Timestamp,
    /// 0 where the contract does not say.
    expected: u64,
    #[serde(flatten)]
    tally: Tally,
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
    to_cluster: String,
    /// Whether `--execute` would go ahead.
    ready: bool,
    /// A replay that was cut off a moment ago is not examined again, and the lists below are then empty.
    carries_on: bool,
    republished: u64,
    to_send: u64,
    destinations: Vec<DestinationJson> as each,
    held: Vec<Held>,
    hazards: Vec<ConcernJson> as each,
    records_per_second: Option<u64>,
    first_batch: Option<u64>,
    timestamp: Stamping,
    warnings: Vec<String>,
    #[serde(skip)]
    superseded: Records,
    #[serde(skip)]
    log_ends: LogEnds,
});

json_type!(DestinationJson for TopicCount as "Share" {
    topic: String,
    records: u64,
});

json_type!(ConcernJson for Concern as "Concern" {
    hazard: Hazard,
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
    accepted: u64,
    /// Decisions that the store had already.
    repeated: u64,
    /// Accepted or repeated decisions for no record of their run's cohort.
    outside_cohort: u64,
    rejected: u64,
    /// Lines of a log that say something else, and decisions of other runs than the one that was named.
    passed_over: u64,
    /// At most 1000, in the order of their lines. `rejections_after` gives the next.
    rejections: Vec<RejectionJson> as each,
    /// The runs that had decisions, each with whether a server watches it.
    runs: BTreeMap<String, bool>,
});

json_type!(RejectionJson for Rejected as "Rejected" {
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
    evidence_at: Option<Timestamp>,
});

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MismatchJson {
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
                 last_progress_at not_covered observed_at other_groups outcomes outside_cohort owner purged_at \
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
