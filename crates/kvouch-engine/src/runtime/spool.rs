//! Keeps the changes of alerts that the store has not taken, so that whoever comes next knows what the receivers have
//! been told. While the store fails they are also in a file, which outlasts a stop or a crash.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kvouch_core::alert::AlertState;
use kvouch_core::checkpoint;
use tempfile::NamedTempFile;
use tokio::sync::{Mutex, OwnedMutexGuard};
use xxhash_rust::xxh3::xxh3_64;

use super::cache::JobId;
use super::context::{Context, ServerOptions};
use super::open_alerts::Change;
use super::writer::open_alert_prefix;
use crate::notify::{Origin, Outbox};

pub(super) struct Spool {
    /// What earlier tasks and runs have left, oldest first. A change's receivers are those who are still owed it.
    pub earlier: Vec<Change>,
    /// The changes of the task that has the spool.
    pub own: Vec<Change>,
    /// The file is there only while it has something to hold.
    path: Option<PathBuf>,
    /// The hash of the file's bytes.
    written: Option<u64>,
}

impl Spool {
    /// Waits until no other task has this job's spool.
    pub async fn lock(context: &Context, job: &JobId) -> OwnedMutexGuard<Self> {
        let open = || Arc::new(Mutex::new(Self::open(&context.options, job)));
        let shared = context.spools.lock().entry(job.clone()).or_insert_with(open).clone();
        let mut spool = shared.lock_owned().await;
        spool.forget_stored();
        let own = std::mem::take(&mut spool.own);
        spool.earlier.extend(own);
        spool
    }

    fn open(options: &ServerOptions, job: &JobId) -> Self {
        let owner = format!("{} {} {}", options.store.name(), job.cluster(), open_alert_prefix(job));
        let name = format!("kvouch-{:016x}.alerts{}", xxh3_64(owner.as_bytes()), checkpoint::VERSION);
        let path = options.spool_dir.as_ref().map(|folder| folder.join(name));
        let mut spool = Self { earlier: Vec::new(), own: Vec::new(), path, written: None };
        let Some(path) = &spool.path else { return spool };
        let read = std::fs::read(path)
            .and_then(|bytes| Ok((checkpoint::read(&bytes).map_err(io::Error::other)?, Some(xxh3_64(&bytes)))));
        match read {
            Ok(read) => (spool.earlier, spool.written) = read,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => tracing::error!(path = %path.display(), %error, "kept alerts could not be read"),
        }
        spool
    }

    pub fn forget_stored(&mut self) {
        self.own.retain(|change| !change.notification.is_stored.load(Relaxed));
    }

    /// Whether the store lacks the firing of the alert that `change` is about.
    pub fn has_firing_of(&self, change: &Change) -> bool {
        self.own.iter().any(|own| {
            own.joins_trail && own.notification.alert.state == AlertState::Firing && own.is_about_same_alert(change)
        })
    }

    /// Notes which receivers have got their news, and brings the file up to date.
    pub fn save(&mut self, outbox: &Outbox, origin: &Arc<dyn Origin>) {
        if !self.own.is_empty() {
            let waiting = outbox.waiting(origin);
            for Change { notification, receivers, .. } in &mut self.own {
                receivers.retain(|to| waiting.contains(&(to.name.clone(), notification.key.clone())));
            }
        }
        let Some(path) = &self.path else { return };
        let all: Vec<_> = self.earlier.iter().chain(&self.own).collect();
        let bytes = (!all.is_empty()).then(|| checkpoint::to_bytes(&all));
        let hash = bytes.as_deref().map(xxh3_64);
        if std::mem::replace(&mut self.written, hash) == hash {
            return;
        }
        if let Err(error) = bytes.map_or_else(|| std::fs::remove_file(path), |bytes| replace_file(path, &bytes)) {
            tracing::error!(path = %path.display(), %error, "the file of unstored alerts could not be changed");
        }
    }
}

fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
