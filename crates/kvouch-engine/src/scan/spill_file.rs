//! A temporary file for what a join can't hold in memory. It has no name, so it goes when the process does.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kvouch_core::spill::Disk;

pub struct SpillFile {
    folder: PathBuf,
    /// Made when it is first needed.
    file: OnceLock<io::Result<File>>,
    length: AtomicU64,
}

impl SpillFile {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: OnceLock::new(), length: AtomicU64::new(0) }
    }

    fn file(&self) -> io::Result<&File> {
        self.file.get_or_init(|| tempfile::tempfile_in(&self.folder)).as_ref().map_err(|error| error.kind().into())
    }
}

impl Disk for SpillFile {
    fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        let position = self.length.fetch_add(bytes.len() as u64, Relaxed);
        self.file()?.write_all_at(bytes, position).map(|()| position)
    }

    fn read(&self, position: u64, into: &mut [u8]) -> io::Result<()> {
        self.file()?.read_exact_at(into, position)
    }
}
