//! The flags that take a time: an instant, or a duration from now.

use std::str::FromStr;

use kvouch_core::Timestamp;
use kvouch_core::span::parse_duration;
use kvouch_engine::Clock;

#[derive(Debug, thiserror::Error)]
#[error("{0}, or give a duration such as 2h")]
pub struct NotATime(<Timestamp as FromStr>::Err);

/// A duration says how long ago.
pub fn past(text: &str) -> Result<Timestamp, NotATime> {
    parse(text, -1.0)
}

/// A duration says how long from now.
pub fn future(text: &str) -> Result<Timestamp, NotATime> {
    parse(text, 1.0)
}

fn parse(text: &str, sign: f64) -> Result<Timestamp, NotATime> {
    let from_now = parse_duration(text).map(|span| Clock::default().now().plus(sign * span.as_secs_f64()));
    text.parse().or_else(|error| from_now.map_err(|_| NotATime(error)))
}
