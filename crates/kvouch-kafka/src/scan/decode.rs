//! Shows a reply's records to their visitors, and tells data, aborted records, markers and holes apart.

use std::cell::RefCell;

use super::agenda::Job;
use super::{ScanRange, Visitor};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::Fetched;
use crate::records::{Batch, BatchKind, Batches, Decompressor, RecordError};

thread_local! {
    static DECOMPRESSOR: RefCell<Decompressor> = RefCell::default();
}

/// Of a reply's whole batches.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Shape {
    pub bytes: usize,
    pub offsets: u64,
    pub largest_batch: usize,
}

pub(super) fn reply<V: Visitor>(jobs: &mut [Job<V>], answers: Vec<Result<Fetched>>) -> Shape {
    let mut shape = Shape::default();
    DECOMPRESSOR.with_borrow_mut(|decompressor| {
        for (job, answer) in jobs.iter_mut().zip(answers) {
            let before = job.range.next;
            let read = |fetched| {
                let read = job.range.read(fetched, decompressor, &mut job.visitor, &mut shape);
                read.map_err(|error| Error::new(ErrorKind::Other, format!("at offset {}, {error}", job.range.next)))
            };
            job.range.failure = answer.and_then(read).err();
            job.visitor.rest();
            job.was_served = job.range.next > before;
            job.stuck_since = job.stuck_since.filter(|_| !job.was_served);
        }
    });
    shape
}

impl ScanRange {
    fn read(
        &mut self,
        mut fetched: Fetched,
        decompressor: &mut Decompressor,
        visitor: &mut impl Visitor,
        shape: &mut Shape,
    ) -> std::result::Result<(), RecordError> {
        for batch in Batches::new(&fetched.batches) {
            let batch = batch?;
            let kind = fetched.aborted.classify(&batch);
            shape.bytes += batch.size();
            shape.offsets += batch.next_offset().past(batch.base_offset());
            shape.largest_batch = shape.largest_batch.max(batch.size());
            let (from, until) = (self.next, batch.next_offset().min(self.end));
            let found = match kind {
                _ if until <= from || batch.base_offset() >= self.end => 0,
                BatchKind::Marker => batch.record_count().min(1),
                _ => self.visit(&batch, kind == BatchKind::Aborted, decompressor, visitor)?,
            };
            match kind {
                BatchKind::Data => self.census.records += found,
                BatchKind::Aborted => self.census.aborted += found,
                BatchKind::Marker => self.census.markers += found,
            }
            self.census.holes += until.past(from).saturating_sub(found);
            self.next = from.max(until);
            if self.next == self.end {
                break;
            }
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
