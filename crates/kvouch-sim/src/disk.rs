//! The store's file, and faults that are made from outside the product.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kvouch_store::Store;
use rusqlite::Connection;
use tempfile::TempDir;

use crate::scenario::StoreFault;

pub const REFUSAL: &str = "this write is refused";
const TABLES: [&str; 5] = ["checkpoint", "duty", "outbox", "point_minute", "trail"];

/// The server reaches the file through a link, and an outage takes the link away.
pub struct Disk {
    folder: TempDir,
}

impl Disk {
    /// Has the tables made at once, since triggers need them.
    pub fn new() -> Result<Self> {
        let in_memory = Some(Path::new("/dev/shm")).filter(|path| path.is_dir());
        let disk = Self { folder: in_memory.map_or_else(TempDir::new, TempDir::new_in)? };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        runtime.block_on(Store::open(&disk.file().to_string_lossy()))?;
        Ok(disk)
    }

    /// Opening reads no table, so a fault that is set straight after this is one over the start.
    pub fn open(&self) -> Result<Store> {
        self.set(None)?;
        Ok(Store::open_lazily(&self.link().to_string_lossy())?)
    }

    pub fn set(&self, fault: Option<&StoreFault>) -> Result<()> {
        match (self.link().exists(), fault == Some(&StoreFault::Outage)) {
            (true, true) => std::fs::remove_file(self.link())?,
            (false, false) => std::os::unix::fs::symlink(self.file(), self.link())?,
            _ => {}
        }
        let mut script = String::from("BEGIN IMMEDIATE;");
        for (table, write) in TABLES.into_iter().flat_map(|table| [(table, "INSERT"), (table, "UPDATE")]) {
            script += &format!("DROP TRIGGER IF EXISTS refuse_{table}_{write};");
            let condition = match (fault, table) {
                (Some(StoreFault::RefusesAll), _) => "1".into(),
                (Some(StoreFault::RefusesGroup(group)), "checkpoint") => {
                    format!("NEW.key = {}", blob(&format!("group:{group}")))
                }
                (Some(StoreFault::RefusesGroup(group)), "trail") => format!("NEW.group_id = {}", blob(group)),
                _ => continue,
            };
            script += &format!(
                "CREATE TRIGGER refuse_{table}_{write} BEFORE {write} ON kvouch_{table} WHEN {condition} \
                 BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END;"
            );
        }
        Ok(Connection::open(self.file())?.execute_batch(&(script + "COMMIT;"))?)
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("file.db")
    }

    fn link(&self) -> PathBuf {
        self.folder.path().join("link.db")
    }
}

fn blob(text: &str) -> String {
    format!("x'{}'", String::from_iter(text.bytes().map(|byte| format!("{byte:02x}"))))
}
