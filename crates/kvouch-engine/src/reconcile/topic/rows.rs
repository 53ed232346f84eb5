//! Divides the table's rows into buckets.

use std::sync::Arc;

use kvouch_core::spill::Spill;
use kvouch_kafka::Meter;
use kvouch_sources::table::TableRows;
use kvouch_sources::value::Packed;

use super::{Mapping, Origin};
use crate::reconcile::hash_buckets::HashBuckets;

const ROWS_PER_PROGRESS_UPDATE: u64 = 4096;

pub(super) struct TableSide {
    pub buckets: HashBuckets,
    pub count: u64,
    pub of_other_topics: u64,
    mapping: Arc<Mapping>,
    /// A table with this column may hold other topics' rows too.
    topic_column: Option<usize>,
    key: Vec<u8>,
    meter: Option<Arc<Meter>>,
}

impl TableSide {
    pub fn new(mapping: &Arc<Mapping>, spill: &Spill, meter: Option<Arc<Meter>>) -> Self {
        let topic_column = mapping.columns.iter().position(|one| one.found == Some(Origin::Topic));
        Self {
            buckets: HashBuckets::new(spill),
            count: 0,
            of_other_topics: 0,
            mapping: mapping.clone(),
            topic_column,
            key: Vec::new(),
            meter,
        }
    }
}

impl TableRows for TableSide {
    #[inline]
    fn row(&mut self, mut values: &[u8]) {
        let mapping = &*self.mapping;
        let topic = self.topic_column.and_then(|index| Packed::all(values).nth(index));
        if topic.is_some_and(|topic| !topic.bytes.is_empty() && topic.bytes != mapping.topic.as_bytes()) {
            return self.of_other_topics += 1;
        }
        self.key.clear();
        for one in &mapping.columns[..mapping.key_columns] {
            one.column.declared.put_key(Packed::take(&mut values).unwrap_or(Packed::NULL), &mut self.key);
        }
        self.buckets.add(mapping.hash(&self.key), &self.key, values);
        self.count += 1;
        if let Some(meter) = self.meter.as_ref().filter(|_| self.count.is_multiple_of(ROWS_PER_PROGRESS_UPDATE)) {
            meter.count(ROWS_PER_PROGRESS_UPDATE, 0);
        }
    }
}
