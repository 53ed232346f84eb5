//! Lists a job's firing alerts outside the store. A new store or a restored backup does not know them, and nobody would
//! tell their receivers that they have ended.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use foldhash::HashSet;
use kvouch_core::checkpoint;
use kvouch_store::{Store, StoreError};
use xxhash_rust::xxh3::xxh3_64;

use super::cache::JobId;
use super::context::ServerOptions;
use super::open_alerts::{OpenAlert, identity};
use super::spool::replace_file;
use super::writer::open_alert_prefix;
use crate::notify::Notification;

pub(super) struct FiringFile(Option<PathBuf>);

impl FiringFile {
    pub fn new(options: &ServerOptions, job: &JobId) -> Self {
        // The folder is shared by all configs that have run on the server's port, and theirs are other receivers.
        let config = options.config_path.clone().unwrap_or_default();
        let owner = format!("{} {} {}", config.display(), job.cluster(), open_alert_prefix(job));
        let name = format!("kvouch-{:016x}.firing{}", xxh3_64(owner.as_bytes()), checkpoint::VERSION);
        Self(options.state_dir.as_ref().map(|folder| folder.join(name)))
    }

    pub fn read(&self) -> Vec<OpenAlert> {
        let Some(path) = self.0.as_ref().filter(|path| path.exists()) else { return Vec::new() };
        let read = std::fs::read(path).and_then(|bytes| checkpoint::read(&bytes).map_err(io::Error::other));
        read.inspect_err(
            |error| tracing::warn!(path = %path.display(), %error, "the list of firing alerts could not be read"),
        )
        .unwrap_or_default()
    }

    pub fn write(&self, firing: &[&OpenAlert]) {
        let Some(path) = &self.0 else { return };
        match if firing.is_empty() { std::fs::remove_file(path) } else { replace_file(path, &firing) } {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(path = %path.display(), %error, "the list of firing alerts could not be changed");
            }
            _ => {}
        }
    }
}

/// Those of the `listed` alerts that the store has never heard of. Another instance may have ended the others.
pub(super) async fn unknown_to(
    store: &Store,
    cluster: &str,
    listed: &[OpenAlert],
    stored: &[OpenAlert],
) -> Result<Vec<OpenAlert>, StoreError> {
    let stored: HashSet<_> = stored.iter().map(|open| identity(&open.alert)).collect();
    let others = Vec::from_iter(listed.iter().filter(|open| !stored.contains(&identity(&open.alert))));
    let key = |open: &&OpenAlert| Notification::new(cluster.into(), open.alert.clone()).key;
    let sent = store.recipients(others.iter().map(key).collect()).await?;
    let sent: HashSet<_> = sent.into_iter().map(|(key, ..)| key).collect();
    Ok(others.into_iter().filter(|open| !sent.contains(&key(open))).cloned().collect())
}
