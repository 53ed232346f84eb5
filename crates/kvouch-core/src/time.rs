//! Instants, to the millisecond as Kafka has them.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since 1970, kept within the years that RFC 3339 can write.
// Held as milliseconds + 1, so that `Option<Timestamp>` takes eight bytes: each partition's history has several.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(NonZeroU64);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum InstantError {
    #[error("{0:?} has no time zone: end it with Z or an offset, as in 2026-03-02T18:00:00Z")]
    NoZone(String),
    #[error("{0:?} is not an instant: write it as in 2026-03-02T18:00:00Z")]
    Malformed(String),
}

impl Timestamp {
    pub const EPOCH: Self = Self(NonZeroU64::MIN);
    /// The start of 1971.
    pub const FIRST_PLAUSIBLE: Self = Self(NonZeroU64::MIN.saturating_add(31_536_000_000));
    pub const LAST: Self = Self(NonZeroU64::MIN.saturating_add(253_402_000_000_000));

    /// A producer may stamp a record with any number, so one out of range is clamped.
    #[inline]
    pub fn from_millis(millis: i64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(millis.clamp(0, Self::LAST.millis()).unsigned_abs()))
    }

    /// Kafka sends a negative number for "no timestamp".
    #[inline]
    pub fn from_wire(raw: i64) -> Option<Self> {
        (raw >= 0).then(|| Self::from_millis(raw))
    }

    /// Whether a record can have been stamped so in milliseconds. Seconds read as 1970, and microseconds as [`Self::LAST`].
    #[inline]
    pub fn is_plausible(self) -> bool {
        (Self::FIRST_PLAUSIBLE..Self::LAST).contains(&self)
    }

    pub const fn millis(self) -> i64 {
        self.0.get() as i64 - 1
    }

    /// The result is negative if `earlier` is in fact later.
    pub fn seconds_since(self, earlier: Self) -> f64 {
        (self.millis() - earlier.millis()) as f64 / 1000.0
    }

    pub fn plus(self, seconds: f64) -> Self {
        Self::from_millis(self.millis().saturating_add((seconds * 1000.0) as i64))
    }

    pub fn to_jiff(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.millis()).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(instant: jiff::Timestamp) -> Self {
        Self::from_millis(instant.as_millisecond())
    }
}

impl FromStr for Timestamp {
    type Err = InstantError;

    fn from_str(text: &str) -> Result<Self, InstantError> {
        let text = text.trim();
        match text.parse::<jiff::Timestamp>() {
            Ok(instant) => Ok(instant.into()),
            Err(_) => match text.parse::<jiff::ZonedDateTime>() {
                Ok(zoned) => Ok(zoned.timestamp().into()),
                Err(_) if text.parse::<jiff::civil::DateTime>().is_ok() => Err(InstantError::NoZone(text.into())),
                Err(_) => Err(InstantError::Malformed(text.into())),
            },
        }
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_jiff().fmt(f)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_jiff().fmt(f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_i64(self.millis())
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            i64::deserialize(deserializer).map(Self::from_millis)
        }
    }
}

impl schemars::JsonSchema for Timestamp {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "format": "date-time" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_instant_reads_alike_in_every_zone() {
        for text in [
            "2026-03-02T00:00:30Z",
            "2026-03-02 01:00:30+01:00",
            " 2026-03-02t00:00:30z ",
            "2026-03-02T01:00:30[Europe/Berlin]",
        ] {
            assert_eq!(text.parse(), Ok(Timestamp::from_millis(1_772_409_630_000)), "{text}");
        }
    }

    #[test]
    fn an_instant_without_a_zone_is_refused() {
        for text in ["2026-03-02T00:00:30", "2026-03-02"] {
            assert_eq!(text.parse::<Timestamp>(), Err(InstantError::NoZone(text.into())));
        }
    }

    #[test]
    fn a_wild_record_timestamp_can_still_be_printed() {
        assert!(Timestamp::from_millis(i64::MAX).to_string().starts_with("9999-"));
    }
}
