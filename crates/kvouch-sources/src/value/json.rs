//! Gives JSON one spelling, whatever the order of its keys, its spaces and its escapes.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::number;

const DEEPEST: usize = 128;

pub(super) fn spelling(text: &str) -> Option<String> {
    spell(serde_json::from_str(text).ok()?, DEEPEST)
}

/// The parts stay raw, since a `Value` would round a long number to a float.
fn spell(raw: &RawValue, depth: usize) -> Option<String> {
    let (text, depth) = (raw.get(), depth.checked_sub(1)?);
    Some(match text.bytes().next()? {
        b'{' => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let field = |(name, value)| Some(format!("{}:{}", Value::String(name), spell(value, depth)?));
            format!("{{{}}}", fields.into_iter().map(field).collect::<Option<Vec<_>>>()?.join(","))
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            format!("[{}]", items.into_iter().map(|item| spell(item, depth)).collect::<Option<Vec<_>>>()?.join(","))
        }
        b'-' | b'0'..=b'9' => number::plain(text)?.normalized().to_plain_string(),
        _ => serde_json::from_str::<Value>(text).ok()?.to_string(),
    })
}
