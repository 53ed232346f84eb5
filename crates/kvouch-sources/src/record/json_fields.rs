//! Finds the fields of a JSON object without building it, and without rounding a number.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::value::Scalar;

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct Fields<F>(F);

impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Fields<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'a>>(mut self, mut fields: A) -> Result<(), A::Error> {
        while let Some((Name(name), value)) = fields.next_entry::<_, &RawValue>()? {
            self.0(&name, value.get());
        }
        Ok(())
    }
}

/// Shows each field's name and JSON. Returns whether the whole is a valid object.
#[inline]
pub fn each_field<'a>(json: &'a str, visit: impl FnMut(&str, &'a str)) -> bool {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_map(Fields(visit)).and_then(|()| parser.end()).is_ok()
}

/// The JSON at a path of names and indexes.
pub fn nested<'a>(json: &'a str, path: &[String]) -> Option<&'a str> {
    path.iter().try_fold(json, |json, step| match json.starts_with('[') {
        true => Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(step.parse::<usize>().ok()?)?.get()),
        // What is inside nothing is nothing.
        false if json == "null" => Some(json),
        false => {
            let mut found = None;
            each_field(json, |name, value| found = (name == step).then_some(value).or(found));
            found
        }
    })
}

/// `json` is one valid value. `scratch` takes a text that has escapes.
#[inline]
pub fn scalar<'a>(json: &'a str, scratch: &'a mut String) -> Scalar<'a> {
    match json.as_bytes() {
        [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => Scalar::Text(&json[1..json.len() - 1]),
        [b'"', ..] => serde_json::from_str(json).map_or(Scalar::Json(json), |text| {
            *scratch = text;
            Scalar::Text(scratch)
        }),
        [b'{' | b'[', ..] => Scalar::Json(json),
        b"null" => Scalar::Null,
        b"true" | b"false" => Scalar::Boolean(json == "true"),
        _ => Scalar::Number(json),
    }
}
