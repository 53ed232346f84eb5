//! Sends a session's receipts from a thread of its own, where anything may block or fail.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kvouch_core::audit::receipt::GOODBYE;

use crate::session::{Clock, Session, Span};
use crate::warn;

const GOODBYE_WAIT: Duration = Duration::from_secs(10);
const GOODBYE_WAIT_WHILE_FAILING: Duration = Duration::from_secs(2);
/// For the receipts' producer to stop, once its last receipts are given up.
const STOP_WAIT: Duration = Duration::from_secs(1);

/// How often the transport is asked for outcomes, while some are owed and otherwise. It also renews its token then.
const BUSY_POLL: Duration = Duration::from_millis(50);
const IDLE_POLL: Duration = Duration::from_secs(1);

pub type Outcome = Result<(), String>;

/// The way to the receipts topic.
pub trait Transport: Send + 'static {
    /// Each receipt that it takes has one outcome later.
    fn send(&mut self, key: &[u8], value: &[u8]) -> Outcome;

    /// Waits for at most `patience` for the first.
    fn outcomes(&mut self, patience: Duration) -> Vec<Outcome>;

    /// Of the audited client, and empty until that knows it.
    fn cluster_id(&mut self) -> String;
}

#[derive(Debug, Default)]
struct Status {
    failing: AtomicBool,
    give_up_at: OnceLock<Instant>,
}

pub struct Reporter<C> {
    session: Arc<Session<C>>,
    status: Arc<Status>,
    /// Nothing is sent on it: it closes when the thread ends. A join could not time out.
    ended: Receiver<()>,
}

impl<C: Clock> Reporter<C> {
    pub fn start(session: Arc<Session<C>>, topic: String, transport: impl Transport) -> std::io::Result<Self> {
        let (status, (running, ended)) = (Arc::<Status>::default(), channel());
        let worker =
            Worker { session: session.clone(), status: status.clone(), topic, transport, in_flight: 0, dropped: 0 };
        std::thread::Builder::new().name("kvouch-audit".into()).spawn(move || {
            worker.run();
            drop(running);
        })?;
        Ok(Self { session, status, ended })
    }

    pub fn close(self) {
        let wait = if self.status.failing.load(Relaxed) { GOODBYE_WAIT_WHILE_FAILING } else { GOODBYE_WAIT };
        self.close_within(wait);
    }

    pub fn close_within(self, wait: Duration) {
        let _ = self.status.give_up_at.set(Instant::now() + wait);
        self.session.close();
        if self.ended.recv_timeout(wait + STOP_WAIT) == Err(RecvTimeoutError::Timeout) {
            warn("the receipts' producer has not stopped; going on without it");
        }
    }
}

/// The part of a [`Reporter`] that runs on its thread.
struct Worker<C, K> {
    session: Arc<Session<C>>,
    status: Arc<Status>,
    topic: String,
    transport: K,
    /// Receipts whose outcome has not come.
    in_flight: usize,
    dropped: u64,
}

impl<C: Clock, K: Transport> Worker<C, K> {
    fn run(mut self) {
        let mut has_said_goodbye = false;
        while !has_said_goodbye || self.in_flight > 0 {
            if self.status.give_up_at.get().is_some_and(|at| Instant::now() >= *at) {
                return warn(&format!("gave up on the last receipts for {}; an audit may be inconclusive", self.topic));
            }
            if has_said_goodbye {
                self.collect(BUSY_POLL);
                continue;
            }
            let span = self.session.next(if self.in_flight > 0 { BUSY_POLL } else { IDLE_POLL });
            self.collect(Duration::ZERO);
            if let Some(span) = span {
                has_said_goodbye = span.kind == GOODBYE;
                self.send(span);
            }
        }
    }

    fn send(&mut self, span: Span) {
        let receipt = self.session.receipt(span, &self.transport.cluster_id(), self.dropped);
        match self.transport.send(self.session.id(), &receipt.to_bytes()) {
            Ok(()) => self.in_flight += 1,
            refused => self.settle(refused),
        }
    }

    fn collect(&mut self, patience: Duration) {
        for outcome in self.transport.outcomes(patience) {
            self.in_flight = self.in_flight.saturating_sub(1);
            self.settle(outcome);
        }
    }

    fn settle(&mut self, outcome: Outcome) {
        self.dropped += u64::from(outcome.is_err());
        let topic = &self.topic;
        match (self.status.failing.swap(outcome.is_err(), Relaxed), outcome) {
            (false, Err(why)) => warn(&format!("cannot send receipts to {topic}; dropping and counting them: {why}")),
            (true, Ok(())) => warn(&format!("receipts reach {topic} again; {} were dropped so far", self.dropped)),
            _ => {}
        }
    }
}
