//! Reads Avro values as Confluent's deserializer does, which takes schemas that the specification does not.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use serde_json::Value;

pub struct AvroSchema {
    /// Each comes after those that it refers to, and the value's own is the last.
    schemas: Vec<Schema>,
}

impl AvroSchema {
    /// `texts` are in the order of `schemas`. None if one is not JSON.
    pub fn parse(texts: &[String]) -> Option<Result<Self, apache_avro::Error>> {
        let tidied = |text: &String| serde_json::from_str(text).ok().map(|schema| tidy(schema).to_string());
        let mut texts: Vec<String> = texts.iter().map(tidied).collect::<Option<_>>()?;
        let own = texts.pop()?;
        Some(Schema::parse_str_with_list(&own, &texts).map(|(own, mut schemas)| {
            schemas.push(own);
            Self { schemas }
        }))
    }

    pub fn decode(&self, mut bytes: &[u8]) -> Option<Value> {
        let builder = GenericDatumReader::builder(self.schemas.last()?);
        let reader = builder.writer_schemata(self.schemas.iter().collect()).ok()?.build().ok()?;
        reader.read_value(&mut bytes).ok().map(to_json)
    }
}

/// Drops what reading does not need and the library would refuse: defaults of the wrong type, hyphens in the names of
/// types, and `uuid` on a string, which Java does not check.
fn tidy(schema: Value) -> Value {
    let Value::Object(parts) = schema else {
        return match schema {
            Value::String(name) => name.replace('-', "_").into(),
            Value::Array(union) => union.into_iter().map(tidy).collect(),
            other => other,
        };
    };
    let is_string = parts.get("type").is_some_and(|kind| kind == "string");
    let part = |(key, value): (String, Value)| {
        let value = match (key.as_str(), value) {
            ("type" | "name" | "namespace" | "items" | "values", value) => tidy(value),
            ("fields", Value::Array(fields)) => {
                let field = |mut field: Value| serde_json::json!({ "name": field["name"].take(), "type": tidy(field["type"].take()) });
                fields.into_iter().filter(Value::is_object).map(field).collect()
            }
            ("logicalType", _) if is_string => return None,
            ("default" | "aliases", _) => return None,
            (_, value) => value,
        };
        Some((key, value))
    };
    Value::Object(parts.into_iter().filter_map(part).collect())
}

/// A field that JSON can't hold, such as NaN, is null and spoils no other.
fn to_json(value: Avro) -> Value {
    match value {
        Avro::Record(fields) => fields.into_iter().map(|(name, value)| (name, to_json(value))).collect(),
        Avro::Map(entries) => entries.into_iter().map(|(name, value)| (name, to_json(value))).collect(),
        Avro::Array(items) => items.into_iter().map(to_json).collect(),
        Avro::Union(_, value) => to_json(*value),
        other => other.try_into().unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The bytes are written by hand from Avro's specification.
    #[test]
    fn nested_references_and_what_only_java_tolerates_are_read() {
        let record = |name: &str, fields: Value| json!({ "type": "record", "name": name, "namespace": "my-shop", "fields": fields });
        let schemas = [
            record("Key", json!([{ "name": "id", "type": "string", "default": null }])),
            record("Head", json!([{ "name": "key", "type": "my-shop.Key" }])),
            record(
                "Order",
                json!([
                    { "name": "score", "type": "double" },
                    { "name": "trace", "type": { "type": "string", "logicalType": "uuid" } },
                    { "name": "head", "type": ["null", "my-shop.Head"], "default": 1 },
                ]),
            ),
        ];
        let schema = AvroSchema::parse(&schemas.map(|schema| schema.to_string())).unwrap().unwrap();
        let bytes = [&f64::NAN.to_le_bytes()[..], &[0, 2, 4], b"a7"].concat();
        assert_eq!(
            schema.decode(&bytes),
            Some(json!({ "score": null, "trace": "", "head": { "key": { "id": "a7" } } }))
        );
    }
}
