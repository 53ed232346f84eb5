//! Keeps in a file what the receivers are owed and the store may not have, so that it outlasts a stop or a crash: the
//! changes of alerts that the store has not taken, and the notifications that could not be delivered.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;
use kvouch_core::alert::AlertState;
use kvouch_core::checkpoint;
use serde::Serialize;
use tempfile::NamedTempFile;
use tokio::sync::{Mutex, OwnedMutexGuard};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::cache::JobId;
use super::context::{Context, ServerOptions};
use super::open_alerts::Change;
use super::writer::open_alert_prefix;
use crate::notify::{Destination, Notification, Origin, Outbox};

/// In place of a hash, so that the next save writes or removes both files.
const STALE: u64 = 0;

pub(super) struct Spool {
    /// What earlier tasks and runs have left, oldest first. A change's receivers are those who are still owed it.
    pub earlier: Vec<Change>,
    /// The changes of the task that has the spool.
    pub own: Vec<Change>,
    /// Stored notifications that an earlier run could not deliver. They count only if the store lacks them, as a backup does.
    pub undelivered: Vec<(Destination, Arc<Notification>)>,
    /// The file and its copy are there only while they have something to hold.
    paths: Vec<PathBuf>,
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
        let name = |store: &str| {
            let owner = format!("{store} {} {}", job.cluster(), open_alert_prefix(job));
            format!("kvouch-{:016x}.alerts{}", xxh3_64(owner.as_bytes()), checkpoint::VERSION)
        };
        // Several servers may have one working directory, but the other folder is this server's own, whatever its store.
        let paths = options.spool_dir.iter().map(|folder| folder.join(name(options.store.name())));
        let paths = Vec::from_iter(paths.chain(options.state_dir.iter().map(|folder| folder.join(name("")))));
        let mut spool = Self { earlier: Vec::new(), own: Vec::new(), undelivered: Vec::new(), paths, written: None };
        let changed_at = spool.paths.iter().filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)));
        let Some((_, path)) = changed_at.max() else { return spool };
        match std::fs::read(path).and_then(|bytes| checkpoint::read(&bytes).map_err(io::Error::other)) {
            Ok(read) => ((spool.earlier, spool.undelivered), spool.written) = (read, Some(STALE)),
            Err(error) => tracing::error!(path = %path.display(), %error, "kept alerts could not be read"),
        }
        spool
    }

    pub fn undelivered_keys(&self) -> Vec<String> {
        self.undelivered.iter().map(|(_, one)| one.key.clone()).collect()
    }

    /// Takes out what earlier tasks and runs have left, but for the notifications whose keys are `in_store`.
    pub fn take_inherited(&mut self, in_store: &HashSet<String>) -> Vec<Change> {
        let unstored: HashSet<_> = self.earlier.iter().chain(&self.own).map(|one| &one.notification.key).collect();
        let lost =
            self.undelivered.drain(..).filter(|(_, one)| !in_store.contains(&one.key) && !unstored.contains(&one.key));
        let mut changes = Change::from_queue(lost);
        changes.append(&mut self.earlier);
        changes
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

    /// Notes which receivers have got their news, and brings the file up to date. With `keeps_queue`, that holds the
    /// rest of what waits in the outbox too.
    pub fn save(&mut self, outbox: &Outbox, origin: &Arc<dyn Origin>, keeps_queue: bool) {
        for Change { notification, receivers, .. } in &mut self.own {
            receivers.retain(|to| outbox.is_waiting(origin, to, notification));
        }
        let changes: Vec<_> = self.earlier.iter().chain(&self.own).collect();
        let mut undelivered = if keeps_queue { outbox.queued(origin) } else { Vec::new() };
        undelivered.extend(self.undelivered.iter().cloned());
        let is_empty = changes.is_empty() && undelivered.is_empty();
        let (content, mut hasher) =
            ((!is_empty && !self.paths.is_empty()).then_some((changes, undelivered)), Xxh3::new());
        let hash =
            content.as_ref().and_then(|content| checkpoint::write(content, &mut hasher).ok()).map(|()| hasher.digest());
        if std::mem::replace(&mut self.written, hash) == hash {
            return;
        }
        for path in &self.paths {
            match content.as_ref().map_or_else(|| std::fs::remove_file(path), |content| replace_file(path, content)) {
                Err(error) if content.is_some() || error.kind() != ErrorKind::NotFound => {
                    tracing::error!(path = %path.display(), %error, "the file of kept alerts could not be changed");
                }
                _ => {}
            }
        }
    }
}

pub(super) fn replace_file(path: &Path, content: &impl Serialize) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    checkpoint::write(content, &mut file)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
