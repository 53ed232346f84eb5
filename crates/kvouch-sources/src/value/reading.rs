//! Reads the cells of one side's column in the type that both sides share, and compares them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use bigdecimal::BigDecimal;
use jiff::civil::Time;
use jiff::tz::{AmbiguousOffset, TimeZone};
use kvouch_core::span::parse_duration;

use super::time::Moment;
use super::{Cell, CellKind, DateOrder, DecimalMark, Type, json, number, time};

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
        let amount = number::plain(text.trim()).filter(|_| !text.contains('-')).map(Self::Amount);
        amount.or_else(|| parse_duration(text).ok().map(Self::Time)).ok_or_else(|| BadTolerance(text.into()))
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amount(amount) => f.write_str(&amount.to_plain_string()),
            Self::Time(span) => write!(f, "{span:?}"),
        }
    }
}

/// Why a cell can't be judged. Each message completes "the column …".
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("has a value that is not {0}, as the other side's are")]
    Not(&'static str),
    #[error("has times with a zone and times without: set `time_zone` on the side that has none")]
    Zone,
    #[error(
        "has `\"\"` for a NULL, and the file quotes every field, so that may be an empty text: use COALESCE on the other side"
    )]
    QuotedEmpty,
}

/// How a CSV file writes NULL in a column of text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Nulls {
    /// As an empty field without quotes. The word NULL is text.
    Empty,
    /// As a word, or as an empty field, which may be an empty text too.
    Words,
    /// Not at all: the file quotes every field, so `""` may be either.
    Quoted,
    /// The file has no empty field, so the word NULL may be either.
    Unknown,
}

enum Value<'a> {
    Null,
    /// Text, or the one spelling of any value that needs no arithmetic.
    Spelt(Cow<'a, [u8]>),
    Number(BigDecimal),
    Moment(Moment),
}

fn spelt(text: impl Into<String>) -> Value<'static> {
    Value::Spelt(text.into().into_bytes().into())
}

#[derive(Debug, Clone)]
pub struct Reading {
    pub(super) kind: Type,
    /// The side's own type.
    pub(super) declared: Type,
    pub(super) decimal_mark: DecimalMark,
    pub(super) date_order: DateOrder,
    pub(super) time_zone: Option<TimeZone>,
    pub(super) nulls: Nulls,
    /// Whether spaces around a file's fields are layout.
    pub(super) is_padded: bool,
}

impl Reading {
    /// The same type, for values that the config gives.
    pub fn for_config(&self) -> Self {
        Self { declared: Type::Undeclared, decimal_mark: DecimalMark::Point, ..self.clone() }
    }

    /// Whether two sides mean the same by the same characters.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.decimal_mark == other.decimal_mark || !self.kind.is_number())
            && ((self.date_order, &self.time_zone) == (other.date_order, &other.time_zone) || !self.kind.is_date())
    }

    /// What a key is joined on, and hashed as. None for NULL.
    pub fn key<'a>(&self, cell: Cell<'a>) -> Result<Option<Cow<'a, [u8]>>, Unreadable> {
        let is_whole =
            || cell.bytes.first().is_some_and(u8::is_ascii_digit) && cell.bytes.iter().all(u8::is_ascii_digit);
        if self.kind == Type::Decimal && is_whole() {
            return Ok(Some(cell.bytes.into()));
        }
        let text = match self.read(cell)? {
            Value::Null => return Ok(None),
            Value::Spelt(bytes) => return Ok(Some(bytes)),
            Value::Number(number) => number.normalized().to_plain_string(),
            Value::Moment(moment) if self.kind == Type::Date && moment.local.time() == Time::midnight() => {
                moment.local.date().to_string()
            }
            Value::Moment(moment) => moment.spelling(),
        };
        Ok(Some(text.into_bytes().into()))
    }

    /// Other spellings that a record may use for a key, which is as [`Self::key`] gave it.
    pub fn other_spellings<'a>(&self, cell: Cell<'a>, key: &[u8]) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let capitals = (self.kind == Type::Uuid).then(|| key.to_ascii_uppercase().into());
        capitals.into_iter().chain((cell.bytes != key).then_some(cell.bytes.into()))
    }

    /// The error has the index of the side at fault.
    pub fn are_equal(
        sides: [(&Self, Cell<'_>); 2],
        tolerance: Option<&Tolerance>,
    ) -> Result<bool, (usize, Unreadable)> {
        let [(reading, cell), (other_reading, other)] = sides;
        if reading.may_be_null(cell) && other_reading.may_be_null(other) {
            return Ok(true);
        }
        let is_null = sides.iter().any(|(reading, cell)| reading.is_null(*cell));
        let is_either = |(reading, cell): &(&Self, Cell<'_>)| {
            reading.nulls == Nulls::Quoted && cell.bytes.is_empty() && !reading.is_null(*cell)
        };
        if let Some(side) = sides.iter().position(is_either).filter(|_| is_null) {
            return Err((side, Unreadable::QuotedEmpty));
        }
        if !is_null && cell.bytes == other.bytes && reading.is_like(other_reading) {
            return Ok(true);
        }
        let values = (reading.read(cell).map_err(|why| (0, why))?, other_reading.read(other).map_err(|why| (1, why))?);
        Ok(match (values, tolerance) {
            ((Value::Spelt(one), Value::Spelt(other)), _) => one == other,
            ((Value::Number(one), Value::Number(other)), Some(Tolerance::Amount(most))) => (one - other).abs() <= *most,
            ((Value::Number(one), Value::Number(other)), _) => one == other,
            ((Value::Moment(one), Value::Moment(other)), tolerance) => {
                let most = if let Some(Tolerance::Time(most)) = tolerance { *most } else { Duration::ZERO };
                (one.since_epoch() - other.since_epoch()).unsigned_abs() <= most
            }
            _ => false,
        })
    }

    fn content<'a>(&self, cell: Cell<'a>) -> &'a [u8] {
        let is_padded = self.is_padded && cell.kind == CellKind::Unquoted;
        match self.kind {
            kind if is_padded || !kind.is_text() => cell.bytes.trim_ascii(),
            Type::PaddedText => &cell.bytes[..cell.bytes.iter().rposition(|byte| *byte != b' ').map_or(0, |at| at + 1)],
            _ => cell.bytes,
        }
    }

    fn is_blank(&self, cell: Cell<'_>) -> bool {
        if self.is_padded || !self.kind.is_text() { cell.bytes.trim_ascii().is_empty() } else { cell.bytes.is_empty() }
    }

    fn is_null(&self, cell: Cell<'_>) -> bool {
        match cell.kind {
            CellKind::Null => true,
            CellKind::Value | CellKind::Number => false,
            // There is no empty number or date, so quotes make no difference to one.
            CellKind::Quoted => !self.kind.is_text() && self.is_blank(cell),
            CellKind::Unquoted if self.nulls == Nulls::Words => {
                cell.is_null_word() || (!self.kind.is_text() && self.is_blank(cell))
            }
            CellKind::Unquoted => self.is_blank(cell),
        }
    }

    fn may_be_null(&self, cell: Cell<'_>) -> bool {
        let is_blank = cell.kind == CellKind::Unquoted && self.is_blank(cell);
        self.is_null(cell)
            || is_blank
            || (matches!(self.nulls, Nulls::Unknown | Nulls::Quoted) && self.kind.is_text() && cell.is_null_word())
    }

    fn read<'a>(&self, cell: Cell<'a>) -> Result<Value<'a>, Unreadable> {
        let bytes = self.content(cell);
        if self.is_null(cell) {
            return Ok(Value::Null);
        } else if self.kind.is_text() {
            return Ok(Value::Spelt(bytes.into()));
        }
        let text = str::from_utf8(bytes).unwrap_or_default();
        let (value, what) = match self.kind {
            Type::Json => (json::spelling(text).map(spelt), "JSON"),
            Type::Bytes => {
                (text.starts_with("\\x").then(|| spelt(text.to_ascii_lowercase())), "bytes, written \\x00ff")
            }
            Type::Uuid => (uuid::Uuid::try_parse(text).ok().map(|id| spelt(id.to_string())), "a UUID"),
            Type::Boolean => (boolean(text).map(|is_true| spelt(if is_true { "1" } else { "0" })), "true or false"),
            kind if kind.is_number() => (self.number(cell, text), "a number"),
            _ if time::is_special(text) => (Some(spelt(text)), ""),
            Type::TimeOfDay => (time::time_of_day(text).map(|time| spelt(time.to_string())), "a time of day"),
            _ => (time::moment(text, self.date_order).map(|moment| self.zoned(moment)).transpose()?, "a date"),
        };
        match value {
            Some(value) => Ok(value),
            None if cell.is_from_file() => Err(Unreadable::Not(what)),
            // A database that holds nonsense is wrong, where a file may only have been saved in a way that we don't know.
            None => Ok(Value::Spelt(cell.bytes.into())),
        }
    }

    fn number(&self, cell: Cell<'_>, text: &str) -> Option<Value<'static>> {
        let is_declared_text = matches!(self.declared, Type::SqliteText | Type::Text | Type::PaddedText);
        if number::is_code(text) || (is_declared_text && text.starts_with('+')) {
            return Some(spelt(text));
        } else if let Some(special) = number::special(text) {
            return Some(spelt(special));
        }
        let text: Cow<'_, str> =
            if self.kind == Type::Money { number::without_currency(text).into() } else { text.into() };
        let text = number::with_point(
            &text,
            if cell.kind == CellKind::Number { DecimalMark::Point } else { self.decimal_mark },
        )?;
        // Only a column that is declared a float is rounded to one.
        let rounded = match self.kind {
            // A `real` has too few digits for most amounts, so the other side's are kept unless it can hold them.
            Type::Float32 if text.parse::<f32>().ok().map(f64::from) != text.parse().ok() => text,
            Type::Float32 => text.parse::<f32>().ok()?.to_string().into(),
            Type::Float64 => number::as_double(&text).map_or(text, Cow::from),
            _ => text,
        };
        number::plain(&rounded).map(Value::Number)
    }

    fn zoned(&self, moment: Moment) -> Result<Value<'static>, Unreadable> {
        let offset = match (self.kind, moment.offset, &self.time_zone) {
            (Type::Instant, None, Some(zone)) => Some(match zone.to_ambiguous_timestamp(moment.local).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset,
                AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
            }),
            (kind, offset, _) if offset.is_some() == (kind == Type::Instant) => offset,
            _ => return Err(Unreadable::Zone),
        };
        Ok(Value::Moment(Moment { offset, ..moment }))
    }
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    let is = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is(["true", "t", "1", "yes", "y"]);
    (is_true || is(["false", "f", "0", "no", "n"])).then_some(is_true)
}
