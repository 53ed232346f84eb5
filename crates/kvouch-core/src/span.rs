//! Lengths of time as people write them: `90s`, `1h 30m`, `30d`, `1 month`, `P1M`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo};

use crate::Timestamp;

const LONGEST_YEARS: i64 = 100;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum SpanError {
    #[error("{0:?} is not a duration: write a number and a unit, as in 90s, 1h 30m, 30d or 1 month")]
    Malformed(String),
    #[error("{0:?} could be minutes or months: write \"m\" or \"month\"")]
    MinutesOrMonths(String),
    #[error("{0:?} is negative")]
    Negative(String),
    #[error("{0:?} must be longer than zero")]
    Zero(String),
    #[error("{0:?} is longer than {LONGEST_YEARS} years")]
    TooLong(String),
    #[error("{0:?} has no fixed length: write it in days")]
    NotFixed(String),
    #[error("{0:?} is not a time zone: use a name such as Europe/Berlin or UTC")]
    Zone(String),
}

fn parse_span(text: &str) -> Result<Span, SpanError> {
    let text = text.trim();
    let iso = text.starts_with(['P', 'p']);
    if !iso && text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(SpanError::MinutesOrMonths(text.into()));
    }
    let span = match text {
        "0" => Span::new(),
        _ => text.to_lowercase().parse().map_err(|_| SpanError::Malformed(text.into()))?,
    };
    if span.is_negative() {
        return Err(SpanError::Negative(text.into()));
    }
    let end = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC).checked_add(span);
    match end {
        Ok(end) if i64::from(end.year()) <= 1970 + LONGEST_YEARS => Ok(span),
        _ => Err(SpanError::TooLong(text.into())),
    }
}

fn fixed_length(span: &Span) -> Option<Duration> {
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok().map(|length| length.unsigned_abs())
}

/// Parses a fixed length of time, in which a day has 24 hours. Zero is allowed.
pub fn parse_duration(text: &str) -> Result<Duration, SpanError> {
    fixed_length(&parse_span(text)?).ok_or_else(|| SpanError::NotFixed(text.into()))
}

pub fn parse_positive_duration(text: &str) -> Result<Duration, SpanError> {
    Some(parse_duration(text)?).filter(|length| length.as_millis() > 0).ok_or_else(|| SpanError::Zero(text.into()))
}

pub fn parse_zone(name: &str) -> Result<TimeZone, SpanError> {
    TimeZone::get(name.trim()).map_err(|_| SpanError::Zone(name.into()))
}

/// A length in calendar terms: one month from 31 January ends with February, and a day follows the zone's clocks.
#[derive(Debug, Clone)]
pub struct CalendarSpan {
    span: Span,
    zone: TimeZone,
    /// Set where the calendar makes no difference, which spares a zone look-up for each partition.
    fixed_seconds: Option<f64>,
}

impl CalendarSpan {
    pub fn in_zone(self, zone: TimeZone) -> Self {
        let has_days = self.span.get_days() != 0 || self.span.get_weeks() != 0;
        let fixed = fixed_length(&self.span).filter(|_| !has_days || zone == TimeZone::UTC);
        Self { span: self.span, zone, fixed_seconds: fixed.map(|length| length.as_secs_f64()) }
    }

    pub fn after(&self, start: Timestamp) -> Timestamp {
        match self.fixed_seconds {
            Some(seconds) => start.plus(seconds),
            None => match start.to_jiff().to_zoned_datetime(self.zone.clone()).checked_add(self.span) {
                Ok(end) => end.timestamp().into(),
                Err(_) => Timestamp::LAST,
            },
        }
    }
}

impl FromStr for CalendarSpan {
    type Err = SpanError;

    fn from_str(text: &str) -> Result<Self, SpanError> {
        let span = parse_span(text)?;
        if span.is_zero() {
            return Err(SpanError::Zero(text.into()));
        }
        Ok(Self { span, zone: TimeZone::UTC, fixed_seconds: None }.in_zone(TimeZone::UTC))
    }
}

impl fmt::Display for CalendarSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.span)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        let cases = [
            ("90s", 90),
            ("72h", 259_200),
            ("30d", 2_592_000),
            ("1h 30m", 5400),
            ("1.5h", 5400),
            ("2 Hours", 7200),
            ("PT1M", 60),
            ("1w", 604_800),
            ("0", 0),
        ];
        for (text, seconds) in cases {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn an_invalid_or_ambiguous_duration_says_why_it_is_refused() {
        assert_eq!(parse_duration("60"), Err(SpanError::Malformed("60".into())));
        assert_eq!(parse_duration("1M"), Err(SpanError::MinutesOrMonths("1M".into())));
        assert_eq!(parse_duration("-5m"), Err(SpanError::Negative("-5m".into())));
        assert_eq!(parse_duration("1 month"), Err(SpanError::NotFixed("1 month".into())));
        assert_eq!(parse_duration("900000d"), Err(SpanError::TooLong("900000d".into())));
    }

    #[test]
    fn calendar_spans_follow_months_and_clock_changes() {
        let cases = [
            ("1 month", "UTC", "2026-01-31T10:00:00Z", "2026-02-28T10:00:00Z", "February is short"),
            ("P1M", "UTC", "2028-01-31T10:00:00Z", "2028-02-29T10:00:00Z", "a leap year"),
            ("1 month", "Europe/Berlin", "2026-02-28T23:30:00Z", "2026-03-31T22:30:00Z", "it is 1 March in Berlin"),
            ("1d", "Europe/Berlin", "2026-03-28T12:00:00Z", "2026-03-29T11:00:00Z", "the day has 23 hours"),
            ("24h", "Europe/Berlin", "2026-03-28T12:00:00Z", "2026-03-29T12:00:00Z", "hours are hours"),
        ];
        for (span, zone, start, end, why) in cases {
            let span = span.parse::<CalendarSpan>().unwrap().in_zone(parse_zone(zone).unwrap());
            assert_eq!(span.after(start.parse().unwrap()), end.parse().unwrap(), "{why}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_units_of_a_duration_add_up(days in 0u64..400, hours in 0u64..100, minutes in 0u64..1000, seconds in 0u64..10_000) {
            let expected = Duration::from_secs(((days * 24 + hours) * 60 + minutes) * 60 + seconds);
            prop_assert_eq!(parse_duration(&format!("{days}d {hours}h{minutes}m {seconds} seconds")), Ok(expected));
            prop_assert_eq!(parse_duration(&format!("P{days}DT{hours}H{minutes}M{seconds}S")), Ok(expected));
        }
    }
}
