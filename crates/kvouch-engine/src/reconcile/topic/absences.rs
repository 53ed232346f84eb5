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

/// Some records, and by column how many of them have no value for it.
#[derive(Debug, Clone, Default)]
pub(super) struct RecordCounts {
    pub all: u64,
    empty: Vec<u64>,
}

impl RecordCounts {
    #[inline]
    pub fn note(&mut self, mut empty: u64) {
        self.all += 1;
        while empty != 0 {
            let column = empty.trailing_zeros() as usize;
            self.empty.resize(self.empty.len().max(column + 1), 0);
            (self.empty[column], empty) = (self.empty[column] + 1, empty & (empty - 1));
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.all += other.all;
        self.empty.resize(self.empty.len().max(other.empty.len()), 0);
        self.empty.iter_mut().zip(&other.empty).for_each(|(own, more)| *own += more);
    }

    /// Whether the field that these records have comes where the column's is empty, and seldom or never elsewhere.
    /// A column that no record fills may simply be unused, so there the names must be alike too.
    pub fn takes_place_of(&self, column: usize, topic: &Self, is_named_alike: bool) -> bool {
        let [instead, empty] = [self, topic].map(|counts| counts.empty.get(column).copied().unwrap_or(0));
        let (beside, filled) = (self.all - instead, topic.all - empty);
        instead > 0
            && (filled > 0 || is_named_alike)
            && (beside == 0 || (10 * instead >= 9 * empty && 2 * beside <= filled))
    }
}
