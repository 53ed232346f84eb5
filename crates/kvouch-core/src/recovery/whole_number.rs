//! Reads a whole number as people and spreadsheets write one: `7`, `"7"` or `7.0`.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// From here on, a float has lost digits.
const FIRST_INEXACT: f64 = (1u64 << 53) as f64;

pub(super) fn whole_number(value: &Value) -> Option<u64> {
    let exact =
        |number: f64| (number.fract() == 0.0 && (0.0..FIRST_INEXACT).contains(&number)).then_some(number as u64);
    let in_text = |text: &str| {
        let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
        whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
    };
    value.as_u64().or_else(|| exact(value.as_f64()?)).or_else(|| in_text(value.as_str()?))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>, T: TryFrom<u64>>(deserializer: D) -> Result<T, D::Error> {
    let number = whole_number(&Value::deserialize(deserializer)?).and_then(|number| number.try_into().ok());
    number.ok_or_else(|| D::Error::custom("this must be a whole number from 0"))
}
