//! Where a record keeps a field, and how an instant is read from one.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Timestamp;

/// An epoch time must fall from September 2001 to about 2200. That tells seconds from smaller units, and keeps a
/// number such as 20261225 from being read as a time in 1970.
const PLAUSIBLE_EPOCH_SECONDS: std::ops::Range<f64> = 1e9..7.3e9;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Field {
    Key,
    Header(String),
    /// A JSON pointer into the value.
    Value(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} does not name a field: write key, header:NAME or value:/json/pointer")]
pub struct FieldError(String);

/// A record's headers, each a name and a value.
pub trait Headers<'a>: Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {}
impl<'a, T: Iterator<Item = (&'a [u8], Option<&'a [u8]>)>> Headers<'a> for T {}

impl Field {
    /// The header's name, or the pointer's last segment.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Key => None,
            Self::Header(name) => Some(name),
            Self::Value(pointer) => pointer.rsplit('/').next(),
        }
    }

    /// Reads this field of a record. A field in a JSON value must be a string or a number. If a header is repeated, the
    /// last one counts, as in Kafka's own clients.
    pub fn bytes<'a>(
        &self,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
        headers: impl Headers<'a>,
    ) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::Key => key.map(Cow::Borrowed),
            Self::Header(name) => headers.filter(|header| header.0 == name.as_bytes()).last()?.1.map(Cow::Borrowed),
            Self::Value(pointer) => text_at(&json_in(value?)?, pointer).map(|text| text.into_bytes().into()),
        }
    }
}

pub fn json_in(value: &[u8]) -> Option<Value> {
    // Schema Registry's serializers put a zero and the schema's id first.
    let ([0, _, _, _, _, json @ ..] | [0xef, 0xbb, 0xbf, json @ ..] | json) = value;
    serde_json::from_slice(json).ok()
}

/// The string or number at a JSON pointer, as text.
pub fn text_at(value: &Value, pointer: &str) -> Option<String> {
    match value.pointer(pointer)? {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Reads an instant from text, or from the eight bytes that Java's `LongSerializer` writes.
pub fn instant_in_bytes(bytes: &[u8]) -> Option<Timestamp> {
    match std::str::from_utf8(bytes) {
        Ok(text) if !text.contains(|c: char| c.is_control() && !c.is_whitespace()) => instant_in_text(text),
        _ => epoch(i64::from_be_bytes(bytes.try_into().ok()?) as f64),
    }
}

pub fn instant_in_text(text: &str) -> Option<Timestamp> {
    let text = text.trim().trim_matches('"');
    text.parse().map_or_else(|_| text.parse().ok(), epoch)
}

pub(crate) fn epoch(number: f64) -> Option<Timestamp> {
    let mut readings = [1.0, 1e3, 1e6, 1e9].into_iter().map(|per_second| number / per_second);
    let seconds = readings.find(|seconds| PLAUSIBLE_EPOCH_SECONDS.contains(seconds))?;
    Some(Timestamp::from_millis((seconds * 1000.0).round() as i64))
}

impl FromStr for Field {
    type Err = FieldError;

    fn from_str(text: &str) -> Result<Self, FieldError> {
        let (place, name) = text.split_once(':').unwrap_or((text, ""));
        match (place.trim().to_lowercase().as_str(), name.trim()) {
            ("key", "") => Ok(Self::Key),
            ("header", name) if !name.is_empty() => Ok(Self::Header(name.into())),
            ("value", pointer) if pointer.starts_with('/') => Ok(Self::Value(pointer.into())),
            _ => Err(FieldError(text.into())),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key => f.write_str("key"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Value(pointer) => write!(f, "value:{pointer}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn in_key(bytes: &[u8]) -> Option<Timestamp> {
        instant_in_bytes(bytes)
    }

    #[test]
    fn what_is_not_clearly_an_instant_is_unreadable() {
        for text in
            ["", "soon", "2026-03-02", "2026-03-02T00:00:30", "20260302", "20260302000030", "0", "-1", "NaN", "inf"]
        {
            assert_eq!(in_key(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn the_last_of_a_repeated_header_counts() {
        let headers: [(&[u8], Option<&[u8]>); 3] =
            [(b"due", Some(b"1700000000")), (b"due", Some(b"1800000000")), (b"other", None)];
        let found = Field::Header("due".into()).bytes(None, None, headers.into_iter());
        assert_eq!(found.as_deref(), Some(&b"1800000000"[..]));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn one_instant_reads_alike_in_every_form(seconds in 1_000_000_000i64..7_000_000_000) {
            let expected = Some(Timestamp::from_millis(seconds * 1000));
            let rfc_3339 = format!("\"{}\"", jiff::Timestamp::from_second(seconds).unwrap());
            for text in [format!("{seconds}"), format!("{seconds}.0"), format!("{seconds}000"), format!("{seconds}000000000"), rfc_3339] {
                prop_assert_eq!(in_key(text.as_bytes()), expected, "{}", text);
                for prefix in ["", "\0\0\0\0\x07"] {
                    let json = format!("{prefix}{{\"a\": {{\"due\": {text}}}}}");
                    prop_assert_eq!(Field::Value("/a/due".into()).bytes(None, Some(json.as_bytes()), std::iter::empty()).and_then(|bytes| in_key(&bytes)), expected);
                }
            }
            prop_assert_eq!(in_key(&(seconds * 1000).to_be_bytes()), expected);
        }
    }
}
