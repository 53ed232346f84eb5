//! Reads dates and times, as databases and spreadsheets write them.

use std::str::FromStr;

use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{SignedDuration, Span, SpanRelativeTo};

use super::{DAY, SECOND, Type};

/// From 2001 to 2096.
const RECENT_SECONDS: std::ops::Range<i128> = 1_000_000_000..4_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl FromStr for DateOrder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.trim().to_lowercase().replace('-', "_") {
            "day_first" => Ok(Self::DayFirst),
            "month_first" => Ok(Self::MonthFirst),
            _ => Err("a date order is `day_first` or `month_first`"),
        }
    }
}

impl DateOrder {
    pub fn name(self) -> &'static str {
        if self == Self::DayFirst { "day_first" } else { "month_first" }
    }
}

pub(super) const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// What a number counts, since 1970 or since midnight.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EpochUnit {
    Days,
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl FromStr for EpochUnit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|unit| unit.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or("a unit is days, seconds, millis, micros or nanos")
    }
}

impl EpochUnit {
    pub(super) const ALL: [Self; 5] = [Self::Days, Self::Seconds, Self::Millis, Self::Micros, Self::Nanos];

    pub fn name(self) -> &'static str {
        ["days", "seconds", "millis", "micros", "nanos"][self as usize]
    }

    pub(super) fn nanos(self) -> i128 {
        [DAY, SECOND, 1_000_000, 1000, 1][self as usize]
    }

    pub(super) fn guessed(kind: Type, number: i64, usual_magnitude: Option<u64>) -> Self {
        let is_recent =
            |size: u64| RECENT_SECONDS.contains(&(i128::from(size) * Self::of_magnitude(kind, size).nanos() / SECOND));
        // Among recent times each shows its own unit, so a producer that uses another one is noticed.
        let size = number.unsigned_abs();
        Self::of_magnitude(
            kind,
            usual_magnitude.filter(|usual| !(is_recent(*usual) && is_recent(size))).unwrap_or(size),
        )
    }

    /// The largest unit that puts the number before about the year 5000.
    pub(super) fn of_magnitude(kind: Type, size: u64) -> Self {
        match (kind, size) {
            (Type::TimeOfDay, ..86_400_000) => Self::Millis,
            (Type::TimeOfDay, ..86_400_000_000) => Self::Micros,
            (Type::TimeOfDay, _) => Self::Nanos,
            (Type::Date, ..3_000_000) => Self::Days,
            (_, ..100_000_000_000) => Self::Seconds,
            (_, ..100_000_000_000_000) => Self::Millis,
            (_, ..100_000_000_000_000_000) => Self::Micros,
            _ => Self::Nanos,
        }
    }
}

/// A date is its midnight. This is no `Timestamp`, which ends before the last day of 9999 does.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub local: DateTime,
    pub offset: Option<Offset>,
}

impl Moment {
    /// In UTC where it has a zone, and otherwise as it stands.
    pub fn since_epoch(self) -> SignedDuration {
        let ahead = SignedDuration::from_secs(self.offset.map_or(0, |offset| offset.seconds().into()));
        self.local.duration_since(EPOCH) - ahead
    }

    /// An instant in RFC 3339 and UTC, and a time without a zone as PostgreSQL writes it.
    pub fn spelling(self) -> String {
        let Some(offset) = self.offset else { return format!("{} {}", self.local.date(), self.local.time()) };
        let utc = self.local.checked_sub(SignedDuration::from_secs(offset.seconds().into()));
        utc.map_or_else(|_| self.since_epoch().to_string(), |utc| format!("{utc}Z"))
    }
}

/// `order` matters only where the year comes last.
pub(super) fn moment(text: &str, order: DateOrder) -> Option<Moment> {
    iso_moment(text).or_else(|| iso_moment(&as_iso(text, order)?))
}

pub(super) fn iso_moment(text: &str) -> Option<Moment> {
    // Without this, 20260113 would be a date too.
    text.get(1..)?.contains('-').then_some(())?;
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    Some(Moment { local, offset: pieces.to_numeric_offset() })
}

/// A date that can be read in only one way.
pub(super) fn year_first(text: &str) -> Option<Moment> {
    text.get(..4)?.parse::<u16>().ok().and_then(|_| moment(text, DateOrder::DayFirst))
}

fn as_iso(text: &str, order: DateOrder) -> Option<String> {
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, ""));
    let parts: [&str; 3] = Vec::from_iter(date.split(['-', '/', '.'])).try_into().ok()?;
    let [year, month, day] = match parts {
        [year, month, day] if year.len() == 4 => [year, month, day],
        // Nobody puts the month first between dots.
        [day, month, year] if order == DateOrder::DayFirst || date.contains('.') => [year, month, day],
        [month, day, year] => [year, month, day],
    };
    let date = (year.len() == 4).then(|| format!("{year}-{month:0>2}-{day:0>2}"))?;
    if time.is_empty() {
        return Some(date);
    }
    let time = time.to_uppercase().replace("UTC", "Z").replace(' ', "");
    let (hour, rest) = time.split_once(':')?;
    let hour: u8 = hour.parse().ok()?;
    let (hour, rest) = match (rest.strip_suffix("AM"), rest.strip_suffix("PM")) {
        (Some(rest), _) => (hour % 12, rest),
        (_, Some(rest)) => (hour % 12 + 12, rest),
        _ => (hour, rest),
    };
    Some(format!("{date}T{hour:02}:{rest}"))
}

pub(super) fn time_of_day(text: &str) -> Option<Time> {
    text.parse().or_else(|_| format!("0{text}").parse()).ok()
}

/// PostgreSQL's dates that no calendar here has. They are compared as text.
pub(super) fn is_special(text: &str) -> bool {
    ["infinity", "-infinity", "24:00:00"].contains(&text) || text.ends_with(" BC")
}

/// The nanoseconds since midnight in UTC.
pub(super) fn zoned_time_of_day(text: &str) -> Option<i128> {
    Some(iso_moment(&format!("1970-01-01T{text}"))?.since_epoch().as_nanos().rem_euclid(DAY))
}

/// The nanoseconds of an interval in ISO 8601, or as PostgreSQL prints it. `month` is the nanoseconds of one.
pub(super) fn interval(text: &str, month: i128) -> Option<i128> {
    let nanos = |text: &str| {
        let span: Span = text.parse().ok()?;
        let months = 12 * i128::from(span.get_years()) + i128::from(span.get_months());
        let rest = span.years(0).months(0).to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Some(months * month + rest.as_nanos())
    };
    // PostgreSQL gives each part a sign of its own.
    let text = text.replace(" mons", "mo").replace(" mon", "mo").replace(" year", "year").replace(" day", "day");
    nanos(&text).filter(|_| !text.contains('-')).or_else(|| text.split(' ').map(nanos).sum())
}
