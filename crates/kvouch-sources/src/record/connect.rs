//! Takes a value out of the envelope in which Kafka Connect's JSON converter sends it with its schema.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::num_bigint::BigInt;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::logical::{self, Time};
use crate::value::DAY;

const PREFIXES: [&str; 2] = ["org.apache.kafka.connect.data.", "io.debezium."];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    #[serde(borrow)]
    schema: &'a RawValue,
    #[serde(borrow)]
    payload: &'a RawValue,
}

/// None unless it is an envelope. `scratch` is used where the schema has logical types.
pub(super) fn unwrapped<'a>(json: &'a str, scratch: &'a mut String) -> Option<&'a str> {
    let first = json.trim_ascii_start().strip_prefix('{')?.trim_ascii_start();
    (first.starts_with("\"schema\"") || first.starts_with("\"payload\"")).then_some(())?;
    let Envelope { schema, payload } = serde_json::from_str(json).ok()?;
    (schema.get() == "null" || schema.get().contains("\"type\"")).then_some(())?;
    if !PREFIXES.iter().any(|prefix| schema.get().contains(prefix)) {
        return Some(payload.get());
    }
    scratch.clear();
    write(payload, &serde_json::from_str(schema.get()).ok()?, scratch).map(|()| &**scratch)
}

fn write(value: &RawValue, schema: &Value, out: &mut String) -> Option<()> {
    let (json, name) = (value.get(), schema["name"].as_str().unwrap_or_default());
    let name =
        PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or_default().trim_start_matches("time.");
    let unscaled = |text: &str| Some(BigInt::from_signed_bytes_be(&BASE64_STANDARD.decode(text).ok()?));
    let time = match name {
        "Date" => Some((Time::Date, DAY)),
        "Time" => Some((Time::OfDay, 1_000_000)),
        "MicroTime" => Some((Time::OfDay, 1000)),
        "NanoTime" => Some((Time::OfDay, 1)),
        "Timestamp" => Some((Time::Instant, 1_000_000)),
        "MicroTimestamp" => Some((Time::Instant, 1000)),
        "NanoTimestamp" => Some((Time::Instant, 1)),
        _ => None,
    };
    match (json.as_bytes().first()?, time.zip(json.parse().ok())) {
        (_, Some(((kind, unit), count))) => logical::time(kind, count, unit, out),
        (b'"', _) if name == "Decimal" => {
            let scale = schema["parameters"]["scale"].as_str()?.parse().ok()?;
            logical::decimal(unscaled(&serde_json::from_str::<String>(json).ok()?)?, scale, out)?
        }
        (b'{', _) if name == "data.VariableScaleDecimal" => {
            let parts: Value = serde_json::from_str(json).ok()?;
            logical::decimal(unscaled(parts["value"].as_str()?)?, parts["scale"].as_i64()?, out)?
        }
        (b'{', _) if schema["fields"].is_array() || schema["values"].is_object() => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            let declared =
                |name: &str| schema["fields"].as_array().into_iter().flatten().find(|field| field["field"] == name);
            let fields =
                fields.iter().map(|(name, value)| (name, (*value, declared(name).unwrap_or(&schema["values"]))));
            logical::object(fields, out, |(value, schema), out| write(value, schema, out))?
        }
        (b'[', _) if schema["items"].is_object() => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            logical::array(items, out, |item, out| write(item, &schema["items"], out))?
        }
        _ => *out += json,
    }
    Some(())
}
