//! When two values are the same, although two databases write them differently.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::Duration;

use bigdecimal::BigDecimal;

use crate::span::parse_duration;

/// Limits on the characters of a number, and of its exponent.
const LONGEST_NUMBER: usize = 1000;
const LONGEST_EXPONENT: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CellKind {
    Null,
    /// Text by the column's type.
    Text,
    Number,
    Boolean,
    /// Text that may stand for a number or an instant, as in SQLite.
    Loose,
    /// Loose text, where an empty cell may be null.
    Csv,
    /// A cell of a CSV file in which a comma may be a decimal point.
    CsvWithCommas,
}

impl CellKind {
    pub(super) const ALL: [Self; 7] =
        [Self::Null, Self::Text, Self::Number, Self::Boolean, Self::Loose, Self::Csv, Self::CsvWithCommas];
}

#[derive(Debug, Clone, Copy)]
pub struct Cell<'a> {
    pub kind: CellKind,
    pub bytes: &'a [u8],
}

#[derive(Debug, Clone, PartialEq)]
pub enum Tolerance {
    Amount(BigDecimal),
    Time(Duration),
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a tolerance: write an amount such as 0.01, or a duration such as 2s")]
pub struct BadTolerance(String);

impl FromStr for Tolerance {
    type Err = BadTolerance;

    fn from_str(text: &str) -> Result<Self, BadTolerance> {
        let amount = number(text.trim()).filter(|_| !text.contains('-')).map(Self::Amount);
        amount.or_else(|| parse_duration(text).ok().map(Self::Time)).ok_or_else(|| BadTolerance(text.into()))
    }
}

/// 007 is a code, and no number.
fn number(text: &str) -> Option<BigDecimal> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = digits.split_once(['e', 'E']).unwrap_or((digits, ""));
    let is_padded = matches!(mantissa.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let is_plain = mantissa.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
        && mantissa.bytes().any(|byte| byte.is_ascii_digit());
    (is_plain && !is_padded && text.len() <= LONGEST_NUMBER && exponent.len() <= LONGEST_EXPONENT)
        .then(|| text.parse().ok())?
}

/// In nanoseconds, and whether it has a zone. A date is its midnight.
fn instant(text: &str) -> Option<(i128, bool)> {
    text.as_bytes().get(4).filter(|byte| **byte == b'-')?;
    let civil = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    match text.parse::<jiff::Timestamp>() {
        Ok(zoned) => Some((zoned.as_nanosecond(), true)),
        Err(_) => civil().map(|local| (local.as_nanosecond(), false)),
    }
}

impl<'a> Cell<'a> {
    pub const NULL: Self = Self { kind: CellKind::Null, bytes: b"" };

    pub fn text(&self) -> Option<String> {
        (self.kind != CellKind::Null).then(|| String::from_utf8_lossy(self.bytes).into())
    }

    fn may_be_null(&self) -> bool {
        match self.kind {
            CellKind::Csv | CellKind::CsvWithCommas => matches!(self.bytes, b"" | b"NULL" | b"null" | b"\\N"),
            kind => kind == CellKind::Null,
        }
    }

    fn as_number(&self) -> Option<BigDecimal> {
        let text = str::from_utf8(self.bytes).ok()?.trim();
        if self.kind == CellKind::CsvWithCommas { number(&text.replacen(',', ".", 1)) } else { number(text) }
    }

    fn as_boolean(&self) -> Option<bool> {
        let is = |words: [&str; 3]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(self.bytes));
        (is(["true", "t", "1"]) || is(["false", "f", "0"])).then(|| is(["true", "t", "1"]))
    }

    /// What a key is joined on; none for null. Text stays as it is, but for an instant with a zone and a CSV's padding.
    pub(super) fn as_key(&self) -> Option<Cow<'a, [u8]>> {
        let is_csv = matches!(self.kind, CellKind::Csv | CellKind::CsvWithCommas);
        let bytes = if is_csv { self.bytes.trim_ascii() } else { self.bytes };
        let written = match self.kind {
            CellKind::Null => return None,
            _ if is_csv && bytes.is_empty() => return None,
            CellKind::Number if self.bytes.iter().any(|byte| b".eE".contains(byte)) => {
                self.as_number().map(|number| number.normalized().to_plain_string())
            }
            _ if bytes.get(13) == Some(&b':') => str::from_utf8(bytes)
                .ok()
                .and_then(|text| text.parse::<jiff::Timestamp>().ok())
                .map(|at| at.to_string()),
            _ => None,
        };
        Some(written.map_or(bytes.into(), |text| text.into_bytes().into()))
    }

    pub(super) fn equals(&self, other: &Cell<'_>, tolerance: Option<&Tolerance>) -> bool {
        let has = |kind: CellKind| self.kind == kind || other.kind == kind;
        if has(CellKind::Null) || (self.may_be_null() && other.may_be_null()) {
            return self.may_be_null() && other.may_be_null();
        }
        if self.bytes == other.bytes
            || (self.kind == CellKind::Text && other.kind == CellKind::Text && tolerance.is_none())
        {
            return self.bytes == other.bytes;
        }
        if has(CellKind::Boolean) {
            return self.as_boolean() == other.as_boolean();
        }
        // Between two texts, 1e3 is more likely part of a hash than a number.
        let has_exponent = |cell: &Cell<'_>| cell.bytes.iter().any(|byte| byte.eq_ignore_ascii_case(&b'e'));
        let may_be_numbers =
            has(CellKind::Number) || tolerance.is_some() || !(has_exponent(self) || has_exponent(other));
        if let Some((one, other)) = self.as_number().zip(other.as_number()).filter(|_| may_be_numbers) {
            return if let Some(Tolerance::Amount(most)) = tolerance {
                (one - other).abs() <= *most
            } else {
                one == other
            };
        }
        let at = |cell: &Cell<'_>| instant(str::from_utf8(cell.bytes).ok()?.trim());
        let most = if let Some(Tolerance::Time(most)) = tolerance { most.as_nanos() } else { 0 };
        at(self).zip(at(other)).is_some_and(|(one, other)| one.1 == other.1 && one.0.abs_diff(other.0) <= most)
    }
}
