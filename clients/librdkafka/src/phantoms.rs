//! Offsets that librdkafka makes up.
//!
//! It numbers a batch upwards from the broker's base offset, even where that is -1 (a retry that the broker knew) or its
//! own -1001 (`acks=0`). So the records that follow may bear 0, 1, 2…, and an audit would take those for lost.

use std::collections::BTreeMap;

/// For each topic and partition in such a batch, the next offset that would be made up.
#[derive(Debug, Default)]
pub struct Phantoms(BTreeMap<(Vec<u8>, u32), u64>);

impl Phantoms {
    /// The offset of an acknowledged record, if it is a real one.
    #[inline]
    pub fn real(&mut self, topic: &[u8], partition: u32, offset: i64) -> Option<u64> {
        let offset = u64::try_from(offset).ok();
        if offset.is_some() && self.0.is_empty() { offset } else { self.follow(topic, partition, offset) }
    }

    // A real offset is never the next made-up one: the batch before it took at least one more than it made up.
    fn follow(&mut self, topic: &[u8], partition: u32, offset: Option<u64>) -> Option<u64> {
        let key = (topic.to_vec(), partition);
        if offset.is_some() && self.0.remove(&key) != offset {
            return offset;
        }
        self.0.insert(key, offset.map_or(0, |offset| offset + 1));
        None
    }
}
