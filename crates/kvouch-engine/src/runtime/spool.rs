//! Keeps in a file the changes of alerts that a server could not store before it stopped, so that its next run knows
//! what the receivers have been told.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use kvouch_core::checkpoint;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::JobId;
use super::context::ServerOptions;
use super::open_alerts::OpenAlert;
use super::writer::open_alert_prefix;

/// The file of one job of one store.
pub(super) struct Spool(PathBuf);

impl Spool {
    pub fn of(options: &ServerOptions, job: &JobId) -> Option<Self> {
        let owner = format!("{} {} {}", options.store.name(), job.cluster(), open_alert_prefix(job));
        let name = format!("kvouch-{:016x}.alerts{}", xxh3_64(owner.as_bytes()), checkpoint::VERSION);
        options.spool_dir.as_ref().map(|dir| Self(dir.join(name)))
    }

    /// Adds to what the file holds, since a server may stop several times in one outage of its store.
    pub fn add(&self, later: Vec<OpenAlert>) {
        if later.is_empty() {
            return;
        }
        let written = self.read().and_then(|mut alerts| {
            alerts.extend(later);
            let mut file = NamedTempFile::new_in(self.0.parent().unwrap_or(Path::new(".")))?;
            file.write_all(&checkpoint::to_bytes(&alerts))?;
            file.as_file().sync_all()?;
            Ok(file.persist(&self.0)?)
        });
        let path = self.0.display();
        match written {
            Ok(_) => tracing::warn!(%path, "alerts that the store has not taken are kept for the next start"),
            Err(error) => tracing::error!(%path, %error, "alerts that the store has not taken will get no resolution"),
        }
    }

    pub fn take(&self) -> Vec<OpenAlert> {
        let taken = self.read().and_then(|alerts| match alerts.is_empty() {
            true => Ok(alerts),
            false => std::fs::remove_file(&self.0).map(|()| alerts),
        });
        taken
            .inspect_err(|error| tracing::error!(path = %self.0.display(), %error, "kept alerts could not be read"))
            .unwrap_or_default()
    }

    fn read(&self) -> io::Result<Vec<OpenAlert>> {
        match std::fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            bytes => checkpoint::read(&bytes?).map_err(io::Error::other),
        }
    }
}
