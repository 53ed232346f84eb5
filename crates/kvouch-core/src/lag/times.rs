//! The timestamps of a partition's waiting records, in bounded space. After a replay or a backfill, the first waiting
//! record is not the oldest.

use std::ops::Range;

use super::Mark;
use crate::log::LogSize;
use crate::offset::{joined, length, overlap};
use crate::{Offset, Timestamp};

const MOST_KEPT: usize = 32;
/// A producer's clock may be this far ahead of ours, and its timestamps still count.
const CLOCK_SKEW_SECONDS: f64 = 60.0;

/// A record's timestamp, if it can be the time at which the record was made.
pub fn credible(at: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
    at.filter(|at| at.is_plausible() && at.seconds_since(now) <= CLOCK_SKEW_SECONDS)
}

/// Says why a timestamp is not [`credible`].
pub(super) fn why_not_credible(at: Option<Timestamp>) -> &'static str {
    match at {
        None => "records have no timestamp, so only their arrival can date them",
        Some(Timestamp::LAST) => "records seem to be stamped in microseconds or nanoseconds: Kafka takes milliseconds",
        Some(at) if at.is_plausible() => "records are stamped in the future: check the producer's clock and time zone",
        Some(at) if at.millis() >= 1_000_000_000 => "records seem to be stamped in seconds: Kafka takes milliseconds",
        Some(_) => "records are stamped in 1970, so only their arrival can date them",
    }
}

#[derive(Debug, Clone, Default)]
pub struct RecordTimes {
    /// The offsets that have been read.
    read: Vec<Range<Offset>>,
    /// Records that are older than every later one. No other can be the most urgent. They rise in offset and in time.
    oldest: Vec<Mark>,
    newest: Option<Mark>,
    /// The most by which a record has been older than one before it.
    pub(super) disorder_seconds: f64,
    /// The last record whose timestamp is not credible.
    undated: Option<(Offset, Option<Timestamp>)>,
    size: LogSize,
}

impl RecordTimes {
    /// Takes each record in order.
    #[inline]
    pub fn push(&mut self, offset: Offset, at: Option<Timestamp>, now: Timestamp) {
        match credible(at, now) {
            Some(at) => self.keep(Mark { offset, at }),
            None => self.undated = Some((offset, at)),
        }
    }

    pub fn note_read(&mut self, offsets: Range<Offset>) {
        self.read.extend(Some(offsets).filter(|offsets| !offsets.is_empty()));
        self.read = joined(std::mem::take(&mut self.read));
    }

    pub fn note_size(&mut self, size: LogSize) {
        self.size.add(size);
    }

    pub(super) fn bytes_per_offset(&self) -> Option<f64> {
        let LogSize { bytes, offsets } = self.size;
        (bytes > 0 && offsets > 0).then(|| bytes as f64 / offsets as f64)
    }

    /// Adds what was read of other offsets.
    pub fn merge(&mut self, other: Self) {
        let mut marks: Vec<Mark> =
            self.oldest.drain(..).chain(self.newest.take()).chain(other.oldest).chain(other.newest).collect();
        marks.sort_unstable_by_key(|mark| mark.offset);
        marks.into_iter().for_each(|mark| self.keep(mark));
        other.read.into_iter().for_each(|offsets| self.note_read(offsets));
        self.disorder_seconds = self.disorder_seconds.max(other.disorder_seconds);
        self.undated = self.undated.max(other.undated);
        self.size.add(other.size);
    }

    pub fn forget_below(&mut self, offset: Offset) {
        self.oldest.retain(|mark| mark.offset >= offset);
        self.read.iter_mut().for_each(|range| range.start = range.start.max(offset));
        self.read.retain(|range| !range.is_empty());
        self.disorder_seconds = 0.0;
        // The sizes of records that are done count for ever less against those of new ones.
        let offsets = self.read.iter().map(length).sum::<u64>().min(self.size.offsets);
        self.size = LogSize { bytes: (self.bytes_per_offset().unwrap_or(0.0) * offsets as f64) as u64, offsets };
    }

    pub fn read_until(&self) -> Option<Offset> {
        self.read.last().map(|range| range.end)
    }

    /// The parts of `offsets` that have not been read.
    pub fn unread(&self, offsets: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        let starts = [offsets.start].into_iter().chain(self.read.iter().map(|range| range.end));
        let ends = self.read.iter().map(|range| range.start).chain([offsets.end]);
        starts.zip(ends).map(move |(start, end)| overlap(&(start..end), &offsets)).filter(|range| length(range) > 0)
    }

    /// The records from `position` on that can be the most urgent, the oldest first.
    pub fn oldest_from(&self, position: Offset) -> impl Iterator<Item = Mark> {
        self.oldest[self.oldest.partition_point(|mark| mark.offset < position)..].iter().copied()
    }

    /// The timestamp of a record from `position` on that is not credible, if there is one.
    pub(super) fn undated_from(&self, position: Offset) -> Option<Option<Timestamp>> {
        self.undated.filter(|(offset, _)| *offset >= position).map(|(_, at)| at)
    }

    #[inline]
    fn keep(&mut self, mark: Mark) {
        match self.newest {
            Some(newest) if newest.at > mark.at => {
                self.disorder_seconds = self.disorder_seconds.max(newest.at.seconds_since(mark.at))
            }
            _ => self.newest = Some(mark),
        }
        while self.oldest.pop_if(|last| last.at >= mark.at).is_some() {}
        // Of records within one second, the first and the last are enough.
        if let [.., before, _] = self.oldest[..]
            && mark.at.seconds_since(before.at) < 1.0
        {
            self.oldest.pop();
        }
        self.oldest.push(mark);
        if self.oldest.len() > MOST_KEPT {
            self.thin();
        }
    }

    /// Drops the record that its neighbours describe best. Those that stay are real, so none can cause a false page.
    fn thin(&mut self) {
        let area =
            |three: &[Mark]| three[2].at.seconds_since(three[0].at) * three[2].offset.past(three[0].offset) as f64;
        let least = self.oldest.windows(3).map(area).enumerate().min_by(|one, other| one.1.total_cmp(&other.1));
        least.into_iter().for_each(|(index, _)| _ = self.oldest.remove(index + 1));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn the_oldest_record_is_found_in_whatever_pieces_the_log_is_read(ages in prop::collection::vec(0u32..100_000, 1..300), cut: prop::sample::Index) {
            let now = Timestamp::from_millis(1_800_000_000_000);
            let at = |offset: usize| now.plus(-f64::from(ages[offset]));
            let piece = |offsets: Range<usize>| {
                let mut times = RecordTimes::default();
                offsets.clone().for_each(|offset| times.push(Offset::new(offset as u64), Some(at(offset)), now));
                times.note_read(Offset::new(offsets.start as u64)..Offset::new(offsets.end as u64));
                times
            };
            let (cut, all) = (cut.index(ages.len()), Offset::ZERO..Offset::new(ages.len() as u64));
            let mut times = piece(cut..ages.len());
            prop_assert_eq!(times.unread(all.clone()).map(|range| length(&range)).sum::<u64>(), cut as u64);
            times.merge(piece(0..cut));
            prop_assert_eq!(times.unread(all).count(), 0);
            prop_assert_eq!(times.oldest_from(Offset::ZERO).next().map(|mark| mark.at), (0..ages.len()).map(at).min());
            prop_assert!(times.oldest_from(Offset::ZERO).all(|mark| mark.at == at(mark.offset.get() as usize)));
        }
    }
}
