//! Tells data from aborted records and markers, as a `read_committed` consumer does.

use super::Batch;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BatchKind {
    Data,
    Aborted,
    Marker,
}

/// The aborted transactions that one fetch of one partition overlaps.
#[derive(Debug, Clone, Default)]
pub struct Aborted {
    /// Each one's producer and first offset, the latest first.
    ahead: Vec<(i64, i64)>,
    open: foldhash::HashSet<i64>,
}

impl Aborted {
    pub fn new(transactions: impl Iterator<Item = (i64, i64)>) -> Self {
        let mut ahead: Vec<_> = transactions.collect();
        ahead.sort_unstable_by_key(|(_, first_offset)| std::cmp::Reverse(*first_offset));
        Self { ahead, open: Default::default() }
    }

    /// Must see every batch of the fetch, in order.
    pub fn classify(&mut self, batch: &Batch<'_>) -> BatchKind {
        while let Some((producer, _)) = self.ahead.pop_if(|(_, first)| *first < batch.next_offset().to_wire()) {
            self.open.insert(producer);
        }
        if batch.is_control() {
            // A producer has one transaction at a time, so its next marker is the one that ends it.
            self.open.remove(&batch.producer_id());
            BatchKind::Marker
        } else if batch.is_transactional() && self.open.contains(&batch.producer_id()) {
            BatchKind::Aborted
        } else {
            BatchKind::Data
        }
    }
}
