//! Counts the sends that have had no answer yet. A producer that ends without a flush drops those, and no hook tells.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;

/// The application's threads count sends and librdkafka's count answers, so each count has a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
struct Count(AtomicU64);

#[derive(Default)]
pub struct Unanswered {
    sent: Count,
    answered: Count,
    /// The handle of the last send's topic, which spares most sends the lock.
    last_topic: AtomicUsize,
    topics: Mutex<BTreeSet<Vec<u8>>>,
}

impl Unanswered {
    #[inline]
    pub fn sent<'a>(&self, handle: usize, topic: impl FnOnce() -> &'a [u8]) {
        self.sent.0.fetch_add(1, Relaxed);
        if self.last_topic.load(Relaxed) != handle {
            self.last_topic.store(handle, Relaxed);
            let (mut topics, topic) = (self.topics.lock(), topic());
            if !topics.contains(topic) {
                topics.insert(topic.into());
            }
        }
    }

    #[inline]
    pub fn answered(&self) {
        self.answered.0.fetch_add(1, Relaxed);
    }

    /// How many there are, and every topic that they may be for.
    pub fn take(&self) -> (u64, BTreeSet<Vec<u8>>) {
        let count = self.sent.0.load(Relaxed).saturating_sub(self.answered.0.load(Relaxed));
        (count, std::mem::take(&mut self.topics.lock()))
    }
}
