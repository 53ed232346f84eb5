//! Shows a reply's records to their visitors, and tells data, aborted records, markers and holes apart.

use std::cell::RefCell;

use kvouch_core::Offset;
use kvouch_core::log::LogSize;

use super::queue::{RangeState, ReplyStats};
use super::streaming::{SpareBuffer, StreamedReply};
use super::{ScanRange, Visitor};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::Fetched;
use crate::records::{Aborted, Batch, BatchKind, Batches, Decompressor, RecordError};

thread_local! {
    static DECOMPRESSOR: RefCell<Decompressor> = RefCell::default();
}

pub(super) fn reply<V: Visitor>(states: &mut [RangeState<V>], answers: Vec<Result<Fetched>>) -> ReplyStats {
    let mut stats = ReplyStats::default();
    for (state, answer) in states.iter_mut().zip(answers) {
        let before = state.range.next;
        let read = answer.and_then(|mut fetched| state.read(&fetched.batches, &mut fetched.aborted, &mut stats));
        state.end_turn(before, read);
    }
    stats
}

pub(super) async fn streamed<V: Visitor>(
    state: &mut RangeState<V>,
    mut reply: StreamedReply,
    spare: &SpareBuffer,
) -> ReplyStats {
    let (mut stats, before) = (ReplyStats::default(), state.range.next);
    let read = async {
        let mut read = Ok(());
        // The reply is read to its end in any case, since others wait behind it.
        while let Some((batches, aborted)) = reply.next().await? {
            read = read.and_then(|()| state.read(batches, aborted, &mut stats));
        }
        read.and(reply.finish(spare).await)
    };
    let read = read.await;
    state.end_turn(before, read);
    stats
}

impl<V: Visitor> RangeState<V> {
    fn read(&mut self, batches: &[u8], aborted: &mut Aborted, stats: &mut ReplyStats) -> Result<()> {
        let Self { range, visitor, .. } = self;
        let read = DECOMPRESSOR.with_borrow_mut(|unpack| range.read(batches, aborted, unpack, visitor, stats));
        read.map_err(|error| Error::new(ErrorKind::Other, format!("at offset {}, {error}", range.next)))
    }

    fn end_turn(&mut self, before: Offset, read: Result<()>) {
        if self.visitor.has_enough() {
            self.range.end = self.range.next;
        }
        self.range.failure = read.err().filter(|_| self.range.left() > 0);
        self.visitor.fetch_ended();
        self.made_progress = self.range.next > before;
        self.stuck_since = self.stuck_since.filter(|_| !self.made_progress);
    }
}

impl ScanRange {
    fn read(
        &mut self,
        batches: &[u8],
        aborted: &mut Aborted,
        decompressor: &mut Decompressor,
        visitor: &mut impl Visitor,
        stats: &mut ReplyStats,
    ) -> std::result::Result<(), RecordError> {
        let mut batches = Batches::new(batches);
        while self.next < self.end
            && let Some(batch) = batches.next()
        {
            let batch = batch?;
            let kind = aborted.classify(&batch);
            stats.bytes += batch.size();
            let offsets = batch.next_offset().past(batch.base_offset());
            stats.offsets += offsets;
            self.size.add(LogSize { bytes: batch.size() as u64, offsets });
            stats.largest_batch = stats.largest_batch.max(batch.size());
            let (from, until) = (self.next, batch.next_offset().min(self.end));
            let found = match kind {
                _ if until <= from || batch.base_offset() >= self.end => 0,
                BatchKind::Marker => batch.record_count().min(1),
                _ => self.visit(&batch, kind == BatchKind::Aborted, decompressor, visitor)?,
            };
            match kind {
                BatchKind::Data => self.scanned.records += found,
                BatchKind::Aborted => self.scanned.aborted += found,
                BatchKind::Marker => self.scanned.markers += found,
            }
            self.scanned.holes += until.past(from).saturating_sub(found);
            self.next = from.max(until);
        }
        Ok(())
    }

    fn visit(
        &mut self,
        batch: &Batch<'_>,
        aborted: bool,
        decompressor: &mut Decompressor,
        visitor: &mut impl Visitor,
    ) -> std::result::Result<u64, RecordError> {
        let (mut next, end, mut found) = (self.next, self.end, 0);
        for record in batch.records(decompressor)? {
            let record = record.inspect_err(|_| self.next = next)?;
            if record.offset >= next && record.offset < end {
                visitor.visit(&record, aborted);
                (next, found) = (record.offset.plus(1), found + 1);
            }
        }
        Ok(found)
    }
}
