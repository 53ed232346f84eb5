//! What a client has seen in the span of one receipt.

use std::collections::{BTreeMap, HashMap};

use kvouch_core::audit::receipt;

use crate::entry::{ENTRY_BYTES, Entry, Record, window_start};

/// Counted as if every number took its longest form, so a receipt is mostly far smaller.
pub const FULL_BYTES: usize = 512 * 1024;

const TOPIC_BYTES: usize = 40;
const COMMIT_BYTES: usize = 20;

#[derive(Debug, Default)]
struct Topic {
    name: Vec<u8>,
    /// In the order that they began.
    entries: Vec<Entry>,
    /// The index of the newest entry of each partition and window.
    newest: HashMap<(u32, i64), usize>,
    /// Records come in batches, so the next one mostly joins the entry at this index too.
    current: usize,
    commits: BTreeMap<u32, u64>,
    in_doubt: u64,
    without_offset: u64,
}

#[derive(Debug)]
pub struct PendingReceipt {
    window_ms: u32,
    /// In the order of their names.
    topics: Vec<Topic>,
    current: usize,
    bytes: usize,
}

impl PendingReceipt {
    pub fn new(window_ms: u32) -> Self {
        Self { window_ms, topics: Vec::new(), current: 0, bytes: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    #[inline]
    pub fn add(&mut self, record: &Record<'_>, now_ms: i64) {
        let (window_ms, topic) = (self.window_ms, self.topic(record.topic));
        let is_alike = topic.entries.get(topic.current).is_some_and(|entry| entry.accepts(record));
        let begun = if is_alike { 0 } else { topic.find_entry(record, window_ms) };
        let grown = topic.entries[topic.current].add(record, now_ms);
        self.bytes += begun + grown;
    }

    /// For a record that has the next offset after the one just added, and its timestamp and latency. It takes no room.
    #[inline]
    pub fn add_alike(&mut self, record: &Record<'_>, now_ms: i64) {
        let topic = &mut self.topics[self.current];
        topic.entries[topic.current].add(record, now_ms);
    }

    pub fn commit(&mut self, topic: &[u8], partition: u32, offset: u64) {
        if self.topic(topic).commits.insert(partition, offset).is_none() {
            self.bytes += COMMIT_BYTES;
        }
    }

    pub fn in_doubt(&mut self, topic: &[u8]) {
        self.topic(topic).in_doubt += 1;
    }

    pub fn without_offset(&mut self, topic: &[u8]) {
        self.topic(topic).without_offset += 1;
    }

    pub fn into_messages(self) -> Vec<receipt::Topic> {
        self.topics.into_iter().map(Topic::into_message).collect()
    }

    #[inline]
    fn topic(&mut self, name: &[u8]) -> &mut Topic {
        if self.topics.get(self.current).is_none_or(|topic| topic.name != name) {
            self.find_topic(name);
        }
        &mut self.topics[self.current]
    }

    fn find_topic(&mut self, name: &[u8]) {
        self.current = self.topics.binary_search_by(|topic| topic.name.as_slice().cmp(name)).unwrap_or_else(|index| {
            self.topics.insert(index, Topic { name: name.to_vec(), ..Topic::default() });
            // A send also fails for a name that is not UTF-8, each byte of which may become three.
            self.bytes += TOPIC_BYTES + 3 * name.len();
            index
        });
    }
}

impl Topic {
    /// Returns the bytes that a new entry has added.
    fn find_entry(&mut self, record: &Record<'_>, window_ms: u32) -> usize {
        let key = (record.partition, window_start(record.timestamp, window_ms));
        if let Some(&index) = self.newest.get(&key).filter(|index| self.entries[**index].accepts(record)) {
            self.current = index;
            return 0;
        }
        self.current = self.entries.len();
        self.newest.insert(key, self.current);
        self.entries.push(Entry::new(key.0, key.1, window_ms));
        ENTRY_BYTES
    }

    fn into_message(mut self) -> receipt::Topic {
        self.entries.sort_by_key(|entry| entry.partition);
        receipt::Topic {
            name: String::from_utf8_lossy(&self.name).into_owned(),
            entries: self.entries.iter().map(Entry::to_message).collect(),
            commits: self
                .commits
                .into_iter()
                .map(|(partition, offset)| receipt::Commit { partition, offset })
                .collect(),
            in_doubt: self.in_doubt,
            without_offset: self.without_offset,
        }
    }
}
