//! A disk in memory, for the queues and sorters that spill.

use std::sync::Arc;

use kvouch_core::spill::{Disk, Spill};
use parking_lot::Mutex;

#[derive(Default)]
pub struct MemoryDisk(Mutex<Vec<u8>>);

impl Disk for MemoryDisk {
    fn append(&self, bytes: &[u8]) -> std::io::Result<u64> {
        let mut all = self.0.lock();
        all.extend(bytes);
        Ok((all.len() - bytes.len()) as u64)
    }

    fn read(&self, position: u64, into: &mut [u8]) -> std::io::Result<()> {
        into.copy_from_slice(&self.0.lock()[position as usize..][..into.len()]);
        Ok(())
    }
}

/// A spill with so little memory that nearly everything goes to its disk.
pub fn small_spill() -> Spill {
    Spill::with_room_for(32, Arc::new(MemoryDisk::default()))
}
