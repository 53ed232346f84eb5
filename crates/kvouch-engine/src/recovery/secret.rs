//! The secret of the keyed hashes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::{digest, rand};
use kvouch_core::recovery::Run;

use super::{BadInput, CouldNotRun, Result};
use crate::reconcile::KeyHasher;

#[derive(Clone)]
pub enum Secret {
    Given(String),
    /// A file that is made when the secret is first needed.
    Kept(PathBuf),
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

impl Secret {
    pub fn hasher(&self) -> Result<KeyHasher> {
        let secret = match self {
            Self::Given(secret) => secret.clone(),
            Self::Kept(path) => random_in_file(path).map_err(|error| {
                let path = path.display();
                CouldNotRun(format!("cannot use the secret in {path}: {error}. Set `key_hash_secret` instead"))
            })?,
        };
        Ok(KeyHasher::new(&secret))
    }

    /// Replaces each event id by its hash, if the run's cohort holds only hashes.
    pub(super) fn hide_event_ids<'a>(&self, run: &Run, ids: impl Iterator<Item = &'a mut String>) -> Result<()> {
        let Some(fingerprint) = run.frozen.as_ref().and_then(|frozen| frozen.hashed_with.as_ref()) else {
            return Ok(());
        };
        let (hasher, id) = (self.hasher()?, &run.contract.id);
        if hasher.fingerprint() != *fingerprint {
            return Err(BadInput(format!("run {id} was started with another key_hash_secret than this")));
        }
        ids.for_each(|id| *id = hasher.hash(id.as_bytes()));
        Ok(())
    }
}

/// The text of a file that only its owner can read. Where there is none, it is made with 32 random bytes.
pub fn random_in_file(path: &Path) -> io::Result<String> {
    if !path.exists() {
        let mut random = [0; 32];
        rand::fill(&mut random).map_err(|_| io::Error::other("there are no random numbers"))?;
        // Only the owner can read a temporary file. Of two secrets that are made at once, one is kept whole.
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", hex::encode(random)).and_then(|()| file.as_file().sync_all())?;
        file.persist_noclobber(path).ok();
        File::open(folder)?.sync_all()?;
    }
    let secret = fs::read_to_string(path)?.trim().to_owned();
    if secret.is_empty() { Err(io::Error::other("it is empty")) } else { Ok(secret) }
}
