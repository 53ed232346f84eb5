//! Picks the records of a cohort out of one partition's range.

use std::collections::BTreeSet;
use std::sync::Arc;

use kvouch_core::log::Period;
use kvouch_core::recovery::replay::headers::failed_at;
use kvouch_core::recovery::{Candidate, Filter, LeftOut, OriginHeaders, Records, clean};
use kvouch_core::words;
use kvouch_kafka::Visitor;
use kvouch_kafka::records::Record;
use kvouch_sources::{Decoder, RecordFields};
use kvouch_store::CohortRow;

use super::selector::Keys;
use super::{BadInput, Result};
use crate::reconcile::KeyHasher;

/// A longer id or type counts as none.
const LONGEST_FIELD: usize = 256;
pub(super) const MOST_ORIGINS: usize = 1000;

pub(super) struct Selection {
    pub fields: RecordFields,
    pub period: Period,
    pub decoder: Decoder,
    pub filter: Filter,
    pub hasher: Option<KeyHasher>,
    pub keys: Option<Keys>,
    pub origin_headers: Option<OriginHeaders>,
    /// Hashing takes most of a scan's time. A dry run without a selector asks only whether a record has a key.
    pub needs_hashes: bool,
}

pub(super) struct CohortVisitor {
    selection: Arc<Selection>,
    partition: i32,
    found: Found,
    /// Whether the last record with a usable timestamp was in the period, and how many rows there were then.
    last_placed: Option<(bool, usize)>,
}

#[derive(Default)]
pub(super) struct Found {
    /// The selected records, each with its key's place in the selector.
    pub rows: Vec<(CohortRow, Option<usize>)>,
    pub left_out: LeftOut,
    pub undecodable: u64,
    pub undecodable_left_out: u64,
    pub tombstones: Records,
    pub origin_topics: BTreeSet<String>,
    /// The records without a usable timestamp.
    pub unplaced: u64,
}

impl Visitor for CohortVisitor {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let Selection { fields, period, decoder, filter, hasher, keys, origin_headers, needs_hashes } =
            &*self.selection;
        if aborted {
            return;
        }
        let placed = record.timestamp.filter(|at| at.is_plausible()).map(|at| period.spans(at));
        self.found.unplaced += u64::from(placed.is_none() && *period != Period::default());
        placed.into_iter().for_each(|is_inside| self.found.place_with_neighbours(self.last_placed, is_inside));
        let found = fields.find(record, decoder);
        self.found.undecodable += u64::from(found.is_undecodable);
        let text = |bytes: &[u8]| (bytes.len() <= LONGEST_FIELD).then(|| clean(String::from_utf8_lossy(bytes)));
        let hash =
            |bytes: &[u8]| hasher.as_ref().map(|hasher| if *needs_hashes { hasher.hash(bytes) } else { String::new() });
        let (event_type, business_key_hash) =
            (found.event_type.as_deref().and_then(text), found.business_key.as_deref().and_then(hash));
        let place = business_key_hash.as_ref().map(|hash| keys.as_ref()?.position(hash));
        let candidate = Candidate {
            at: record.timestamp,
            event_type: event_type.as_deref(),
            is_selected: place.map(|place| place.is_some()),
        };
        let lacking = |left_out: LeftOut| left_out.no_event_type + left_out.no_business_key;
        let lacking_before = lacking(self.found.left_out);
        if filter.admits(&candidate, &mut self.found.left_out) {
            let event_id =
                found.event_id.as_deref().and_then(|id| if fields.hides_event_ids() { hash(id) } else { text(id) });
            let row = CohortRow {
                partition: self.partition,
                offset: record.offset,
                event_id,
                event_type,
                business_key_hash,
                at: record.timestamp,
            };
            self.found.rows.push((row, place.flatten()));
            let origins = &mut self.found.origin_topics;
            let origin = failed_at(record.headers(), origin_headers.as_ref()).filter(|_| origins.len() < MOST_ORIGINS);
            if let Some(origin) = origin.filter(|origin| !origins.contains(origin.topic)) {
                origins.insert(origin.topic.into());
            }
            if record.value.is_none() {
                self.found.tombstones.insert(self.partition, record.offset);
            }
        }
        self.found.undecodable_left_out +=
            u64::from(found.is_undecodable && lacking(self.found.left_out) > lacking_before);
        self.last_placed = placed.map(|is_inside| (is_inside, self.found.rows.len())).or(self.last_placed);
    }
}

impl Found {
    /// The records without a usable timestamp since the last that has one are in the period if a neighbour is.
    fn place_with_neighbours(&mut self, last_placed: Option<(bool, usize)>, next_is_inside: bool) {
        let (was_inside, rows) = last_placed.unwrap_or((false, 0));
        if !was_inside && !next_is_inside {
            self.left_out.outside_period += self.rows.drain(rows..).count() as u64;
        }
    }
}

impl CohortVisitor {
    pub fn new(selection: Arc<Selection>, partition: i32) -> Self {
        Self { selection, partition, found: Found::default(), last_placed: None }
    }

    pub fn finish(mut self) -> Result<Found> {
        match self.last_placed {
            Some(_) => self.found.place_with_neighbours(self.last_placed, false),
            None if self.found.unplaced > 0 => {
                let (records, partition) = (words::counted(self.found.unplaced, "record"), self.partition);
                return Err(BadInput(format!(
                    "no period can place {records} of partition {partition} without a usable timestamp: give `offsets`"
                )));
            }
            None => {}
        }
        Ok(self.found)
    }
}
