//! Sets of records of one topic.

use std::collections::BTreeMap;
use std::fmt::Write;

use roaring::RoaringTreemap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{self, CheckpointError};
use crate::{Offset, OffsetRange};

/// The limit on a set of records, and on a contract's ranges together.
pub(super) const MOST_RECORDS: u64 = 1_000_000_000;
const MOST_EVENT_TYPES: usize = 20;

/// In JSON, each partition has its offsets as text: "3-5,9".
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "BTreeMap<String, String>", try_from = "BTreeMap<String, String>")]
pub struct Records(BTreeMap<i32, RoaringTreemap>);

impl Records {
    pub fn insert(&mut self, partition: i32, offset: Offset) {
        self.0.entry(partition).or_default().insert(offset.get());
    }

    pub fn insert_range(&mut self, range: OffsetRange) {
        self.0.entry(range.partition).or_default().insert_range(range.from.get()..=range.to.get());
    }

    /// In rising order.
    pub fn partitions(&self) -> impl Iterator<Item = i32> {
        self.0.keys().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(RoaringTreemap::is_empty)
    }

    /// The records that `others` has too.
    pub fn among(&self, others: &Self) -> Self {
        self.clone().without(&self.clone().without(others))
    }

    pub fn contains(&self, partition: i32, offset: Offset) -> bool {
        self.0.get(&partition).is_some_and(|offsets| offsets.contains(offset.get()))
    }

    pub fn count(&self) -> u64 {
        self.0.values().map(RoaringTreemap::len).sum()
    }

    pub fn count_in(&self, OffsetRange { partition, from, to }: OffsetRange) -> u64 {
        let within =
            |set: &RoaringTreemap| set.rank(to.get()) + u64::from(set.contains(from.get())) - set.rank(from.get());
        self.0.get(&partition).map_or(0, within)
    }

    pub fn add(&mut self, more: &Self) {
        more.0.iter().for_each(|(partition, offsets)| *self.0.entry(*partition).or_default() |= offsets);
    }

    pub fn without(mut self, others: &Self) -> Self {
        self.0.retain(|partition, offsets| {
            others.0.get(partition).into_iter().for_each(|other| *offsets -= other);
            !offsets.is_empty()
        });
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (i32, Offset)> {
        self.0.iter().flat_map(|(partition, offsets)| offsets.iter().map(|offset| (*partition, Offset::new(offset))))
    }

    pub fn ranges(&self) -> impl Iterator<Item = OffsetRange> {
        let bitmaps =
            self.0.iter().flat_map(|(partition, offsets)| offsets.bitmaps().map(|bitmap| (*partition, bitmap)));
        let all = bitmaps.flat_map(|(partition, (high, lows))| {
            let (mut lows, offset) =
                (lows.iter(), move |low: &u32| Offset::new(u64::from(high) << 32 | u64::from(*low)));
            std::iter::from_fn(move || lows.next_range().map(|run| (partition, offset(run.start()), offset(run.end()))))
        });
        // A run may go on in the next bitmap.
        let mut all = all.peekable();
        std::iter::from_fn(move || {
            let (partition, from, mut to) = all.next()?;
            while let Some((.., last)) = all.next_if(|next| (next.0, next.1) == (partition, to.plus(1))) {
                to = last;
            }
            Some(OffsetRange { partition, from, to })
        })
    }
}

impl From<Records> for BTreeMap<String, String> {
    fn from(records: Records) -> Self {
        let mut texts = Self::new();
        for OffsetRange { partition, from, to } in records.ranges() {
            let text: &mut String = texts.entry(partition.to_string()).or_default();
            text.extend((!text.is_empty()).then_some(','));
            if from == to { write!(text, "{from}") } else { write!(text, "{from}-{to}") }.ok();
        }
        texts
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RecordsError {
    #[error("{range:?} of partition {partition:?} is not a range of offsets")]
    NoRange { range: String, partition: String },
    #[error("a set has more than {MOST_RECORDS} records")]
    TooMany,
}

impl TryFrom<BTreeMap<String, String>> for Records {
    type Error = RecordsError;

    fn try_from(texts: BTreeMap<String, String>) -> Result<Self, RecordsError> {
        let (mut records, mut count) = (Self::default(), 0u64);
        for (partition, range) in
            texts.iter().flat_map(|(partition, text)| text.split(',').map(move |range| (partition, range)))
        {
            let (from, to) = range.split_once('-').unwrap_or((range, range));
            let offset = |text: &str| text.parse::<i64>().ok().and_then(Offset::from_wire).map(Offset::get);
            let read = partition.parse().ok().zip(offset(from).zip(offset(to)).filter(|(from, to)| from <= to));
            let (partition, (from, to)) =
                read.ok_or_else(|| RecordsError::NoRange { range: range.into(), partition: partition.clone() })?;
            count = count.saturating_add(to - from + 1);
            if count > MOST_RECORDS {
                return Err(RecordsError::TooMany);
            }
            records.0.entry(partition).or_default().insert_range(from..=to);
        }
        Ok(records)
    }
}

/// A run's records, by their event type. Types are few, since they label metrics.
#[derive(Debug, Clone, Default)]
pub struct Cohort(BTreeMap<String, Records>);

impl Cohort {
    pub fn insert(&mut self, event_type: Option<&str>, partition: i32, offset: Offset) {
        let name = event_type.unwrap_or("unknown");
        let name = if self.0.len() < MOST_EVENT_TYPES || self.0.contains_key(name) { name } else { "other" };
        match self.0.get_mut(name) {
            Some(records) => records.insert(partition, offset),
            None => self.0.entry(name.into()).or_default().insert(partition, offset),
        }
    }

    pub fn types(&self) -> impl Iterator<Item = (&str, &Records)> {
        self.0.iter().map(|(name, records)| (&**name, records))
    }

    pub fn all(&self) -> Records {
        let mut all = Records::default();
        self.0.values().for_each(|records| all.add(records));
        all
    }

    /// Each bitmap is in Roaring's portable format.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut parts = Vec::new();
        for (name, (partition, offsets)) in
            self.0.iter().flat_map(|(name, records)| records.0.iter().map(move |one| (name, one)))
        {
            let mut bytes = Vec::new();
            offsets.serialize_into(&mut bytes).ok();
            parts.push((name, partition, bytes));
        }
        checkpoint::to_bytes(&parts)
    }

    pub fn restore(bytes: &[u8]) -> Result<Self, CheckpointError> {
        let mut cohort = Self::default();
        for (name, partition, bytes) in checkpoint::read::<Vec<(String, i32, Vec<u8>)>>(bytes)? {
            let offsets =
                RoaringTreemap::deserialize_from(&bytes[..]).map_err(|_| postcard::Error::DeserializeBadEncoding)?;
            cohort.0.entry(name).or_default().0.insert(partition, offsets);
        }
        Ok(cohort)
    }
}
