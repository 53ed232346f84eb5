//! Reads Avro values as Confluent's deserializer does, which takes schemas that the specification does not.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value as Avro;
use serde_json::Value;

use super::logical::{self, Time};
use crate::value::DAY;

struct Resolved<'a> {
    reader: GenericDatumReader<'a>,
    names: NamesRef<'a>,
}

self_cell::self_cell!(
    pub struct AvroSchema {
        // Each comes after those that it refers to, and the value's own is the last.
        owner: Vec<Schema>,
        #[covariant]
        dependent: Resolved,
    }
);

impl AvroSchema {
    /// `texts` are in the order of the schemas. None if one is not JSON.
    pub fn parse(texts: &[String]) -> Option<Result<Self, apache_avro::Error>> {
        let tidied = |text: &String| serde_json::from_str(text).ok().map(|schema| tidy(schema).to_string());
        let mut texts: Vec<String> = texts.iter().map(tidied).collect::<Option<_>>()?;
        let own = texts.pop()?;
        Some(Schema::parse_str_with_list(&own, &texts).and_then(|(own, mut schemas)| {
            schemas.push(own);
            Self::try_new(schemas, |all| {
                let reader =
                    GenericDatumReader::builder(&all[all.len() - 1]).writer_schemata(all.iter().collect())?.build()?;
                Ok(Resolved {
                    reader,
                    names: ResolvedSchema::new_with_schemata(all.iter().collect())?.get_names().clone(),
                })
            })
        }))
    }

    /// Appends the value as JSON.
    pub fn decode(&self, mut bytes: &[u8], out: &mut String) -> Option<()> {
        let Resolved { reader, names } = self.borrow_dependent();
        write(reader.read_value(&mut bytes).ok()?, self.borrow_owner().last()?, names, out)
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

/// Only the schema knows a decimal's scale, so it is followed beside the value.
fn write(value: Avro, schema: &Schema, names: &NamesRef<'_>, out: &mut String) -> Option<()> {
    const MILLI: i128 = 1_000_000;
    let schema = if let Schema::Ref { name } = schema { names.get(name)? } else { schema };
    match (value, schema) {
        (Avro::Record(fields), Schema::Record(record)) => {
            let fields =
                fields.into_iter().zip(&record.fields).map(|((name, value), own)| (name, (value, &own.schema)));
            logical::object(fields, out, |(value, schema), out| write(value, schema, names, out))?
        }
        (Avro::Map(entries), Schema::Map(map)) => {
            logical::object(entries, out, |value, out| write(value, &map.types, names, out))?
        }
        (Avro::Array(items), Schema::Array(array)) => {
            logical::array(items, out, |item, out| write(item, &array.items, names, out))?
        }
        (Avro::Union(index, value), Schema::Union(union)) => {
            write(*value, union.variants().get(index as usize)?, names, out)?
        }
        (Avro::Decimal(unscaled), Schema::Decimal(decimal)) => {
            logical::decimal(unscaled.into(), decimal.scale.try_into().ok()?, out)?
        }
        (Avro::BigDecimal(number), _) => {
            let (unscaled, scale) = number.into_bigint_and_exponent();
            logical::decimal(unscaled, scale, out)?
        }
        (Avro::Float(number), _) => logical::float(f64::from(number), out),
        (Avro::Double(number), _) => logical::float(number, out),
        (Avro::Bytes(bytes) | Avro::Fixed(_, bytes), _) => logical::bytes(&bytes, out),
        (Avro::Date(days), _) => logical::time(Time::Date, days.into(), DAY, out),
        (Avro::TimeMillis(count), _) => logical::time(Time::OfDay, count.into(), MILLI, out),
        (Avro::TimeMicros(count), _) => logical::time(Time::OfDay, count, 1000, out),
        (Avro::TimestampMillis(count), _) => logical::time(Time::Instant, count, MILLI, out),
        (Avro::TimestampMicros(count), _) => logical::time(Time::Instant, count, 1000, out),
        (Avro::TimestampNanos(count), _) => logical::time(Time::Instant, count, 1, out),
        (Avro::LocalTimestampMillis(count), _) => logical::time(Time::Local, count, MILLI, out),
        (Avro::LocalTimestampMicros(count), _) => logical::time(Time::Local, count, 1000, out),
        (Avro::LocalTimestampNanos(count), _) => logical::time(Time::Local, count, 1, out),
        (other, _) => *out += &Value::try_from(other).ok()?.to_string(),
    }
    Some(())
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
        let mut decoded = String::new();
        schema.decode(&bytes, &mut decoded).unwrap();
        assert_eq!(decoded, r#"{"score":"NaN","trace":"","head":{"key":{"id":"a7"}}}"#);
    }
}
