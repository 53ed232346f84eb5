//! The `decision` object.

use kvouch_core::Timestamp;
use kvouch_core::recovery::Outcome;
use kvouch_store::Logged;
use schemars::JsonSchema;
use serde::Serialize;

/// A decision, as it is stored.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Decision")]
pub struct DecisionJson<'a> {
    r#type: &'static str,
    /// This and the offset are null outside the cohort.
    partition: Option<i32>,
    /// That of the cohort's record.
    offset: Option<u64>,
    /// A keyed hash, where the id may name a person.
    event_id: Option<&'a str>,
    outcome: Outcome,
    reason: Option<&'a str>,
    /// Who answers for a failure.
    owner: Option<&'a str>,
    /// The group that decided.
    consumer_group: Option<&'a str>,
    /// Which try this was.
    attempt: Option<i64>,
    /// As the consumer gave it.
    decided_at: Option<Timestamp>,
    /// When kvouch stored it.
    received_at: Timestamp,
    /// The place that the decision names, where that is not its record's.
    logged_at: Option<&'a str>,
}

impl<'a> DecisionJson<'a> {
    /// None for a row that only assigns an owner.
    pub fn new(row: &'a Logged) -> Option<Self> {
        Some(Self {
            r#type: "decision",
            partition: row.record.map(|(partition, _)| partition),
            offset: row.record.map(|(_, offset)| offset.get()),
            event_id: row.event_id.as_deref(),
            outcome: row.outcome?,
            reason: row.reason.as_deref(),
            owner: row.owner.as_deref(),
            consumer_group: row.consumer_group.as_deref(),
            attempt: row.attempt,
            decided_at: row.decided_at,
            received_at: row.received_at,
            logged_at: row.logged_at.as_deref(),
        })
    }
}
