//! Hands receipts and records to the rules.

use std::sync::Arc;

use kvouch_core::audit::receipt::Receipt;
use kvouch_core::audit::{EventOccurrence, RecordState, RunBuilder, TopicReceipts, Writer};
use kvouch_core::field::Field;
use kvouch_core::log::{Period, Read};
use kvouch_core::spill::Sorter;
use kvouch_kafka::Visitor;
use kvouch_kafka::records::Record;
use kvouch_sources::Decoder;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::scan::replay_of;

#[inline]
pub(super) fn writer_of(record: &Record<'_>) -> Writer {
    Writer { leader_epoch: record.leader_epoch, producer_id: record.producer_id }
}

pub(super) struct ReceiptVisitor(pub Arc<Mutex<Option<TopicReceipts>>>);

impl Visitor for ReceiptVisitor {
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        let receipt = record.value.and_then(Receipt::parse);
        if let Some(evidence) = &mut *self.0.lock() {
            evidence.add(receipt);
        }
    }
}

/// Where event ids are, which records count, and where those that are found go.
pub(super) struct EventIds {
    pub field: Field,
    pub decoder: Arc<Decoder>,
    pub period: Period,
    pub sink: Arc<Mutex<Sorter<EventOccurrence>>>,
}

pub(super) struct LogVisitor {
    pub builder: RunBuilder,
    /// The records in the period that have no event id, and are no tombstones.
    pub unidentified: u64,
    partition: i32,
    ids: Option<Arc<EventIds>>,
    seen: Vec<EventOccurrence>,
}

impl LogVisitor {
    pub fn new(builder: RunBuilder, read: &Read, ids: Option<Arc<EventIds>>) -> Self {
        Self {
            builder,
            unidentified: 0,
            partition: read.partition as i32,
            ids: ids.filter(|_| !read.undecided),
            seen: Vec::new(),
        }
    }
}

impl Visitor for LogVisitor {
    #[inline]
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let Record { offset, timestamp: at, key, value, .. } = *record;
        let replay = replay_of(record);
        let standing = RecordState::of(aborted, replay.is_some());
        self.builder.add(offset, record.wire_timestamp, writer_of(record), standing, key, value);
        if let Some(EventIds { field, decoder, period, .. }) = self.ids.as_deref()
            && !aborted
            && period.holds(at)
        {
            let Some(id) = decoder.field(field, record).found() else {
                return self.unidentified += u64::from(value.is_some());
            };
            let id_hash = xxh3_128_with_seed(&id, replay.unwrap_or(0)).to_le_bytes();
            self.seen.push(EventOccurrence { id_hash, at, partition: self.partition, offset });
            if self.seen.len() >= 1024 {
                self.fetch_ended();
            }
        }
    }

    fn fetch_ended(&mut self) {
        if let Some(EventIds { sink, .. }) = self.ids.as_deref() {
            let mut sink = sink.lock();
            std::mem::take(&mut self.seen).into_iter().for_each(|occurrence| sink.push(occurrence));
        }
    }
}
