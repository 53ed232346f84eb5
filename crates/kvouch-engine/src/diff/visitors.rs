//! Hashes records for the rules, which never see a key or a value.

use std::sync::Arc;

use foldhash::HashSet;
use kvouch_core::diff::{Collector, Digest, RecordHashes};
use kvouch_kafka::Visitor;
use kvouch_kafka::records::Record;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::Likeness;
use crate::scan::remote::{RemoteVisitor, VisitorKind};
use crate::scan::replay_of;

/// Null and empty differ, and so do the same bytes divided otherwise.
#[inline]
fn chain(before: u64, bytes: Option<&[u8]>) -> u64 {
    let own = bytes.map_or(1, |bytes| xxh3_128(bytes) as u64);
    xxh3_64(&(u128::from(before) << 64 | u128::from(own)).to_le_bytes())
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ChecksumVisitor {
    pub digest: Digest,
    likeness: Arc<Likeness>,
    #[serde(skip)]
    buffer: Vec<u8>,
}

impl ChecksumVisitor {
    pub fn new(digest: Digest, likeness: Arc<Likeness>) -> Self {
        Self { digest, likeness, buffer: Vec::new() }
    }
}

impl RemoteVisitor for ChecksumVisitor {
    const KIND: VisitorKind = VisitorKind::Checksums;
}

impl Visitor for ChecksumVisitor {
    /// A client may encode a length with more bytes than it needs. Its window is then unequal, and the join finds it equal.
    #[inline]
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        if aborted {
            return;
        }
        let mut print = xxh3_128(record.content);
        if record.may_have_headers() {
            print = self.likeness.with_headers(print, record, &mut self.buffer);
        }
        self.digest.add(record.offset, record.timestamp, print);
    }
}

pub(super) struct JoinVisitor {
    pub collector: Collector,
    likeness: Arc<Likeness>,
    by_key: bool,
    buffer: Vec<u8>,
}

impl JoinVisitor {
    pub fn new(collector: Collector, likeness: Arc<Likeness>, by_key: bool) -> Self {
        Self { collector, likeness, by_key, buffer: Vec::new() }
    }
}

impl Visitor for JoinVisitor {
    #[inline]
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let prints = || {
            let key = record.key.map(xxh3_64);
            let (content, headers) =
                self.likeness.for_join(chain(key.unwrap_or(0), record.value), record, &mut self.buffer);
            let identity = match &self.likeness.event_id {
                _ if self.by_key => key,
                Some(field) => self.likeness.decoder.field(field, record).found().map(|id| xxh3_64(&id)),
                None => None,
            };
            let (identity, tombstone) = (identity.unwrap_or(content), record.value.is_none());
            RecordHashes { identity, content, tombstone, key: key.unwrap_or(0), headers, replay: replay_of(record) }
        };
        self.collector.add(record.offset, record.timestamp, record.bytes, aborted, prints);
    }

    fn fetch_ended(&mut self) {
        self.collector.rest();
    }
}

/// Gathers the identities that a comparison of last values gives records.
#[derive(Default)]
pub(super) struct KeyVisitor(pub HashSet<u64>);

impl Visitor for KeyVisitor {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        self.0.extend(record.key.filter(|_| !aborted).map(xxh3_64));
    }
}

#[cfg(test)]
mod tests {
    /// Checkpoints hold sums of these hashes, and instances send them to one another. XXH3 treats each length differently.
    #[test]
    fn a_records_hash_is_the_one_that_checkpoints_hold() {
        let hash = |length: usize| super::xxh3_128(&Vec::from_iter((0..length).map(|index| (index % 251) as u8)));
        assert_eq!(
            [240, 241, 1025, 100_000].map(|length| format!("{:032x}", hash(length))),
            [
                "65b5be86da5540e7c92b68e16f83bbb6",
                "1da1cb61bcb8a2a102e8cd95421c6d02",
                "2882ebca04ec915ce95c42288f28186e",
                "54182c58bbb1337c42c23aeead96750d"
            ]
        );
    }
}
