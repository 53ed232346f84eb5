//! Shows a reply's records to their visitors, and tells data, aborted records, markers and holes apart.

use std::cell::RefCell;

use kvouch_core::Offset;

use super::agenda::Job;
use super::flow::{Flow, Spare};
use super::{ScanRange, Visitor};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::Fetched;
use crate::records::{Aborted, Batch, BatchKind, Batches, Decompressor, RecordError};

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
    for (job, answer) in jobs.iter_mut().zip(answers) {
        let before = job.range.next;
        let read = answer.and_then(|mut fetched| job.read(&fetched.batches, &mut fetched.aborted, &mut shape));
        job.end_turn(before, read);
    }
    shape
}

pub(super) async fn flow<V: Visitor>(job: &mut Job<V>, mut flow: Flow, spare: &Spare) -> Shape {
    let (mut shape, before) = (Shape::default(), job.range.next);
    let read = async {
        let mut read = Ok(());
        // The reply is read to its end in any case, since others wait behind it.
        while let Some((batches, aborted)) = flow.next().await? {
            read = read.and_then(|()| job.read(batches, aborted, &mut shape));
        }
        read.and(flow.finish(spare).await)
    };
    let read = read.await;
    job.end_turn(before, read);
    shape
}

impl<V: Visitor> Job<V> {
    fn read(&mut self, batches: &[u8], aborted: &mut Aborted, shape: &mut Shape) -> Result<()> {
        let Self { range, visitor, .. } = self;
        let read = DECOMPRESSOR.with_borrow_mut(|unpack| range.read(batches, aborted, unpack, visitor, shape));
        read.map_err(|error| Error::new(ErrorKind::Other, format!("at offset {}, {error}", range.next)))
    }

    fn end_turn(&mut self, before: Offset, read: Result<()>) {
        if self.visitor.has_enough() {
            self.range.end = self.range.next;
        }
        self.range.failure = read.err().filter(|_| self.range.left() > 0);
        self.visitor.rest();
        self.was_served = self.range.next > before;
        self.stuck_since = self.stuck_since.filter(|_| !self.was_served);
    }
}

impl ScanRange {
    fn read(
        &mut self,
        batches: &[u8],
        aborted: &mut Aborted,
        decompressor: &mut Decompressor,
        visitor: &mut impl Visitor,
        shape: &mut Shape,
    ) -> std::result::Result<(), RecordError> {
        let mut batches = Batches::new(batches);
        while self.next < self.end
            && let Some(batch) = batches.next()
        {
            let batch = batch?;
            let kind = aborted.classify(&batch);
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
