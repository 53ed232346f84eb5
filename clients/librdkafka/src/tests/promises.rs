//! The application never waits, memory is bounded, and what is dropped is told of later.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use kvouch_core::audit::receipt::{GOODBYE, HELLO, REPORT, Receipt};
use kvouch_testbed::capped;

use super::{FakeClock, receipts, record, session};
use crate::pending_receipt::FULL_BYTES;
use crate::reporter::{Outcome, Reporter, Transport};
use crate::session::{MOST_WAITING, Session};

const PATIENCE: Duration = Duration::from_secs(180);

enum Fate {
    Arrives,
    IsRefused,
    TimesOut,
    IsNeverAnswered,
}

/// Shows each receipt to the test, and hangs until that tells its fate.
struct FakeTransport {
    sent: Sender<Receipt>,
    fates: Receiver<Fate>,
    outcomes: Vec<Outcome>,
}

impl Transport for FakeTransport {
    fn send(&mut self, _: &[u8], value: &[u8]) -> Outcome {
        let _ = self.sent.send(Receipt::parse(value).unwrap());
        match self.fates.recv().unwrap_or(Fate::Arrives) {
            Fate::Arrives => self.outcomes.push(Ok(())),
            Fate::IsRefused => return Err("refused".into()),
            Fate::TimesOut => self.outcomes.push(Err("timed out".into())),
            Fate::IsNeverAnswered => {}
        }
        Ok(())
    }

    fn outcomes(&mut self, _: Duration) -> Vec<Outcome> {
        std::mem::take(&mut self.outcomes)
    }

    fn cluster_id(&mut self) -> String {
        "cluster".into()
    }
}

fn reporting(interval_ms: u32) -> (Arc<Session<FakeClock>>, Reporter<FakeClock>, Receiver<Receipt>, Sender<Fate>) {
    let (session, (sent, seen), (fate, fates)) = (Arc::new(session(interval_ms).0), channel(), channel());
    let reporter =
        Reporter::start(session.clone(), "receipts".into(), FakeTransport { sent, fates, outcomes: Vec::new() });
    (session, reporter.unwrap(), seen, fate)
}

fn entered(receipt: &Receipt) -> u64 {
    receipt.topics.iter().flat_map(|topic| &topic.entries).map(|entry| entry.count).sum()
}

#[test]
fn a_full_receipt_goes_early_and_none_is_much_too_large() {
    capped(96, || {
        let (session, dial) = session(600_000);
        for index in 0..40_000 {
            dial.set(1 << (index % 50));
            session.received(record(index << 36));
        }
        let receipts = receipts(&session);
        assert!(receipts.len() > 3 && receipts.iter().all(|receipt| receipt.to_bytes().len() < FULL_BYTES + 1024));
        assert_eq!(receipts.iter().map(entered).sum::<u64>(), 40_000);
    });
}

#[test]
fn while_the_transport_hangs_records_are_kept_up_to_a_limit_and_then_counted() {
    capped(96, || {
        let (session, reporter, seen, fate) = reporting(600_000);
        assert_eq!(seen.recv_timeout(PATIENCE).unwrap().kind, HELLO);
        (0..100_000).for_each(|_| session.received(record(0)));
        session.close();
        drop(fate);
        reporter.close_within(PATIENCE);

        let later: Vec<Receipt> = seen.iter().collect();
        let goodbye = later.last().unwrap();
        assert_eq!((later.len(), goodbye.kind), (MOST_WAITING + 1, GOODBYE));
        assert!(goodbye.unrecorded > 0);
        assert_eq!(later.iter().map(entered).sum::<u64>() + goodbye.unrecorded, 100_000);
    });
}

#[test]
fn a_dropped_receipt_keeps_its_number_and_later_ones_count_it() {
    let (_, reporter, seen, fate) = reporting(1);
    let timeline = [
        // kind, dropped so far, fate
        (HELLO, 0, Fate::IsRefused),
        (REPORT, 1, Fate::TimesOut),
        (REPORT, 2, Fate::Arrives),
        (REPORT, 2, Fate::Arrives),
    ];
    for (sequence, (kind, dropped, end)) in (0..).zip(timeline) {
        let receipt = seen.recv_timeout(PATIENCE).unwrap();
        assert_eq!((receipt.sequence, receipt.kind, receipt.dropped_receipts), (sequence, kind, dropped));
        fate.send(end).unwrap();
    }
    drop(fate);
    reporter.close_within(PATIENCE);
    assert_eq!(seen.iter().last().map(|last| (last.kind, last.cluster_id)), Some((GOODBYE, "cluster".into())));
}

#[test]
fn closing_gives_up_on_a_broker_that_never_answers_and_on_a_transport_that_hangs() {
    let (_, reporter, seen, fate) = reporting(600_000);
    fate.send(Fate::IsNeverAnswered).unwrap();
    drop(fate);
    seen.recv_timeout(PATIENCE).unwrap();
    reporter.close_within(Duration::from_millis(10));
    assert!(seen.iter().all(|receipt| receipt.kind == GOODBYE), "the thread ends, and lets go of its transport");

    let (_, reporter, seen, _fate) = reporting(600_000);
    seen.recv_timeout(PATIENCE).unwrap();
    reporter.close_within(Duration::ZERO);
    assert!(seen.try_recv().is_err(), "it has returned while the hello still hangs");
}

#[test]
fn closing_waits_eleven_seconds_for_a_transport_that_hangs_or_three_while_failing() {
    let waits = |hello: Fate, seconds: u64| {
        let (_, reporter, seen, fate) = reporting(1);
        fate.send(hello).unwrap();
        (0..2).for_each(|_| drop(seen.recv_timeout(PATIENCE).unwrap()));
        let began = Instant::now();
        reporter.close();
        assert!(began.elapsed().as_secs() >= seconds && seen.try_recv().is_err(), "it closes without its goodbye");
    };
    capped(32, || {
        let failing = std::thread::spawn(move || waits(Fate::IsRefused, 3));
        waits(Fate::Arrives, 11);
        failing.join().unwrap();
    });
}
