//! What is remembered of one partition's log and replicas.

use serde::{Deserialize, Serialize};

use super::{Delay, LogSample};
use crate::lag::Arrivals;
use crate::{Offset, OffsetRange, Timestamp};

/// A follower that leaves the in-sync set twice within this time is flapping. A rolling restart takes each out once.
const FLAP_SECONDS: f64 = 900.0;
const MOST_DROPS: usize = 8;
/// How long a rewind of the log stays in the report.
const REWIND_SHOWN_SECONDS: f64 = 3600.0;

/// A backward move of the log's end or of its high watermark.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct LogRewind {
    pub at: Timestamp,
    pub range: OffsetRange,
    /// Whether the records are gone, not only hidden again.
    pub truncated: bool,
    /// Whether consumers could already see some of the records.
    pub was_visible: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct LogHistory {
    /// The leader's log end over time, as far back as anything is hidden or a follower is behind.
    ends: Arrivals,
    first_seen: Option<(Timestamp, Offset)>,
    log_end: Option<Offset>,
    high_watermark: Option<Offset>,
    last_stable: Option<Offset>,
    /// Since when the high watermark, and the last stable offset, have stood still with records behind them.
    pub watermark_held_since: Option<Timestamp>,
    pub stable_held_since: Option<Timestamp>,
    pub under_replicated_since: Option<Timestamp>,
    in_sync: Vec<i32>,
    drops: Vec<(i32, Timestamp)>,
    pub rewind: Option<Box<LogRewind>>,
}

impl LogHistory {
    pub fn observe(&mut self, now: Timestamp, sample: &LogSample) {
        self.observe_replicas(now, sample);
        self.rewind.take_if(|rewind| now.seconds_since(rewind.at) >= REWIND_SHOWN_SECONDS);
        let Some(watermark) = sample.high_watermark else { return };
        let log_end = sample.log_end();
        let back =
            |before: Option<Offset>, after: Option<Offset>| OffsetRange::until(sample.partition, after?, before?);
        let truncated =
            back(self.log_end.max(self.high_watermark), log_end.into_iter().chain(sample.previous_epoch_end).min());
        if let Some(range) = truncated.or(back(self.high_watermark, Some(watermark))) {
            let was_visible = self.high_watermark > Some(range.from);
            self.rewind = Some(Box::new(LogRewind { at: now, range, truncated: truncated.is_some(), was_visible }));
        }
        let held = |since: Option<Timestamp>, stands: bool, hidden: Option<u64>| match hidden {
            Some(0) => None,
            Some(_) => since.filter(|since| stands && *since <= now).or(Some(now)),
            None => since.filter(|_| stands),
        };
        self.watermark_held_since =
            held(self.watermark_held_since, self.high_watermark == Some(watermark), sample.unreplicated());
        let stable = sample.last_stable.or(self.last_stable);
        self.stable_held_since =
            held(self.stable_held_since, self.last_stable == stable, sample.in_open_transactions());
        (self.log_end, self.high_watermark, self.last_stable) = (log_end.or(self.log_end), Some(watermark), stable);

        let end = log_end.unwrap_or(watermark);
        self.first_seen.get_or_insert((now, end));
        let needed_from =
            sample.followers().filter_map(|replica| replica.log_end).chain(stable).fold(watermark, Offset::min);
        self.ends.observe(now, Some(needed_from), end);
    }

    /// How long ago this offset was written to the leader; zero if it has not been written yet.
    pub fn age_of(&self, now: Timestamp, offset: Offset) -> Delay {
        self.ends.written(offset).map_or(Delay::NONE, |written| Delay {
            seconds: now.seconds_since(written.likely),
            resolution_seconds: written.earliest.map(|earliest| written.latest.seconds_since(earliest)),
        })
    }

    /// Whether this offset was already written at the first sample, so that its age is unknown.
    pub fn predates_first_sample(&self, offset: Offset) -> bool {
        self.first_seen.is_some_and(|(_, end)| offset < end)
    }

    /// A follower that keeps leaving the in-sync set, and how often it has.
    pub fn flapping(&self) -> Option<(i32, usize)> {
        let times = |broker: i32| self.drops.iter().filter(|drop| drop.0 == broker).count();
        self.drops.iter().map(|(broker, _)| (*broker, times(*broker))).find(|(_, times)| *times >= 2)
    }

    fn observe_replicas(&mut self, now: Timestamp, sample: &LogSample) {
        let lagging = || sample.replicas.iter().filter(|replica| !replica.in_sync).map(|replica| replica.broker);
        self.drops.extend(lagging().filter(|broker| self.in_sync.contains(broker)).map(|broker| (broker, now)));
        self.drops.retain(|(_, at)| now.seconds_since(*at) < FLAP_SECONDS);
        self.drops.drain(..self.drops.len().saturating_sub(MOST_DROPS));
        self.under_replicated_since = lagging().next().map(|_| self.under_replicated_since.unwrap_or(now));
        self.in_sync.clear();
        self.in_sync.extend(sample.replicas.iter().filter(|replica| replica.in_sync).map(|replica| replica.broker));
    }
}
