//! Which columns the records lack. An optional field comes and goes; one that was renamed goes for good.

use super::comparer::bit;

/// A field has gone if a partition's last so many records lack it, and it has come back nowhere.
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
    /// By column: the records that lack it, and how many of those have been added to the `Absences`.
    counts: Vec<(u64, u64)>,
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
            self.counts.resize(self.counts.len().max(column + 1), (0, 0));
            self.counts[column].0 += 1;
        }
    }
}

impl Absences {
    /// The run may go on, and be added again.
    pub fn add(&mut self, run: &mut Presence) {
        self.counts.resize(self.counts.len().max(run.counts.len()), 0);
        for (column, (absent, added)) in run.counts.iter_mut().enumerate() {
            self.counts[column] += *absent - std::mem::replace(added, *absent);
            self.gone |= if *absent >= RECORDS_WITHOUT { run.ever_present & bit(column) } else { 0 };
        }
        self.optional |= run.optional;
    }

    pub fn has_gone(&self, column: usize) -> bool {
        self.gone & !self.optional & bit(column) != 0
    }
}
