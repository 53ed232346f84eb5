//! What a few records from both ends of a topic show of its fields.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_kafka::Visitor;
use kvouch_kafka::records::Record;
use kvouch_sources::json_fields::each_field;
use kvouch_sources::{Decoder, Part, Scratch};

use super::origin::plain_name;

#[derive(Default)]
pub(super) struct Sample {
    /// The names as they are written, by their plain forms.
    pub value_fields: BTreeMap<String, String>,
    pub key_fields: BTreeMap<String, String>,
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
        self.plain_keys += other.plain_keys;
        self.text_keys += other.text_keys;
        self.decoded += other.decoded;
        self.undecodable += other.undecodable;
    }
}

pub(super) struct Sampler(pub Arc<Decoder>, pub Sample);

impl Visitor for Sampler {
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        let (Self(decoder, sample), scratch) = (self, &mut Scratch::default());
        let note = |json: &str, fields: &mut BTreeMap<_, _>| {
            each_field(json, |name, _| drop(fields.insert(plain_name(name), name.into())))
        };
        let key = decoder.json(record, Part::Key, scratch).map(String::from);
        if record.key.is_some() && !key.as_deref().is_some_and(|key| note(key, &mut sample.key_fields)) {
            sample.plain_keys += 1;
            sample.text_keys += u64::from(key.is_some_and(|key| key.trim_matches('"').parse::<i128>().is_err()));
        }
        match decoder.json(record, Part::Value, scratch).is_some_and(|value| note(value, &mut sample.value_fields)) {
            true => sample.decoded += 1,
            false => sample.undecodable += u64::from(record.value.is_some()),
        }
    }
}
