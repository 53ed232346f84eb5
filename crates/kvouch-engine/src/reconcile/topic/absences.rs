//! Which columns the records lack. An optional field comes and goes; one that was renamed goes for good.

use super::comparer::bit;

/// A field that this many records in a row lack, up to the end, has gone.
const RECORDS_WITHOUT: u64 = 3;

/// Sets of columns are as in `Allowances`.
#[derive(Debug, Clone, Default)]
pub(super) struct Absences {
    /// By column, how many records lack it.
    pub counts: Vec<u64>,
    gone: u64,
    /// The columns that a record has had after one that lacked them.
    optional: u64,
}

/// One run of a partition's records, in their order.
#[derive(Default)]
pub(super) struct Presence {
    ever_present: u64,
    ever_absent: u64,
    counts: Vec<u64>,
    optional: u64,
}

impl Presence {
    #[inline]
    pub fn note(&mut self, column: usize, is_present: bool) {
        if is_present {
            self.ever_present |= bit(column);
            self.optional |= self.ever_absent & bit(column);
        } else {
            self.ever_absent |= bit(column);
            self.counts.resize(self.counts.len().max(column + 1), 0);
            self.counts[column] += 1;
        }
    }
}

impl Absences {
    /// Takes the run's counts, so that it can go on and be added again.
    pub fn add(&mut self, run: &mut Presence) {
        self.counts.resize(self.counts.len().max(run.counts.len()), 0);
        self.counts.iter_mut().zip(std::mem::take(&mut run.counts)).for_each(|(all, own)| *all += own);
        self.gone |= run.ever_present & run.ever_absent;
        self.optional |= run.optional;
    }

    pub fn has_gone(&self, column: usize) -> bool {
        self.gone & !self.optional & bit(column) != 0 && self.counts.get(column) >= Some(&RECORDS_WITHOUT)
    }
}
