//! Knows a record that a recovery has replayed.

use kvouch_core::recovery::replay::headers::Stamp;
use kvouch_kafka::records::Record;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A hash of its run and its origin. The attempt is left out, since a run owes each record once.
#[inline]
pub(crate) fn replay_of(record: &Record<'_>) -> Option<u64> {
    if !record.may_have_headers() {
        return None;
    }
    let Stamp { run, origin, .. } = Stamp::of(record.headers());
    Some(xxh3_64_with_seed(origin?, xxh3_64(run?)))
}
