//! Tests of all that is not C. Those of the hooks need a broker, and are in `crates/kvouch/tests/it/audit/plugin.rs`.

mod entries;
mod promises;
mod settings;
mod vectors;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use kvouch_core::audit::receipt::Receipt;

use crate::entry::Record;
use crate::session::{Clock, Session};
use crate::settings::Settings;

#[derive(Debug, Clone, Default)]
struct FakeClock(Arc<AtomicI64>);

impl FakeClock {
    fn set(&self, millis: i64) {
        self.0.store(millis, Relaxed);
    }
}

impl Clock for FakeClock {
    fn now(&mut self) -> i64 {
        self.0.load(Relaxed)
    }
}

fn session(interval_ms: u32) -> (Session<FakeClock>, FakeClock) {
    let (envelope, dial) = (Settings::default().envelope(false, [7; 16], |_| None).unwrap(), FakeClock::default());
    (Session::new(Receipt { interval_ms, ..envelope }, "receipts", dial.clone()), dial)
}

fn record(offset: u64) -> Record<'static> {
    Record { topic: b"orders", partition: 0, offset, timestamp: 0, key_size: None, value: Some(b"value") }
}

/// Closes the session, and reads its receipts as an audit would.
fn receipts(session: &Session<FakeClock>) -> Vec<Receipt> {
    session.close();
    let spans = std::iter::from_fn(|| session.next(Duration::ZERO));
    spans.map(|span| Receipt::parse(&session.receipt(span, "", 0).to_bytes()).expect("it is valid")).collect()
}

/// The offsets in an entry's runs.
fn offsets(runs: &[u64]) -> Vec<u64> {
    let ranges = runs.chunks(2).scan(0, |end, run| {
        *end += run[0] + run[1];
        Some(*end - run[1]..*end)
    });
    ranges.flatten().collect()
}
