//! How decoded records spell what JSON has no type for. Every format goes through JSON, so that all are read alike.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

use crate::value::civil;

/// A schema could otherwise ask for a number of any length.
const LARGEST_SCALE: i64 = 1000;

pub(super) fn text(text: &str, out: &mut String) {
    *out += &serde_json::Value::from(text).to_string();
}

pub(super) fn bytes(bytes: &[u8], out: &mut String) {
    text(&BASE64_STANDARD.encode(bytes), out)
}

/// What JSON can't hold as a number, such as NaN, is text.
pub(super) fn float(number: impl ToString, out: &mut String) {
    match number.to_string() {
        digits if digits.ends_with(|c: char| c.is_ascii_digit()) => *out += &digits,
        word => text(&word.replace("inf", "Infinity"), out),
    }
}

pub(super) fn decimal(unscaled: BigInt, scale: i64, out: &mut String) -> Option<()> {
    (scale.abs() <= LARGEST_SCALE).then(|| *out += &BigDecimal::new(unscaled, scale).to_plain_string())
}

#[derive(Clone, Copy)]
pub(super) enum Time {
    Date,
    OfDay,
    Local,
    Instant,
}

/// A time that no calendar has stays a number.
pub(super) fn time(kind: Time, count: i64, unit_nanos: i128, out: &mut String) {
    match (civil(i128::from(count) * unit_nanos), kind) {
        (None, _) => *out += &count.to_string(),
        (Some(time), Time::Date) => *out += &format!("\"{}\"", time.date()),
        (Some(time), Time::OfDay) => *out += &format!("\"{}\"", time.time()),
        (Some(time), Time::Local) => *out += &format!("\"{time}\""),
        (Some(time), Time::Instant) => *out += &format!("\"{time}Z\""),
    }
}

pub(super) fn array<T>(
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    write: impl FnMut(T, &mut String) -> Option<()>,
) -> Option<()> {
    enclosed(['[', ']'], items, out, write)
}

pub(super) fn object<K: AsRef<str>, T>(
    fields: impl IntoIterator<Item = (K, T)>,
    out: &mut String,
    mut write: impl FnMut(T, &mut String) -> Option<()>,
) -> Option<()> {
    enclosed(['{', '}'], fields, out, |(name, value), out| {
        text(name.as_ref(), out);
        out.push(':');
        write(value, out)
    })
}

fn enclosed<T>(
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    mut write: impl FnMut(T, &mut String) -> Option<()>,
) -> Option<()> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(','));
        write(item, out)?;
    }
    out.push(close);
    Some(())
}
