//! Requests to a long-lived JVM.
//!
//! A request is one line of JSON, `{"id", "op", "args"}`, and its answer is `{"id", "ok"}` or `{"id", "error"}`.
//! Requests run side by side, so parallel tests can share a JVM.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::jvm::log_tail;
use crate::{PATIENCE, Process, Scratch, Signal};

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
pub(crate) struct Link {
    name: &'static str,
    requests: Mutex<ChildStdin>,
    waiting: Arc<Waiting>,
    next_id: AtomicU64,
    log: PathBuf,
    process: Mutex<Process>,
}

impl Link {
    pub(crate) fn start(scratch: &Scratch, java: &mut Command, name: &'static str) -> Result<Self> {
        let log = scratch.path().join(format!("{name}.log"));
        let mut process =
            scratch.spawn(java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log)?))?;
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        let (answers, recipients) = (process.take_stdout()?, Arc::clone(&waiting));
        thread::spawn(move || deliver(answers, &recipients));
        let requests = Mutex::new(process.take_stdin()?);
        Ok(Self { name, requests, waiting, next_id: AtomicU64::new(0), log, process: Mutex::new(process) })
    }

    pub(crate) fn call<T: DeserializeOwned>(&self, op: &str, args: impl Serialize) -> Result<T> {
        let no_answer = || anyhow!("the Java {} did not answer {op}:\n{}", self.name, log_tail(&self.log));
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

    pub(crate) fn log(&self) -> &Path {
        &self.log
    }

    pub(crate) fn kill(&self) -> Result<()> {
        let mut process = lock(&self.process);
        process.signal(Signal::KILL)?;
        process.wait().map(drop)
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
