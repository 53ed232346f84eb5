//! Keeps in a file the changes of alerts that the store has not taken, so that after a stop or a crash the next run
//! knows what the receivers have been told.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use kvouch_core::checkpoint;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::JobId;
use super::context::ServerOptions;
use super::open_alerts::OpenAlert;
use super::writer::open_alert_prefix;

/// The file of one job of one store. It is there only while it has something to hold.
pub(super) struct Spool {
    path: PathBuf,
    /// What earlier runs have left. It stays in the file until the job is restored.
    pub earlier: Vec<OpenAlert>,
    /// The hash of the file's bytes.
    written: Option<u64>,
}

impl Spool {
    pub fn open(options: &ServerOptions, job: &JobId) -> Option<Self> {
        let owner = format!("{} {} {}", options.store.name(), job.cluster(), open_alert_prefix(job));
        let name = format!("kvouch-{:016x}.alerts{}", xxh3_64(owner.as_bytes()), checkpoint::VERSION);
        let mut spool = Self { path: options.spool_dir.as_ref()?.join(name), earlier: Vec::new(), written: None };
        let read = std::fs::read(&spool.path)
            .and_then(|bytes| Ok((checkpoint::read(&bytes).map_err(io::Error::other)?, Some(xxh3_64(&bytes)))));
        match read {
            Ok(read) => (spool.earlier, spool.written) = read,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => tracing::error!(path = %spool.path.display(), %error, "kept alerts could not be read"),
        }
        Some(spool)
    }

    /// Replaces this run's changes.
    pub fn set(&mut self, own: &[OpenAlert]) {
        let all: Vec<_> = self.earlier.iter().chain(own).collect();
        let bytes = (!all.is_empty()).then(|| checkpoint::to_bytes(&all));
        let hash = bytes.as_deref().map(xxh3_64);
        if std::mem::replace(&mut self.written, hash) == hash {
            return;
        }
        let outcome = match bytes {
            Some(bytes) => self.write(&bytes),
            None => std::fs::remove_file(&self.path),
        };
        if let Err(error) = outcome {
            tracing::error!(path = %self.path.display(), %error, "the file of unstored alerts could not be changed");
        }
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        Ok(())
    }
}
