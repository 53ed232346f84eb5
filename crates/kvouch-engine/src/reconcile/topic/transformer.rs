//! Shows a visitor each record as a connector's transforms leave it, and notes what Debezium's events say of themselves.

use std::collections::BTreeSet;
use std::sync::Arc;

use kvouch_core::Timestamp;
use kvouch_kafka::Visitor;
use kvouch_kafka::records::Record;
use kvouch_sources::connect::debezium::{ChangeEvent, LogPosition, Operation};
use kvouch_sources::connect::{Fate, Message, Transforms};
use kvouch_sources::{Decoder, Part, Scratch};
use parking_lot::Mutex;

use super::field_index::MOST_FIELDS;

/// An incremental snapshot whose latest record is younger than this may still go on.
const INCREMENTAL_PAUSE_SECONDS: f64 = 60.0;

#[derive(Debug, Clone, Default)]
pub(super) struct Transformed {
    pub filtered: u64,
    pub ignored_deletes: u64,
    /// The fields that the connector drops, and those that it is to keep and that no record has.
    pub left_out: BTreeSet<String>,
    pub never_found: Option<Vec<String>>,
    /// The latest timestamps of the records that show a snapshot to be under way, to have ended, and to be incremental.
    snapshot_at: Option<Timestamp>,
    snapshot_ended_at: Option<Timestamp>,
    incremental_at: Option<Timestamp>,
    /// When the latest change that the topic has was made, by the database's clock.
    pub changed_until_millis: Option<i64>,
    pub truncated_at: Option<LogPosition>,
}

impl Transformed {
    pub fn is_in_snapshot(&self) -> bool {
        self.snapshot_at > self.snapshot_ended_at
    }

    pub fn may_be_in_snapshot(&self, now: Timestamp) -> bool {
        self.is_in_snapshot() || self.incremental_at.is_some_and(|at| now.seconds_since(at) < INCREMENTAL_PAUSE_SECONDS)
    }

    fn note(&mut self, event: ChangeEvent, at: Option<Timestamp>) {
        let latest = match event.operation {
            Operation::Snapshot => &mut self.snapshot_at,
            Operation::IncrementalSnapshot => &mut self.incremental_at,
            Operation::SnapshotEnd | Operation::Change | Operation::Truncate => &mut self.snapshot_ended_at,
        };
        *latest = at.max(*latest);
        if matches!(event.operation, Operation::Change | Operation::Truncate) {
            self.changed_until_millis = self.changed_until_millis.max(event.source_millis);
        }
        if event.operation == Operation::Truncate {
            self.truncated_at = self.truncated_at.max(event.position);
        }
    }
}

pub(super) struct Transformer {
    decoder: Arc<Decoder>,
    transforms: Transforms,
    /// A truncate has no key, and so no order among the records of other partitions. Its place in the database's log has.
    truncated_at: Option<LogPosition>,
    seen: Mutex<Transformed>,
}

impl Transformer {
    pub fn new(decoder: Arc<Decoder>, transforms: Transforms, truncated_at: Option<LogPosition>) -> Self {
        Self { decoder, transforms, truncated_at, seen: Mutex::default() }
    }

    pub fn seen(&self) -> Transformed {
        self.seen.lock().clone()
    }

    /// A truncate that was not known when the reading began, which must then begin again.
    pub fn new_truncate(&self) -> Option<LogPosition> {
        self.seen().truncated_at.filter(|at| self.transforms.applies_truncates && Some(*at) > self.truncated_at)
    }
}

pub(super) struct Transforming<V> {
    pub visitor: V,
    pub transformer: Option<Arc<Transformer>>,
    /// False for a sample, and for records that will be read again.
    pub counts: bool,
}

impl<V: Visitor> Visitor for Transforming<V> {
    #[inline]
    fn visit(&mut self, record: &Record<'_>, is_aborted: bool) {
        let Some(own) = &self.transformer else { return self.visitor.visit(record, is_aborted) };
        let decoded = |part: Part| own.decoder.json(record, part, &mut Scratch::default()).map(String::from);
        // Java's serializers write a number in binary, which stays as it is.
        let key = decoded(Part::Key).filter(|key| !key.contains(|c: char| c.is_control() && !c.is_whitespace()));
        let (has_text_key, value) = (key.is_some(), decoded(Part::Value));
        if value.is_none() && record.value.is_some() {
            return self.visitor.visit(record, is_aborted);
        }
        let (event, mut message) = (
            value.as_deref().and_then(ChangeEvent::of),
            Message { key, value: value.filter(|json| json != "null"), ..Message::default() },
        );
        let is_void = event.and_then(|event| event.position).is_some_and(|at| Some(at) < own.truncated_at);
        let fate = if is_void { Fate::Dropped } else { own.transforms.apply(&mut message, record) };
        if self.counts && !is_aborted {
            let mut seen = own.seen.lock();
            event.inspect(|event| seen.note(*event, record.timestamp));
            if fate == Fate::Kept && message.value.is_some() {
                let room = MOST_FIELDS.saturating_sub(seen.left_out.len());
                seen.left_out.extend(message.left_out.drain(..).take(room));
                seen.never_found
                    .get_or_insert_with(|| message.not_found.clone())
                    .retain(|name| message.not_found.contains(name));
            }
            seen.filtered += u64::from(fate == Fate::Filtered);
            seen.ignored_deletes += u64::from(fate == Fate::IgnoredDelete);
        }
        if fate == Fate::Kept {
            let mut transformed = *record;
            transformed.key = message.key.as_deref().map(str::as_bytes).or(record.key.filter(|_| !has_text_key));
            transformed.value = message.value.as_deref().map(str::as_bytes);
            self.visitor.visit(&transformed, is_aborted);
        }
    }

    fn fetch_ended(&mut self) {
        self.visitor.fetch_ended();
    }
}
