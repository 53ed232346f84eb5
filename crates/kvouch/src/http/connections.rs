//! Bounds the number of connections. At the limit, a new connection takes the place of the one that has been idle
//! longest, so that idle clients can't lock probes and scrapes out.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

const MOST_CONNECTIONS: usize = 256;

/// In the order in which connections are closed to make room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// First, so that no second connection is closed for the same newcomer.
    Closing,
    /// No whole request has arrived since the last answer.
    Idle,
    /// An answer is being sent, perhaps to a client that has stopped reading.
    Answering,
    /// A handler is running. Such a connection is never closed to make room.
    Working,
}

#[derive(Default)]
pub struct Connections {
    open: Mutex<Open>,
    changed: Notify,
}

#[derive(Default)]
struct Open {
    /// Counts admissions and changes of phase, to give them an order.
    sequence: u64,
    by_id: HashMap<u64, Entry>,
}

struct Entry {
    phase: Phase,
    since: u64,
    close: Arc<Notify>,
}

/// One connection's place, which is freed when this is dropped.
pub struct Slot {
    connections: Arc<Connections>,
    id: u64,
    close: Arc<Notify>,
}

impl Connections {
    /// Waits for long only while a handler is running on every connection.
    pub async fn admit(self: &Arc<Self>) -> Slot {
        loop {
            match self.try_admit() {
                Some(slot) => return slot,
                None => self.changed.notified().await,
            }
        }
    }

    fn try_admit(self: &Arc<Self>) -> Option<Slot> {
        let Open { sequence, by_id } = &mut *self.open.lock();
        if by_id.len() >= MOST_CONNECTIONS {
            let closable = by_id.values_mut().filter(|entry| entry.phase != Phase::Working);
            let oldest = closable.min_by_key(|entry| (entry.phase, entry.since))?;
            oldest.phase = Phase::Closing;
            oldest.close.notify_one();
            return None;
        }
        *sequence += 1;
        let close = Arc::new(Notify::new());
        by_id.insert(*sequence, Entry { phase: Phase::Idle, since: *sequence, close: close.clone() });
        Some(Slot { connections: self.clone(), id: *sequence, close })
    }
}

impl Slot {
    pub fn enter(&self, phase: Phase) {
        let Open { sequence, by_id } = &mut *self.connections.open.lock();
        *sequence += 1;
        if let Some(entry) = by_id.get_mut(&self.id).filter(|entry| entry.phase != Phase::Closing) {
            (entry.phase, entry.since) = (phase, *sequence);
        }
        self.connections.changed.notify_one();
    }

    /// Returns once the connection must close to make room.
    pub async fn evicted(&self) {
        self.close.notified().await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connections.open.lock().by_id.remove(&self.id);
        self.connections.changed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn idle_connections_make_room_oldest_first_then_answering_ones_and_never_working_ones() {
        let connections = Arc::new(Connections::default());
        let admit = || connections.admit().now_or_never();
        let mut slots: Vec<Option<Slot>> = (0..MOST_CONNECTIONS).map(|_| admit()).collect();
        slots.iter().flatten().for_each(|slot| slot.enter(Phase::Working));
        for (index, phase) in [(5, Phase::Answering), (9, Phase::Idle), (2, Phase::Idle)] {
            slots[index].as_ref().unwrap().enter(phase);
        }
        for expected in [Some(9), Some(2), Some(5), None] {
            assert!(admit().is_none() && admit().is_none(), "there is no room until a connection has closed");
            let evicted = (0..slots.len()).filter(|at| slots[*at].as_ref().unwrap().evicted().now_or_never().is_some());
            assert_eq!(Vec::from_iter(evicted), Vec::from_iter(expected));
            if let Some(index) = expected {
                slots[index] = None;
                slots[index] = admit().inspect(|slot| slot.enter(Phase::Working));
            }
        }
    }
}
