//! The messages of `clients/receipt.proto`, which documents their fields, and what makes one valid.

use prost::Message;

use super::latency::GREATEST_BUCKET;

pub const VERSION: u32 = 1;
pub const HELLO: i32 = 1;
pub const REPORT: i32 = 2;
pub const GOODBYE: i32 = 3;
pub const PRODUCER: i32 = 1;
pub const CONSUMER: i32 = 2;

/// The size limit of a receipt. A broker takes 1 MiB by default, and decoding makes a message many times as large.
const LARGEST: usize = 2 << 20;
/// No offset, sequence or time comes near this, so sums of a few can't overflow.
const GREATEST_NUMBER: u64 = 1 << 56;
const LONGEST_NAME: usize = 1024;

#[derive(Clone, PartialEq, Message)]
pub struct Receipt {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(bytes = "vec", tag = "2")]
    pub session: Vec<u8>,
    #[prost(uint64, tag = "3")]
    pub sequence: u64,
    #[prost(int32, tag = "4")]
    pub kind: i32,
    #[prost(int32, tag = "5")]
    pub role: i32,
    #[prost(string, tag = "6")]
    pub client_id: String,
    #[prost(string, tag = "7")]
    pub group_id: String,
    #[prost(string, tag = "8")]
    pub cluster_id: String,
    #[prost(uint64, tag = "9")]
    pub started_at: u64,
    #[prost(uint64, tag = "10")]
    pub covers_from: u64,
    #[prost(uint64, tag = "11")]
    pub covers_until: u64,
    #[prost(uint32, tag = "12")]
    pub interval_ms: u32,
    #[prost(uint32, tag = "13")]
    pub window_ms: u32,
    #[prost(uint64, tag = "14")]
    pub dropped_receipts: u64,
    #[prost(uint64, tag = "15")]
    pub unrecorded: u64,
    #[prost(bool, tag = "16")]
    pub read_committed: bool,
    #[prost(bool, tag = "17")]
    pub starts_at_latest: bool,
    #[prost(bool, tag = "18")]
    pub idempotent: bool,
    #[prost(bool, tag = "19")]
    pub transactional: bool,
    #[prost(message, repeated, tag = "20")]
    pub topics: Vec<Topic>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Topic {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<Entry>,
    #[prost(message, repeated, tag = "3")]
    pub commits: Vec<Commit>,
    #[prost(uint64, tag = "4")]
    pub in_doubt: u64,
    #[prost(uint64, tag = "5")]
    pub without_offset: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Commit {
    #[prost(uint32, tag = "1")]
    pub partition: u32,
    #[prost(uint64, tag = "2")]
    pub offset: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(uint32, tag = "1")]
    pub partition: u32,
    #[prost(sint64, tag = "2")]
    pub window_start: i64,
    #[prost(uint32, tag = "3")]
    pub greatest_timestamp: u32,
    #[prost(uint64, tag = "4")]
    pub count: u64,
    #[prost(uint64, repeated, tag = "5")]
    pub runs: Vec<u64>,
    #[prost(fixed64, tag = "6")]
    pub places: u64,
    #[prost(fixed64, tag = "7")]
    pub positions: u64,
    #[prost(fixed64, optional, tag = "8")]
    pub content: Option<u64>,
    #[prost(sint64, repeated, tag = "9")]
    pub run_latencies: Vec<i64>,
    #[prost(sint64, repeated, tag = "10")]
    pub latency_buckets: Vec<i64>,
    #[prost(sint64, tag = "11")]
    pub latency_sum: i64,
}

impl Receipt {
    /// Returns none if the bytes are not a valid receipt.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Self::decode(Some(bytes).filter(|bytes| bytes.len() <= LARGEST)?).ok().filter(Self::is_valid)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    /// Drops the other topics' entries to save memory. One empty topic stays in their place, since an audit needs to
    /// know that the client uses some other topic.
    pub fn narrow_to(&mut self, topic: &str) {
        let others = self.topics.extract_if(.., |one| one.name != topic).count();
        self.topics.extend((others > 0).then(Topic::default));
    }

    fn is_valid(&self) -> bool {
        let numbers = [self.sequence, self.started_at, self.covers_until, self.unrecorded];
        self.version == VERSION
            && self.session.len() == 16
            && (HELLO..=GOODBYE).contains(&self.kind)
            && (PRODUCER..=CONSUMER).contains(&self.role)
            && self.covers_from <= self.covers_until
            && numbers.iter().all(|number| *number < GREATEST_NUMBER)
            && [&self.client_id, &self.group_id, &self.cluster_id].iter().all(|name| name.len() <= LONGEST_NAME)
            && self.topics.iter().flat_map(|topic| &topic.entries).all(Entry::is_valid)
    }
}

impl Entry {
    fn is_valid(&self) -> bool {
        let ((runs, odd), (buckets, odd_bucket)) = (self.runs.as_chunks::<2>(), self.latency_buckets.as_chunks::<2>());
        let sum = |numbers: &mut dyn Iterator<Item = u64>| numbers.fold(0, u64::saturating_add);
        let mut indexes = buckets.iter().scan(0i64, |bucket, [step, _]| {
            *bucket = bucket.saturating_add(*step);
            Some(*bucket)
        });
        let has_latencies = self.run_latencies.len() == self.runs.len()
            && self.run_latencies.as_chunks::<2>().0.iter().all(|[_, spread]| *spread >= 0)
            && indexes.all(|bucket| (-1 - GREATEST_BUCKET..=GREATEST_BUCKET).contains(&bucket))
            && sum(&mut buckets.iter().map(|[_, count]| u64::try_from(*count).unwrap_or(u64::MAX))) == self.count;
        (odd.is_empty() && odd_bucket.is_empty() && self.window_start >= -1)
            && (1..1 << 40).contains(&self.count)
            && runs.iter().all(|[_, length]| *length > 0)
            && sum(&mut runs.iter().map(|[_, length]| *length)) == self.count
            && sum(&mut self.runs.iter().copied()) < GREATEST_NUMBER
            && (has_latencies || (self.run_latencies.is_empty() && buckets.is_empty()))
    }
}
