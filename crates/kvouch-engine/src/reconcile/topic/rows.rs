//! Divides the table's rows into buckets.

use std::sync::Arc;

use kvouch_core::spill::Spill;
use kvouch_kafka::Meter;
use kvouch_sources::table::TableRows;
use kvouch_sources::value::Packed;

use super::Mapping;
use crate::reconcile::hash_buckets::{HashBuckets, Staged};

const ROWS_PER_PROGRESS_UPDATE: u64 = 4096;

pub(super) struct TableSide {
    buckets: HashBuckets,
    pub count: u64,
    mapping: Arc<Mapping>,
    staged: Staged,
    meter: Option<Arc<Meter>>,
}

impl TableSide {
    pub fn new(mapping: &Arc<Mapping>, spill: &Spill, meter: Option<Arc<Meter>>) -> Self {
        Self { buckets: HashBuckets::new(spill), count: 0, mapping: mapping.clone(), staged: Staged::default(), meter }
    }

    pub fn into_buckets(mut self) -> HashBuckets {
        self.staged.move_to(&mut self.buckets);
        self.buckets
    }
}

impl TableRows for TableSide {
    #[inline]
    fn row(&mut self, mut values: &[u8]) {
        let mapping = &*self.mapping;
        let (start, bytes) = (self.staged.bytes.len(), &mut self.staged.bytes);
        for one in &mapping.columns[..mapping.key_columns] {
            one.column.declared.put_key(Packed::take(&mut values).unwrap_or(Packed::NULL), bytes);
        }
        let (hash, key_end) = (mapping.hash(&bytes[start..]), bytes.len());
        bytes.extend_from_slice(values);
        if self.staged.end_row(hash, key_end) {
            self.staged.move_to(&mut self.buckets);
        }
        self.count += 1;
        if let Some(meter) = self.meter.as_ref().filter(|_| self.count.is_multiple_of(ROWS_PER_PROGRESS_UPDATE)) {
            meter.count(ROWS_PER_PROGRESS_UPDATE, 0);
        }
    }
}
