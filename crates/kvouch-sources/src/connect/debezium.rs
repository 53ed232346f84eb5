//! Debezium's change events, in their envelope or unwrapped, and its ways of writing values.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

use super::object::Object;

/// Stands for a large value that an update has left as it was, and that PostgreSQL has therefore not sent.
pub const PLACEHOLDER: &str = "__debezium_unavailable_value";
/// How the placeholder begins as text, in an array, in a map, as Base64, and as an array of numbers.
const PLACEHOLDER_STARTS: [&str; 5] = [
    "\"__debezium_unavail",
    "[\"__debezium_unavail",
    "\"{\\\"__debezium_unavail",
    "\"X19kZWJleml1bV91bmF2YWls",
    "[95,95,100,101,98,101,122,",
];
const LARGEST_SCALE: i64 = 1000;

#[inline]
pub fn is_placeholder(json: &str) -> bool {
    json.len() > PLACEHOLDER.len() && PLACEHOLDER_STARTS.iter().any(|start| json.starts_with(start))
}

/// A decimal that comes without its schema: Base64 of its digits, for a column of this scale, or an object with its own scale.
pub fn decimal(json: &str, scale: Option<u32>) -> Option<String> {
    let parts = Object::parse(json);
    let (digits, scale) = match &parts {
        Some(parts) => (parts.word("value")?, parts.word("scale")?.parse().ok()?),
        None => (json.strip_prefix('"')?.strip_suffix('"')?, i64::from(scale?)),
    };
    let unscaled = BigInt::from_signed_bytes_be(&BASE64_STANDARD.decode(digits).ok()?);
    (scale.abs() <= LARGEST_SCALE).then(|| BigDecimal::new(unscaled, scale).to_plain_string())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// A row of a snapshot that goes on.
    Snapshot,
    /// The table's last row in a snapshot.
    SnapshotEnd,
    /// A row of a snapshot whose end no record marks.
    IncrementalSnapshot,
    Change,
    Truncate,
}

/// Where the database logged a change: the number of its binlog file and its position there, or 0 and its LSN.
pub type LogPosition = (u64, u64);

/// What an event says of itself. An unwrapped one says only what `add.fields` has kept.
#[derive(Debug, Clone, Copy)]
pub struct ChangeEvent {
    pub operation: Operation,
    /// When the change was made, by the database's clock.
    pub source_millis: Option<i64>,
    pub position: Option<LogPosition>,
}

pub(super) fn is_envelope(value: &Object) -> bool {
    value.get("op").is_some() && value.get("source").is_some_and(|source| source.starts_with('{'))
}

impl ChangeEvent {
    pub fn of(json: &str) -> Option<Self> {
        let value = Object::parse(json)?;
        let source = value.get("source").filter(|_| is_envelope(&value)).and_then(Object::parse);
        let word = |name: &str| match &source {
            Some(source) => source.word(name),
            None => {
                value.word(&format!("__source_{name}")).or(value.word(&format!("__{name}")).filter(|_| name != "ts_ms"))
            }
        };
        let operation = match (value.word(if source.is_some() { "op" } else { "__op" })?, word("snapshot")) {
            ("r", Some("last" | "last_in_data_collection")) => Operation::SnapshotEnd,
            ("r", Some("incremental") | None) => Operation::IncrementalSnapshot,
            ("r", _) => Operation::Snapshot,
            ("t", _) => Operation::Truncate,
            _ => Operation::Change,
        };
        let number = |name: &str| word(name)?.parse::<u64>().ok();
        let file = word("file").and_then(|file| file.rsplit('.').next()?.parse().ok());
        let position = file.zip(number("pos")).or(number("lsn").map(|lsn| (0, lsn)));
        Some(Self { operation, source_millis: word("ts_ms").and_then(|millis| millis.parse().ok()), position })
    }
}
