//! A histogram of latencies in milliseconds, which merges without loss, and keeps the negative ones that clock skew
//! causes. The buckets are our own, because every client must compute them without a library that could clash with the
//! application's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The number of buckets for each doubling of the latency.
const STEPS: i64 = 8;
pub(super) const GREATEST_BUCKET: i64 = 61 * STEPS;

pub fn bucket_of(millis: i64) -> i64 {
    let size = millis.unsigned_abs();
    let shift = size.max(8).ilog2() - 3;
    let bucket = STEPS * i64::from(shift) + (size >> shift) as i64;
    if millis < 0 { -1 - bucket } else { bucket }
}

/// The lowest latency in a bucket, which must not be negative.
fn floor_of(bucket: i64) -> f64 {
    let shift = (bucket / STEPS - 1).max(0);
    (bucket - STEPS * shift) as f64 * 2f64.powi(shift as i32)
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latency {
    buckets: BTreeMap<i16, u64>,
    /// The least and the greatest latency.
    extremes: Option<(i64, i64)>,
    sum: i128,
}

impl Latency {
    pub(super) fn add(&mut self, buckets: &[(i16, u64)], sum: i128, extremes: impl Iterator<Item = (i64, i64)>) {
        self.sum = self.sum.saturating_add(sum);
        for (bucket, count) in buckets {
            let held = self.buckets.entry(*bucket).or_default();
            *held = held.saturating_add(*count);
        }
        self.extremes =
            self.extremes.into_iter().chain(extremes).reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    }

    pub(super) fn merge(&mut self, more: &Self) {
        self.add(&Vec::from_iter(more.buckets.clone()), more.sum, more.extremes.into_iter());
    }

    /// The number of latencies in the buckets below that of `millis`. This is exact for 0 and for powers of two.
    pub fn count_below(&self, millis: i64) -> u64 {
        self.buckets.range(..bucket_of(millis) as i16).fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    pub fn count(&self) -> u64 {
        self.buckets.values().fold(0, |sum, count| sum.saturating_add(*count))
    }

    pub fn sum_seconds(&self) -> f64 {
        self.sum as f64 / 1000.0
    }

    pub fn mean_seconds(&self) -> Option<f64> {
        self.extremes.map(|_| self.sum_seconds() / self.count() as f64)
    }

    pub fn least_seconds(&self) -> Option<f64> {
        self.extremes.map(|(least, _)| least as f64 / 1000.0)
    }

    pub fn greatest_seconds(&self) -> Option<f64> {
        self.extremes.map(|(_, greatest)| greatest as f64 / 1000.0)
    }

    pub fn negative(&self) -> u64 {
        self.count_below(0)
    }

    /// The upper edge of the bucket that holds this percentile. `share` is from 0 to 1.
    pub fn percentile_seconds(&self, share: f64) -> Option<f64> {
        let (rank, mut seen) = (self.buckets.values().map(|count| *count as f64).sum::<f64>() * share, 0.0);
        let bucket = self.buckets.iter().find_map(|(bucket, count)| {
            seen += *count as f64;
            (seen >= rank).then_some(i64::from(*bucket))
        })?;
        let top = if bucket < 0 { -floor_of(-1 - bucket) } else { floor_of(bucket + 1) - 1.0 };
        Some((top / 1000.0).min(self.greatest_seconds()?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_percentile_is_at_most_an_eighth_too_high(mut all in prop::collection::vec(-5000i64..1 << 30, 1..100), share in 0.01f64..1.0) {
            let mut latency = Latency::default();
            all.iter().for_each(|millis| latency.add(&[(bucket_of(*millis) as i16, 1)], (*millis).into(), [(*millis, *millis)].into_iter()));
            all.sort_unstable();
            let truth = all[(all.len() as f64 * share).ceil() as usize - 1] as f64;
            let found = (latency.percentile_seconds(share).unwrap() * 1000.0).round();
            prop_assert!(truth <= found && found <= truth + truth.abs() / 8.0, "{found} for {truth}");
            prop_assert_eq!(latency.negative(), all.iter().filter(|millis| **millis < 0).count() as u64);
        }
    }
}
