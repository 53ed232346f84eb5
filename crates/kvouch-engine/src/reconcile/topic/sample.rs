//! What a few records from both ends of a topic show of its fields.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kvouch_kafka::Visitor;
use kvouch_kafka::records::Record;
use kvouch_sources::json_fields::each_field;
use kvouch_sources::{Decoder, Part, Scratch};

use super::delete_signs::DeleteSign;
use super::origin::plain_name;
use super::renames::Places;

const DEEPEST_FIELD: usize = 4;
/// In seconds since 1970.
const SMALLEST_TIME: u64 = 1_000_000_000;
/// The plain names of the fields that may order a key's records.
pub(super) const VERSION_NAMES: [&str; 9] =
    ["version", "revision", "rev", "seq", "sequence", "updatedat", "modifiedat", "lastmodified", "eventtime"];

#[derive(Default)]
pub(super) struct Sample {
    /// The names as they are written, by their plain forms.
    pub value_fields: BTreeMap<String, String>,
    pub key_fields: BTreeMap<String, String>,
    pub headers: BTreeMap<String, String>,
    /// Those with a value, and no sign of a delete.
    pub records: Vec<Places>,
    /// By the plain name of a field: the magnitudes of its whole numbers, and how many records have its value as their key.
    magnitudes: BTreeMap<String, Vec<u64>>,
    same_as_key: BTreeMap<String, u64>,
    /// By Kafka key and field, the last version in this range of offsets; and the fields in which one has gone back.
    versions: BTreeMap<(String, String), i128>,
    pub receding_fields: BTreeSet<String>,
    /// Keys that are no objects, and those of them that are not numbers either.
    pub plain_keys: u64,
    pub text_keys: u64,
    pub decoded: u64,
    pub undecodable: u64,
}

impl Sample {
    pub fn add(&mut self, other: Self) {
        self.value_fields.extend(other.value_fields);
        self.key_fields.extend(other.key_fields);
        self.records.extend(other.records);
        self.headers.extend(other.headers);
        self.receding_fields.extend(other.receding_fields);
        other
            .magnitudes
            .into_iter()
            .for_each(|(field, magnitudes)| self.magnitudes.entry(field).or_default().extend(magnitudes));
        other.same_as_key.into_iter().for_each(|(field, count)| *self.same_as_key.entry(field).or_default() += count);
        self.plain_keys += other.plain_keys;
        self.text_keys += other.text_keys;
        self.decoded += other.decoded;
        self.undecodable += other.undecodable;
    }

    /// The field with the column's name, in its own spelling if the records have that.
    pub fn field_for<'a>(&'a self, column: &'a str) -> Option<&'a str> {
        let alike = self.value_fields.get(&plain_name(column))?;
        Some(if self.records.iter().any(|record| record.has_field(column)) { column } else { alike })
    }

    pub fn median_magnitude(&self, field: &str) -> Option<u64> {
        let mut magnitudes = self.magnitudes.get(&plain_name(field))?.clone();
        magnitudes.sort_unstable();
        magnitudes.get(magnitudes.len() / 2).copied()
    }

    /// Whether the field has whole numbers that are neither flags nor times.
    pub fn is_counter(&self, field: &str) -> bool {
        self.magnitudes.get(field).is_some_and(|all| all.iter().any(|size| (2..SMALLEST_TIME).contains(size)))
    }

    /// Whether each value of the field is a number, perhaps in quotes.
    pub fn has_only_numbers(&self, field: &str) -> bool {
        let mut values = self.records.iter().flat_map(|record| record.values_under(field));
        values.all(|(depth, json)| depth == 1 && json.trim_matches('"').parse::<f64>().is_ok())
    }

    /// Whether the records are keyed by this field's value.
    pub fn is_keyed_by(&self, field: &str) -> bool {
        self.same_as_key.get(&plain_name(field)) == Some(&self.decoded)
    }
}

fn note_magnitudes(path: &str, json: &str, magnitudes: &mut BTreeMap<String, Vec<u64>>) {
    if json.starts_with('{') && path.matches('/').count() < DEEPEST_FIELD {
        each_field(json, |name, value| note_magnitudes(&format!("{path}/{}", plain_name(name)), value, magnitudes));
    } else if let Some(number) = json.trim_matches('"').parse::<i64>().ok().filter(|number| *number != 0) {
        magnitudes.entry(path.into()).or_default().push(number.unsigned_abs());
    }
}

pub(super) struct Sampler(pub Arc<Decoder>, pub Sample);

impl Visitor for Sampler {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let (Self(decoder, sample), scratch) = (self, &mut Scratch::default());
        let note = |json: &str, fields: &mut BTreeMap<_, _>| {
            each_field(json, |name, _| drop(fields.insert(plain_name(name), name.into())))
        };
        let key = decoder.json(record, Part::Key, scratch).map(String::from);
        if record.key.is_some() && !key.as_deref().is_some_and(|key| note(key, &mut sample.key_fields)) {
            sample.plain_keys += 1;
            sample.text_keys +=
                u64::from(key.as_deref().is_some_and(|key| key.trim_matches('"').parse::<i128>().is_err()));
        }
        let (mut places, mut is_delete) = (Places::default(), false);
        for (name, value) in record.headers() {
            let name = String::from_utf8_lossy(name);
            places.add_header(&name, value.unwrap_or_default());
            sample.headers.insert(plain_name(&name), name.into());
        }
        let note_field = |name: &str, value: &str| {
            is_delete |= DeleteSign::of(name).given_by(value).is_some_and(DeleteSign::is_proof);
            places.add_field(vec![name.into()], value);
            let (plain, value) = (plain_name(name), value.trim_matches('"'));
            note_magnitudes(&plain, value, &mut sample.magnitudes);
            if key.as_deref().is_some_and(|key| key.trim_matches('"') == value) {
                *sample.same_as_key.entry(plain.clone()).or_default() += 1;
            }
            let version =
                || value.parse().ok().or_else(|| Some(value.parse::<jiff::Timestamp>().ok()?.as_nanosecond()));
            if let Some((key, version)) =
                key.clone().filter(|_| VERSION_NAMES.contains(&&*plain) && !aborted).zip(version())
                && sample.versions.insert((key, plain.clone()), version) > Some(version)
            {
                sample.receding_fields.insert(name.into());
            }
            sample.value_fields.insert(plain, name.into());
        };
        match decoder.json(record, Part::Value, scratch).is_some_and(|value| each_field(value, note_field)) {
            true => {
                sample.decoded += 1;
                sample.records.extend((!is_delete).then_some(places));
            }
            false if record.value.is_some() => sample.undecodable += 1,
            // A key's versions may begin again after its tombstone.
            false => sample.versions.retain(|(own, _), _| Some(own) != key.as_ref()),
        }
    }
}
