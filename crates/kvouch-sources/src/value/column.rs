//! A table's column, whose declared type gives each value one spelling, whether it comes from a row or from a record.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::packed::put_with;
use super::time::{EPOCH, Moment};
use super::{EpochUnit, Packed, Tag, Type, json, number, reading, time};

pub const SECOND: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * SECOND;
/// From 1973 to 2046. Seconds outside these may be milliseconds of 1970, or no time at all.
const LIKELY_SECONDS: std::ops::Range<u64> = 100_000_000..2_400_000_000;

/// A value as its source has it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Boolean(bool),
    Whole(i64),
    Float(f64),
    /// As JSON writes one.
    Number(&'a str),
    Text(&'a str),
    Json(&'a str),
    Bytes(&'a [u8]),
    /// Nanoseconds since 1970, or since midnight.
    Nanos(i128),
}

#[derive(Debug, Clone, PartialEq)]
pub struct ColumnType {
    pub kind: Type,
    /// The digits that it keeps after the point, of a number or of a second.
    pub scale: Option<u32>,
    /// The characters that it holds.
    pub length: Option<u32>,
    /// The zone of the times that have none. Without it, UTC.
    pub zone: Option<TimeZone>,
    /// What a number means in a column of times. Without it, the number's size tells.
    pub epoch_unit: Option<EpochUnit>,
    /// The median magnitude of the numbers that records have for it. It gives the unit of a time close to 1970.
    pub usual_magnitude: Option<u64>,
    /// Whether the database cuts a time off where others round it.
    pub cuts_off_times: bool,
    /// Whether the database may store a type's limit in place of a number beyond it.
    pub cuts_down_numbers: bool,
    /// Whether the database stores it as a binary integer.
    pub is_integer: bool,
    /// Set for a type that is read as text, and that a record may spell otherwise.
    pub printed: Option<Printed>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Printed {
    Interval,
    ZonedTimeOfDay,
    /// `inet`, `cidr` and `macaddr`.
    Address,
    /// MySQL's `enum` and `set`, which take any case and order.
    Members,
    /// A range, a string of bits or a geometric type, which is the same only if it is spelt alike.
    Opaque,
    /// An array of this type, as JSON.
    Array(Type),
}

impl From<Type> for ColumnType {
    fn from(kind: Type) -> Self {
        Self {
            kind,
            scale: None,
            length: None,
            zone: None,
            epoch_unit: None,
            usual_magnitude: None,
            cuts_off_times: false,
            cuts_down_numbers: false,
            is_integer: false,
            printed: None,
        }
    }
}

fn append(out: &mut Vec<u8>, bytes: impl AsRef<[u8]>) -> Option<Tag> {
    out.extend_from_slice(bytes.as_ref());
    Some(Tag::Typed)
}

impl Scalar<'_> {
    fn write_text(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => None,
            Self::Boolean(is_true) => append(out, if is_true { "true" } else { "false" }),
            Self::Whole(number) => append(out, itoa::Buffer::new().format(number)),
            Self::Nanos(number) => append(out, itoa::Buffer::new().format(number)),
            Self::Float(number) => append(out, number.to_string()),
            Self::Number(text) | Self::Text(text) | Self::Json(text) => append(out, text),
            Self::Bytes(bytes) => append(out, bytes),
        };
    }
}

impl ColumnType {
    /// The unit that the size of the records' numbers suggests, where none is given.
    pub fn guessed_unit(&self) -> Option<EpochUnit> {
        let size = self
            .usual_magnitude
            .filter(|size| self.kind.is_time() && self.epoch_unit.is_none() && !self.is_spelt_date(*size))?;
        Some(EpochUnit::of_magnitude(self.kind, size))
    }

    /// Whether the records' numbers could as well count in another unit.
    pub fn has_doubtful_unit(&self) -> bool {
        let Some(size) = self.usual_magnitude.filter(|_| self.epoch_unit.is_none()) else { return false };
        self.printed == Some(Printed::Interval)
            || (self.guessed_unit() == Some(EpochUnit::Seconds) && !LIKELY_SECONDS.contains(&size))
    }

    /// A number such as 20240131: as days it would be absurdly late, and as seconds in 1970.
    fn is_spelt_date(&self, number: u64) -> bool {
        self.kind == Type::Date && self.epoch_unit.is_none() && (19_000_101..30_000_000).contains(&number)
    }

    /// Appends the value, packed.
    #[inline]
    pub fn spell(&self, value: Scalar<'_>, out: &mut Vec<u8>) {
        put_with(out, |out| match value {
            Scalar::Null => Tag::Null,
            _ => self.write(value, out).unwrap_or_else(|| {
                value.write_text(out);
                Tag::Misfit
            }),
        })
    }

    /// None, with nothing written, if the value is not of this type.
    #[inline]
    fn write(&self, value: Scalar<'_>, out: &mut Vec<u8>) -> Option<Tag> {
        use Scalar::{Boolean, Bytes, Float, Json, Nanos, Number, Text, Whole};
        match (self.kind, value) {
            (Type::Text, _) if self.printed == Some(Printed::Opaque) => None,
            (Type::PaddedText, Text(text)) => append(out, text.trim_end_matches(' ')),
            (kind, _) if kind.is_text() => {
                value.write_text(out);
                Some(if matches!(value, Text(_) | Bytes(_)) { Tag::Typed } else { Tag::Converted })
            }
            (Type::Decimal | Type::Money, Whole(number)) => append(out, itoa::Buffer::new().format(number)),
            (Type::Decimal, Text(text)) if number::has_leading_zeros(text) => {
                append(out, &*number::spelling(text)?).and(Some(Tag::Converted))
            }
            (Type::Decimal | Type::Money, Number(text) | Text(text)) => append(out, &*number::spelling(text)?),
            (Type::Decimal | Type::Money, Float(number)) => append(out, &*number::spelling(&number.to_string())?),
            (Type::Decimal | Type::Boolean, Boolean(is_true)) => append(out, if is_true { "1" } else { "0" }),
            (Type::Boolean, Whole(bit @ (0 | 1))) => self.write(Boolean(bit == 1), out),
            (Type::Boolean, Number(text) | Text(text)) => self.write(Boolean(reading::boolean(text)?), out),
            // Adding zero turns −0 into 0.
            (Type::Float32 | Type::Float64, Float(number)) => {
                append(out, if number.is_nan() { f64::NAN } else { number + 0.0 }.to_le_bytes())
            }
            // A double rounds such a whole number.
            (Type::Float64, Number(text))
                if text.len() > 15 && text.parse().is_ok_and(|whole: i128| whole as f64 as i128 != whole) =>
            {
                self.write(Float(text.parse().ok()?), out).and(Some(Tag::Converted))
            }
            (Type::Float32 | Type::Float64, Whole(number)) => {
                self.write(Number(itoa::Buffer::new().format(number)), out)
            }
            (Type::Float32 | Type::Float64, Number(text) | Text(text)) => self.write(Float(text.parse().ok()?), out),
            (Type::Uuid, Text(text)) => append(out, uuid::Uuid::try_parse(text).ok()?),
            (Type::Uuid | Type::Bytes, Bytes(bytes)) => append(out, bytes),
            (Type::Bytes, Text(text)) => {
                let uuid =
                    || Some(uuid::Uuid::try_parse(text).ok().filter(|_| text.contains('-'))?.into_bytes().into());
                let decoded = text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok()).or_else(uuid);
                match (decoded, BASE64_STANDARD.decode(text)) {
                    // The text may only look like Base64.
                    (None, Ok(guessed)) => append(out, guessed).and(Some(Tag::Converted)),
                    (decoded, _) => append(out, decoded.unwrap_or_else(|| text.into())),
                }
            }
            (Type::Json, _) => write_json(value, out),
            (kind, Nanos(nanos)) if kind.is_time() => append(out, nanos.to_le_bytes()),
            // The column drops the offset.
            (Type::TimeOfDay, Text(text)) if text.contains(['+', '-']) && !text.ends_with("+00:00") => {
                append(out, self.nanos_in(text)?.to_le_bytes()).and(Some(Tag::Converted))
            }
            (kind, Text(text)) if kind.is_time() => append(out, self.nanos_in(text)?.to_le_bytes()),
            (kind, Whole(number)) if kind.is_time() => self.write(Number(itoa::Buffer::new().format(number)), out),
            (kind, Float(number)) if kind.is_time() => self.write(Number(&number.to_string()), out),
            (kind, Number(text)) if kind.is_time() => append(out, self.nanos_in_number(text)?.to_le_bytes()),
            (
                _,
                Scalar::Null | Boolean(_) | Whole(_) | Float(_) | Number(_) | Text(_) | Json(_) | Bytes(_) | Nanos(_),
            ) => None,
        }
    }

    fn nanos_in(&self, text: &str) -> Option<i128> {
        if self.kind == Type::TimeOfDay {
            return Some(time::time_of_day(text)?.duration_since(Time::midnight()).as_nanos());
        }
        match time::iso_moment(text).or_else(|| time::year_first(text)) {
            Some(moment) => self.placed(moment),
            None => self.nanos_in_number(text),
        }
    }

    fn nanos_in_number(&self, text: &str) -> Option<i128> {
        let whole: i64 = text.split_once('.').map_or(text, |(whole, _)| whole).parse().ok()?;
        if self.is_spelt_date(whole.try_into().unwrap_or(0)) {
            let date: jiff::civil::Date = text.parse().ok()?;
            return Some(Moment { local: date.into(), offset: None }.since_epoch().as_nanos());
        }
        let unit = self.epoch_unit.unwrap_or_else(|| EpochUnit::guessed(self.kind, whole, self.usual_magnitude));
        let nanos = match text.contains('.') {
            true => number::whole_part(number::plain(text)? * unit.nanos())?,
            false => i128::from(whole) * unit.nanos(),
        };
        match &self.zone {
            Some(_) if unit != EpochUnit::Days && self.kind != Type::TimeOfDay => {
                self.placed(Moment { local: civil(nanos)?, offset: Some(jiff::tz::Offset::UTC) })
            }
            _ => Some(nanos),
        }
    }

    /// A column of instants holds UTC, and any other holds the time on the clocks of the zone.
    fn placed(&self, moment: Moment) -> Option<i128> {
        let moment = match (&self.zone, moment.offset, self.kind) {
            (Some(zone), None, Type::Instant) => {
                let (AmbiguousOffset::Unambiguous { offset }
                | AmbiguousOffset::Gap { before: offset, .. }
                | AmbiguousOffset::Fold { before: offset, .. }) = zone.to_ambiguous_timestamp(moment.local).offset();
                Moment { offset: Some(offset), ..moment }
            }
            (Some(zone), Some(offset), Type::Date | Type::LocalTime) => {
                Moment { local: zone.to_datetime(offset.to_timestamp(moment.local).ok()?), offset: None }
            }
            // A date is as it was written, as PostgreSQL takes it.
            (None, Some(_), Type::Date) => Moment { offset: None, ..moment },
            _ => moment,
        };
        Some(moment.since_epoch().as_nanos())
    }

    /// The value as a person or a query would write it. None for NULL.
    pub fn text(&self, value: Packed<'_>) -> Option<String> {
        let typed = || match self.kind {
            Type::Float32 if float(value).is_some_and(|exact| f64::from(exact as f32) == exact) => {
                Some((float(value)? as f32).to_string())
            }
            Type::Float32 | Type::Float64 => Some(float(value)?.to_string()),
            Type::Uuid => Some(uuid::Uuid::from_slice(value.bytes).ok()?.to_string()),
            Type::Bytes => Some(format!("\\x{}", hex::encode(value.bytes))),
            Type::TimeOfDay if (0..DAY).contains(&nanos(value)?) => Some(civil(nanos(value)?)?.time().to_string()),
            Type::Date if nanos(value)? % DAY == 0 => Some(civil(nanos(value)?)?.date().to_string()),
            Type::Date | Type::LocalTime => Some(Moment { local: civil(nanos(value)?)?, offset: None }.spelling()),
            Type::Instant => Some(format!("{}Z", civil(nanos(value)?)?)),
            _ => None,
        };
        let typed = (value.tag == Tag::Typed).then(typed).flatten();
        (!value.is_nothing()).then(|| typed.unwrap_or_else(|| String::from_utf8_lossy(value.bytes).into()))
    }
}

/// Many producers send a document as a string, which the consumer parses. Such a string is `Converted`.
fn write_json(value: Scalar<'_>, out: &mut Vec<u8>) -> Option<Tag> {
    match value {
        Scalar::Text(text) => {
            let document = text.trim_start().starts_with(['{', '[']).then(|| json::spelling(text)).flatten();
            match document {
                Some(document) => append(out, document).and(Some(Tag::Converted)),
                None => append(out, serde_json::Value::from(text).to_string()),
            }
        }
        Scalar::Json("null") => Some(Tag::Null),
        Scalar::Json(text) if text.starts_with('"') => {
            write_json(Scalar::Text(&serde_json::from_str::<String>(text).ok()?), out)
        }
        _ => {
            let mut text = Vec::new();
            value.write_text(&mut text);
            append(out, json::spelling(str::from_utf8(&text).ok()?)?)
        }
    }
}

pub(super) fn float(value: Packed<'_>) -> Option<f64> {
    value.bytes.try_into().ok().map(f64::from_le_bytes)
}

pub(super) fn nanos(value: Packed<'_>) -> Option<i128> {
    value.bytes.try_into().ok().map(i128::from_le_bytes)
}

pub(crate) fn civil(nanos: i128) -> Option<DateTime> {
    let span = SignedDuration::new(nanos.div_euclid(SECOND).try_into().ok()?, nanos.rem_euclid(SECOND) as i32);
    EPOCH.checked_add(span).ok()
}

impl<'a> Scalar<'a> {
    /// What a database gives as text.
    pub(crate) fn stored_text(bytes: &'a [u8], kind: Type) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if kind == Type::Json => Self::Json(text),
            Ok(text) if kind != Type::Bytes => Self::Text(text),
            _ => Self::Bytes(bytes),
        }
    }
}
