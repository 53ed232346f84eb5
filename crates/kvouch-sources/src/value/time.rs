//! Reads dates and times, as databases and spreadsheets write them.

use std::str::FromStr;

use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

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
        self.local.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)) - ahead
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
    let iso = |text: &str| {
        let pieces = Pieces::parse(text).ok()?;
        let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
        Some(Moment { local, offset: pieces.to_numeric_offset() })
    };
    // Without this, 20260113 would be a date too.
    text.contains(['-', '/', '.']).then_some(())?;
    iso(text).or_else(|| iso(&as_iso(text, order)?))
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
