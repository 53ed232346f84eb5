//! Whether a row holds a record's value, although the two are not spelt alike.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::{BigDecimal, RoundingMode, Zero};
use serde_json::value::RawValue;

use super::column::{DAY, float, nanos};
use super::{ColumnType, EpochUnit, Packed, Printed, Scalar, Tag, Tolerance, Type, json, number, reading, time};
use crate::json_fields::scalar;

/// A sum of doubles that should be 0 is often off by less than this many digits show.
const FLOAT_NOISE_DIGITS: i64 = 9;
/// PostgreSQL counts a month as 30 days, and Debezium as a twelfth of 365.25.
const MONTH: i128 = 30 * DAY;
const DEBEZIUM_MONTH: i128 = 1461 * DAY / 48;
/// About the year 2090.
const LATEST_REAL_TIME: i128 = 120 * 365 * DAY;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Likeness {
    Same,
    /// The row has as much of the value as the column's type keeps.
    Rounded,
    /// The column's type has made another number of it: a whole one of a fraction, 0 of a small one, or a float of a long one.
    Altered,
    /// A column of numbers holds a code such as `01230`.
    LostZeros,
    /// The row has as many characters as the column holds.
    Truncated,
    Different,
}

fn text(value: Packed<'_>) -> &str {
    str::from_utf8(value.bytes).unwrap_or_default()
}

/// An IP address with its prefix, or the digits of a MAC address.
fn address(text: &str) -> String {
    let (host, prefix) = text.split_once('/').unwrap_or((text, ""));
    match host.parse::<std::net::IpAddr>() {
        Ok(ip) if prefix.is_empty() => format!("{ip}/{}", if ip.is_ipv4() { 32 } else { 128 }),
        Ok(ip) => format!("{ip}/{prefix}"),
        Err(_) => text.to_lowercase().replace([':', '-', '.'], ""),
    }
}

/// An array's elements, packed in their type's spelling.
fn elements(kind: Type, json: &str) -> Option<Vec<u8>> {
    let (mut packed, mut scratch) = (Vec::new(), String::new());
    for element in serde_json::from_str::<Vec<&RawValue>>(json).ok()? {
        ColumnType::from(kind).spell(scalar(element.get(), &mut scratch), &mut packed);
    }
    Some(packed)
}

/// Whether a number is the greatest or the least of some type, to which a lenient MySQL cuts a value down.
fn is_limit(number: &str) -> bool {
    let is_binary = |whole: i128| {
        [7, 8, 15, 16, 23, 24, 31, 32, 63, 64].iter().any(|bits| [(1 << bits) - 1, -(1 << bits)].contains(&whole))
    };
    number.parse().is_ok_and(is_binary) || (number.contains('.') && number.bytes().all(|byte| b"-.9".contains(&byte)))
}

fn members(text: &str) -> BTreeSet<String> {
    text.split(',').map(str::to_lowercase).collect()
}

fn same_if(holds: bool) -> Option<Likeness> {
    holds.then_some(Likeness::Same)
}

impl ColumnType {
    /// Neither value is null.
    pub fn likeness(&self, record: Packed<'_>, row: Packed<'_>, tolerance: Option<&Tolerance>) -> Likeness {
        let are_typed = record.tag == Tag::Typed && row.tag == Tag::Typed;
        let found = match self.kind {
            // The consumer has encoded the document twice, so the row holds a string.
            Type::Json if record.tag == Tag::Typed && row.tag == Tag::Converted => None,
            Type::Float64 if record.tag == Tag::Converted && record.bytes == row.bytes && tolerance.is_none() => {
                Some(Likeness::Altered)
            }
            Type::TimeOfDay if record.tag == Tag::Converted && record.bytes == row.bytes => Some(Likeness::Truncated),
            Type::Decimal if record.tag == Tag::Converted && row.tag == Tag::Typed && tolerance.is_none() => {
                (record.bytes == row.bytes).then_some(Likeness::LostZeros)
            }
            _ if record.bytes == row.bytes => Some(Likeness::Same),
            _ if self.printed == Some(Printed::Interval) => self.intervals(text(record), text(row)),
            _ if self.printed == Some(Printed::ZonedTimeOfDay) => same_if(
                time::zoned_time_of_day(text(record))
                    .is_some_and(|own| Some(own) == time::zoned_time_of_day(text(row))),
            ),
            _ if self.printed == Some(Printed::Address) => same_if(address(text(record)) == address(text(row))),
            _ if self.printed == Some(Printed::Members) => same_if(members(text(record)) == members(text(row))),
            _ if let Some(Printed::Array(kind)) = self.printed => {
                same_if(elements(kind, text(record)).is_some_and(|own| Some(own) == elements(kind, text(row))))
            }
            kind if kind.is_text() => self.texts(record, row, tolerance),
            Type::Decimal | Type::Money if are_typed => self.decimals(record, row, tolerance),
            Type::Decimal => epoch_in_number(record, row),
            Type::Float32 | Type::Float64 if record.tag != Tag::Misfit && row.tag == Tag::Typed => {
                self.floats(record, row, tolerance)
            }
            kind if kind.is_time() && are_typed => self.times(record, row, tolerance),
            // The record's text only looked like Base64, which a text with padding hardly does by chance.
            Type::Bytes if record.tag == Tag::Converted => {
                same_if(BASE64_STANDARD.encode(record.bytes).as_bytes() == row.bytes && !row.bytes.ends_with(b"="))
            }
            _ => None,
        };
        found.unwrap_or(Likeness::Different)
    }

    fn texts(&self, record: Packed<'_>, row: Packed<'_>, tolerance: Option<&Tolerance>) -> Option<Likeness> {
        let (own, held) = (text(record), text(row));
        let is_loose = record.tag == Tag::Converted || row.tag == Tag::Converted;
        let documents =
            || json::spelling(own).filter(|_| is_loose).filter(|own| Some(own) == json::spelling(held).as_ref());
        let truths = || matches!(own, "true" | "false") && is_loose && reading::boolean(own) == reading::boolean(held);
        let amounts = || match tolerance? {
            Tolerance::Amount(most) => Some((number::plain(own)? - number::plain(held)?).abs() <= *most),
            Tolerance::Time(_) => None,
        };
        // SQLite has no other type for times.
        let times = || {
            let [own, held] = [own, held].map(time::iso_moment);
            let apart = (own?.since_epoch() - held?.since_epoch()).unsigned_abs();
            Some(if let Some(Tolerance::Time(most)) = tolerance {
                apart <= *most
            } else {
                apart.is_zero() && self.kind <= Type::SqliteText
            })
        };
        let is_cut = self.length.is_some_and(|length| held.len() >= length as usize) && own.starts_with(held);
        // SQLite turns a text such as "1.10" into a number, where a column's type is none that it knows.
        if record.tag == Tag::Typed && row.tag == Tag::Converted && documents().is_some() {
            return Some(Likeness::Altered);
        }
        same_if(documents().is_some() || truths() || amounts().or_else(times) == Some(true))
            .or(is_cut.then_some(Likeness::Truncated))
    }

    /// A bare number counts seconds, as in PostgreSQL, unless the check gives its unit.
    fn intervals(&self, record: &str, row: &str) -> Option<Likeness> {
        let unit = self.epoch_unit.unwrap_or(EpochUnit::Seconds).nanos();
        match number::plain(record) {
            Some(count) => {
                let own = number::whole_part(count * unit)?;
                same_if([MONTH, DEBEZIUM_MONTH].into_iter().any(|month| time::interval(row, month) == Some(own)))
            }
            // A month and 30 days lead to different dates, and are equal for only one length of a month.
            None => {
                let [own, held] = [record, row].map(|text| time::interval(text, MONTH).zip(time::interval(text, 0)));
                same_if(own? == held?)
            }
        }
    }

    fn decimals(&self, record: Packed<'_>, row: Packed<'_>, tolerance: Option<&Tolerance>) -> Option<Likeness> {
        let (own, held) = (number::plain(text(record))?, number::plain(text(row))?);
        if matches!(tolerance, Some(Tolerance::Amount(most)) if (&own - &held).abs() <= *most) {
            return Some(Likeness::Same);
        }
        let is_rounded = |mode| self.scale.is_some_and(|scale| own.with_scale_round(scale.into(), mode) == held);
        if self.cuts_down_numbers && own.abs() > held.abs() && is_limit(text(row)) {
            return Some(Likeness::Altered);
        }
        match self.scale? {
            0 => [RoundingMode::HalfUp, RoundingMode::Down].into_iter().any(is_rounded).then_some(Likeness::Altered),
            _ if held.is_zero() && own.abs() > BigDecimal::new(1.into(), FLOAT_NOISE_DIGITS) => {
                is_rounded(RoundingMode::HalfUp).then_some(Likeness::Altered)
            }
            _ => is_rounded(RoundingMode::HalfUp).then_some(Likeness::Rounded),
        }
    }

    fn floats(&self, record: Packed<'_>, row: Packed<'_>, tolerance: Option<&Tolerance>) -> Option<Likeness> {
        let (own, held) = (float(record)?, float(row)?);
        let exact = |value| number::plain(&self.text(value)?);
        let apart = exact(record).zip(exact(row)).map(|(own, held)| (own - held).abs());
        let most = if let Some(Tolerance::Amount(most)) = tolerance { most.clone() } else { BigDecimal::default() };
        let is_rounded = self.kind == Type::Float32 && f64::from(own as f32) == held;
        // A float's shortest spelling can hide that a large whole number has changed.
        let is_changed = is_rounded && tolerance.is_none() && own.fract() == 0.0 && own != held;
        match apart.is_some_and(|apart| apart <= most) {
            true if is_changed => Some(Likeness::Rounded),
            true => Some(Likeness::Same),
            false if is_changed => Some(Likeness::Altered),
            false => is_rounded.then_some(Likeness::Rounded),
        }
    }

    /// Some databases and drivers round a time, and others cut it off.
    fn times(&self, record: Packed<'_>, row: Packed<'_>, tolerance: Option<&Tolerance>) -> Option<Likeness> {
        let (ahead, step) = (nanos(record)? - nanos(row)?, self.step());
        let earliest = if self.kind == Type::Date { 0 } else { -step / 2 };
        same_if(matches!(tolerance, Some(Tolerance::Time(most)) if ahead.unsigned_abs() <= most.as_nanos()))
            .or((earliest..step).contains(&ahead).then_some(Likeness::Rounded))
    }

    /// The nanoseconds between two times that the column can hold.
    fn step(&self) -> i128 {
        if self.kind == Type::Date && self.scale.is_none() {
            DAY
        } else {
            10i128.pow(9 - self.scale.unwrap_or(9).min(9))
        }
    }

    /// Appends a value as the column would hold it, so that a record and its row have the same key.
    #[inline]
    pub fn put_key(&self, value: Packed<'_>, out: &mut Vec<u8>) {
        match (value.tag, self.kind) {
            (Tag::Absent, _) => Packed::NULL.put(out),
            (Tag::Converted, _) => Packed { tag: Tag::Typed, ..value }.put(out),
            (Tag::Typed, Type::Float32) => {
                self.spell(Scalar::Float(f64::from(float(value).unwrap_or_default() as f32)), out)
            }
            (Tag::Typed, kind) if kind.is_time() => {
                let (exact, step) = (nanos(value).unwrap_or_default(), self.step());
                let half = if kind == Type::Date || self.cuts_off_times { 0 } else { step / 2 };
                self.spell(Scalar::Nanos((exact + half).div_euclid(step) * step), out)
            }
            (Tag::Typed, Type::Decimal) if self.scale > Some(0) && value.bytes.contains(&b'.') => {
                let rounded = number::plain(text(value))
                    .zip(self.scale)
                    .map(|(exact, scale)| exact.with_scale_round(scale.into(), RoundingMode::HalfUp));
                self.spell(Scalar::Number(&rounded.unwrap_or_default().to_plain_string()), out)
            }
            _ => value.put(out),
        }
    }

    /// A number that orders the values of a version column.
    pub fn rank(&self, value: Packed<'_>) -> Option<i128> {
        match self.kind {
            _ if value.is_nothing() => None,
            kind if kind.is_time() && value.tag == Tag::Typed => nanos(value),
            _ => text(value).parse().ok().or_else(|| Some(time::iso_moment(text(value))?.since_epoch().as_nanos())),
        }
    }

    /// MySQL's date of zeros, as a column of this type prints it.
    pub fn zero_date(&self) -> &'static str {
        if self.kind == Type::Date { "0000-00-00" } else { "0000-00-00 00:00:00" }
    }

    pub fn is_zero_date(&self, value: Packed<'_>) -> bool {
        self.kind.is_date() && value.bytes == self.zero_date().as_bytes()
    }

    /// Whether it is a time up to 1970's first day, or the nil UUID, as a program writes for a value that it has not set.
    pub fn is_zero_value(&self, value: Packed<'_>) -> bool {
        match self.kind {
            _ if value.tag != Tag::Typed => self.is_zero_date(value),
            Type::Uuid => value.bytes.iter().all(|byte| *byte == 0),
            kind => kind.is_date() && nanos(value).is_some_and(|nanos| nanos < DAY),
        }
    }

    /// Whether it is a time that stands for "never", such as 9999-12-31.
    fn is_never(&self, value: Packed<'_>) -> bool {
        match value.tag {
            Tag::Typed if self.kind.is_date() => nanos(value).is_some_and(|nanos| nanos > LATEST_REAL_TIME),
            _ => text(value).ends_with("infinity") || text(value).starts_with("9999-"),
        }
    }

    /// Whether a soft-delete column says that its row is deleted.
    pub fn is_set(&self, value: Packed<'_>) -> bool {
        !value.is_nothing()
            && !value.bytes.is_empty()
            && !self.is_zero_value(value)
            && !self.is_never(value)
            && (self.kind.is_time() || reading::boolean(text(value)) != Some(false))
    }
}

/// A record whose schema calls a number a time is decoded as a time, and a consumer may store the number.
fn epoch_in_number(record: Packed<'_>, row: Packed<'_>) -> Option<Likeness> {
    let (exact, held) = (time::iso_moment(text(record))?.since_epoch().as_nanos(), text(row).parse::<i64>().ok()?);
    same_if(EpochUnit::ALL.iter().any(|unit| unit.nanos() * i128::from(held) == exact))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_do_not_match_their_base64_and_a_dropped_offset_differs() {
        let cases = [
            (Type::Bytes, Scalar::Bytes(b"hi!"), Scalar::Bytes(b"aGkh"), Likeness::Different),
            (Type::Bytes, Scalar::Text("aGkh"), Scalar::Bytes(b"hi!"), Likeness::Same),
            (Type::Bytes, Scalar::Text("cafe"), Scalar::Bytes(b"cafe"), Likeness::Same),
            (Type::Bytes, Scalar::Text("aGk="), Scalar::Bytes(b"aGk="), Likeness::Different),
            (Type::TimeOfDay, Scalar::Text("10:00:00+02:00"), Scalar::Text("10:00:00"), Likeness::Truncated),
        ];
        for (kind, record, row, expected) in cases {
            let (column, mut packed) = (ColumnType::from(kind), Vec::new());
            [record, row].into_iter().for_each(|value| column.spell(value, &mut packed));
            let values = Vec::from_iter(Packed::all(&packed));
            assert_eq!(column.likeness(values[0], values[1], None), expected, "{record:?} against {row:?}");
        }
    }
}
