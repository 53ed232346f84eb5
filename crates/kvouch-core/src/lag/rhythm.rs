//! How long a group habitually leaves work waiting, as a job that runs every quarter of an hour does.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

const MOST_PAUSES: usize = 4;
/// A pause is forgotten once the group has worked for this many times its length.
const MEMORY: f64 = 3.0;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Pause {
    seconds: f64,
    ended_at: Timestamp,
    worked_since: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Rhythm {
    /// Longest first.
    pauses: Vec<Pause>,
}

impl Rhythm {
    /// The longest pause that has occurred twice. A single pause may be an outage, and must not delay the next page.
    pub fn seconds(&self) -> f64 {
        self.pauses.get(1).map_or(0.0, |pause| pause.seconds)
    }

    /// Notes progress within the last `interval` seconds. `pause` is the length of the pause that it ended, if any.
    pub fn progressed(&mut self, now: Timestamp, interval: f64, pause: Option<f64>) {
        for known in &mut self.pauses {
            // After a gap in our own sampling, we can't say that the group worked throughout.
            known.worked_since += interval.min(known.seconds / 4.0);
        }
        self.pauses.retain(|known| known.worked_since <= MEMORY * known.seconds);
        let Some(seconds) = pause else { return };
        // Partitions resume at different moments after one outage, so pauses that overlap count as one.
        let began = now.plus(-seconds);
        match self.pauses.iter_mut().find(|known| known.ended_at > began) {
            Some(same) => same.seconds = same.seconds.max(seconds),
            None => self.pauses.push(Pause { seconds, ended_at: now, worked_since: 0.0 }),
        }
        // Among pauses of similar length the oldest is dropped, so that a habit is not forgotten while it lasts.
        self.pauses.sort_by(|a, b| b.seconds.total_cmp(&a.seconds).then(b.ended_at.cmp(&a.ended_at)));
        if self.pauses.len() > MOST_PAUSES {
            let shortest = self.pauses[MOST_PAUSES].seconds;
            let alike = self.pauses.iter().enumerate().filter(|(_, known)| known.seconds <= 2.0 * shortest);
            let oldest = alike.min_by_key(|(_, known)| known.ended_at).map_or(MOST_PAUSES, |(index, _)| index);
            self.pauses.remove(oldest);
        }
    }
}
