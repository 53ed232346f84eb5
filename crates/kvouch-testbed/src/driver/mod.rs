//! The link to a long-lived JVM that runs Kafka's own clients, so that a step costs no JVM start.
//!
//! A request is one line of JSON, `{"id", "op", "args"}`, and its answer is `{"id", "ok"}` or `{"id", "error"}`.
//! Requests run side by side, so parallel tests can share a driver.

mod administration;
mod consumers;
mod events;
mod inspection;
mod producers;

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::administration::{Acl, Commit, Topic};
pub use self::consumers::{Consume, Consumer, ConsumerStatus, GroupKind};
pub use self::events::Events;
pub use self::inspection::{PartitionOffsets, ShareOffsets, StoredRecord};
pub use self::producers::{Header, Produce, Record, SteadyProducer, Transaction};
use crate::jvm::{Jvm, log_tail};
use crate::{PATIENCE, Process, Scratch};

#[derive(Debug, Deserialize)]
struct Answer {
    id: u64,
    #[serde(default)]
    ok: Value,
    error: Option<String>,
}

/// Who waits for which answer; `None` once the JVM has gone.
type Waiting = Mutex<Option<HashMap<u64, Sender<Answer>>>>;

#[derive(Debug)]
pub struct Driver {
    requests: Mutex<ChildStdin>,
    waiting: Arc<Waiting>,
    next_id: AtomicU64,
    log: PathBuf,
    _process: Process,
}

impl Driver {
    pub(crate) fn start(scratch: &Scratch, jvm: &Jvm, bootstrap: SocketAddr) -> Result<Self> {
        let log = scratch.path().join("driver.log");
        let mut java = jvm.command("kvouch.testbed.Driver");
        java.arg(bootstrap.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let mut process = scratch.spawn(&mut java)?;
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        let (answers, recipients) = (process.take_stdout()?, Arc::clone(&waiting));
        thread::spawn(move || deliver(answers, &recipients));
        let requests = Mutex::new(process.take_stdin()?);
        Ok(Self { requests, waiting, next_id: AtomicU64::new(0), log, _process: process })
    }

    fn call<T: DeserializeOwned>(&self, op: &str, args: impl Serialize) -> Result<T> {
        let no_answer = || anyhow!("the Java driver did not answer {op}:\n{}", log_tail(&self.log));
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = channel();
        lock(&self.waiting).as_mut().ok_or_else(no_answer)?.insert(id, sender);
        let line = format!("{}\n", json!({ "id": id, "op": op, "args": args }));
        lock(&self.requests).write_all(line.as_bytes()).with_context(no_answer)?;
        let answer = receiver.recv_timeout(PATIENCE).with_context(no_answer)?;
        if let Some(error) = answer.error {
            bail!("{op} failed: {error}");
        }
        serde_json::from_value(answer.ok).with_context(|| format!("unexpected answer to {op}"))
    }
}

fn deliver(answers: ChildStdout, waiting: &Waiting) {
    for line in BufReader::new(answers).lines().map_while(Result::ok) {
        // The JVM itself may print warnings here.
        let Ok(answer) = serde_json::from_str::<Answer>(&line) else { continue };
        if let Some(recipient) = lock(waiting).as_mut().and_then(|waiting| waiting.remove(&answer.id)) {
            let _ = recipient.send(answer);
        }
    }
    lock(waiting).take();
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
