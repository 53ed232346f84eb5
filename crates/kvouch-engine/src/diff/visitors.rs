//! Hashes records for the rules, which never see a key or a value.

use std::sync::Arc;

use kvouch_core::diff::{Collector, Digest, RecordHashes};
use kvouch_core::field::Field;
use kvouch_core::pattern::Pattern;
use kvouch_core::recovery::replay::headers::is_ours;
use kvouch_kafka::Visitor;
use kvouch_kafka::records::Record;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use crate::scan::remote::{RemoteVisitor, VisitorKind};
use crate::scan::replay_of;

/// What makes two records the same, beyond their keys and values.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Likeness {
    event_id: Option<Field>,
    /// The headers that are compared. Tracers and replay tools add their own, so none is by default.
    headers: Vec<Pattern>,
}

impl Likeness {
    pub fn new(event_id: Option<Field>, headers: Vec<Pattern>) -> Self {
        Self { event_id, headers }
    }

    fn has_headers(&self) -> bool {
        !self.headers.is_empty() || matches!(self.event_id, Some(Field::Header(_)))
    }

    /// 0 for a record with none of those that are compared.
    fn hash_headers(&self, record: &Record<'_>) -> u64 {
        let is_compared = |(name, _): &(&[u8], Option<&[u8]>)| {
            let name = String::from_utf8_lossy(name);
            matches!(&self.event_id, Some(Field::Header(id)) if *id == name)
                || self.headers.iter().any(|one| one.matches(&name))
        };
        record
            .headers()
            .filter(|header| !is_ours(header.0) && is_compared(header))
            .fold(0, |hash, (name, value)| chain(chain(hash, Some(name)), value))
    }
}

/// Null and empty differ, and so do the same bytes divided otherwise.
#[inline]
fn chain(before: u64, bytes: Option<&[u8]>) -> u64 {
    let own = bytes.map_or(1, |bytes| xxh3_128(bytes) as u64);
    xxh3_64(&(u128::from(before) << 64 | u128::from(own)).to_le_bytes())
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ChecksumVisitor {
    pub digest: Digest,
    with_headers: Option<Arc<Likeness>>,
}

impl ChecksumVisitor {
    pub fn new(digest: Digest, likeness: Arc<Likeness>) -> Self {
        Self { digest, with_headers: Some(likeness).filter(|likeness| likeness.has_headers()) }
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
        if let Some(likeness) = &self.with_headers {
            print = xxh3_128_with_seed(&print.to_le_bytes(), likeness.hash_headers(record));
        }
        self.digest.add(record.offset, record.timestamp, print);
    }
}

pub(super) struct JoinVisitor {
    pub collector: Collector,
    likeness: Arc<Likeness>,
    by_key: bool,
}

impl JoinVisitor {
    pub fn new(collector: Collector, likeness: Arc<Likeness>, by_key: bool) -> Self {
        Self { collector, likeness, by_key }
    }
}

impl Visitor for JoinVisitor {
    #[inline]
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let prints = || {
            let headers = if self.likeness.has_headers() { self.likeness.hash_headers(record) } else { 0 };
            let content = chain(chain(headers, record.key), record.value);
            let identity = match &self.likeness.event_id {
                _ if self.by_key => record.key.map(xxh3_64),
                Some(field) => field.bytes(record.key, record.value, record.headers()).map(|id| xxh3_64(&id)),
                None => None,
            };
            let (identity, tombstone) = (identity.unwrap_or(content), record.value.is_none());
            RecordHashes { identity, content, tombstone, replay: replay_of(record) }
        };
        self.collector.add(record.offset, record.timestamp, record.bytes, aborted, prints);
    }

    fn fetch_ended(&mut self) {
        self.collector.rest();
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
