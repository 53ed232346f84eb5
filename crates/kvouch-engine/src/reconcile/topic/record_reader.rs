//! Takes the mapped values out of a record, each in its column's spelling.

use std::ops::Range;

use kvouch_core::reconcile::{Content, Mode};
use kvouch_kafka::records::Record;
use kvouch_sources::connect::debezium;
use kvouch_sources::json_fields::{each_field, nested, scalar};
use kvouch_sources::value::{ColumnType, Packed, Scalar, Tag, Type};
use kvouch_sources::{Decoder, Part, Scratch};

use super::delete_signs::DeleteSign;
use super::field_index::FieldIndex;
use super::filter_uses::FilterUses;
use super::origin::plain_name;
use super::{MappedColumn, Mapping, Origin};

/// One record, with its value decoded.
pub(super) struct RecordReader<'a> {
    pub mapping: &'a Mapping,
    pub decoder: &'a Decoder,
    pub record: &'a Record<'a>,
    pub partition: i32,
    pub content: Content,
    /// Whether the value is an object that reports a delete. It may still name the row, and have a version.
    pub reports_delete: bool,
    pub json: &'a str,
    pub index: &'a FieldIndex,
    pub key_scratch: &'a mut Scratch,
    pub text: &'a mut String,
}

fn spell(one: &MappedColumn, value: Scalar<'_>, out: &mut Vec<u8>) {
    let scaled = one.factor.as_ref().and_then(|factor| match value {
        Scalar::Number(number) | Scalar::Text(number) => factor.times(number),
        Scalar::Whole(number) => factor.times(&number.to_string()),
        _ => None,
    });
    one.column.declared.spell(scaled.as_deref().map_or(value, Scalar::Number), out)
}

/// As `nested`, but a name may be spelt otherwise. A value that is no object where one belongs is returned, and so differs.
fn inner<'a>(json: &'a str, path: &[String]) -> Option<&'a str> {
    let step = |json: &'a str, name: &String| {
        let mut found = nested(json, std::slice::from_ref(name));
        let is_index = json.starts_with('[') && name.parse::<usize>().is_ok();
        if found.is_none()
            && !is_index
            && !each_field(json, |own, value| found = found.or((plain_name(own) == plain_name(name)).then_some(value)))
        {
            return Some(json);
        }
        found
    };
    path.iter().try_fold(json, step)
}

pub(super) fn position_among(wanted: &[String], value: Packed<'_>) -> Option<usize> {
    let is_it =
        |one: &String| one.as_bytes().eq_ignore_ascii_case(value.bytes) || (value.is_nothing() && one == "null");
    // JSON may write 1 as 1.0.
    let whole = value.bytes.strip_suffix(b".0").filter(|_| value.tag == Tag::Converted);
    wanted.iter().position(|one| is_it(one) || whole == Some(one.as_bytes()))
}

/// Text, or a number as Java's serializers write one.
fn raw<'a>(bytes: &'a [u8], declared: &ColumnType) -> Scalar<'a> {
    let is_binary = declared.kind.is_number() && !bytes.iter().all(u8::is_ascii_graphic);
    let whole = bytes.try_into().map(i64::from_be_bytes).or(bytes.try_into().map(|int| i32::from_be_bytes(int).into()));
    whole
        .ok()
        .filter(|_| is_binary)
        .map_or_else(|| str::from_utf8(bytes).map_or(Scalar::Bytes(bytes), Scalar::Text), Scalar::Whole)
}

impl RecordReader<'_> {
    /// Appends a column's value, and returns whether the record has one.
    #[inline]
    pub fn put(&mut self, column: usize, out: &mut Vec<u8>) -> bool {
        let (one, is_key) = (&self.mapping.columns[column], column < self.mapping.key_columns);
        let write = |value: Scalar<'_>, out: &mut Vec<u8>| spell(one, value, out);
        let is_found = match (&one.given, self.field(column)) {
            (None, Some(field)) => {
                let json = &self.json[field];
                match one.has_packed_decimals.then(|| debezium::decimal(json, one.column.declared.scale)).flatten() {
                    Some(number) => write(Scalar::Number(&number), out),
                    None if debezium::is_placeholder(json) => Packed::ABSENT.put(out),
                    None => write(scalar(json, self.text), out),
                }
                Some(())
            }
            (None, None) if matches!(one.found, None | Some(Origin::Value(_))) => one
                .fallback
                .as_ref()
                .and_then(|origin| self.with(origin, column, &one.column.declared, |value| write(value, out))),
            (None, None)
                if is_key && self.mapping.mode != Mode::Multiset && matches!(one.found, Some(Origin::Key(_))) =>
            {
                None
            }
            (given, _) => given
                .as_ref()
                .or(one.found.as_ref())
                .and_then(|origin| self.with(origin, column, &one.column.declared, |value| write(value, out))),
        };
        let may_be_in_key =
            is_key && (one.given.is_none() || self.content != Content::Value) && self.mapping.mode != Mode::Multiset;
        let is_found = is_found.is_some() || (may_be_in_key && self.put_from_key(column, out));
        if !is_found {
            Packed::ABSENT.put(out);
        }
        is_found
    }

    fn field(&self, reader: usize) -> Option<Range<usize>> {
        let names_row =
            self.reports_delete && (reader < self.mapping.key_columns || Some(reader) == self.mapping.version);
        let found = self.index.found.get(reader).filter(|_| self.content == Content::Value || names_row)?.clone();
        found.filter(|range| !names_row || self.json[range.clone()] != *"null")
    }

    pub fn has_key_in_value(&self) -> bool {
        (0..self.mapping.key_columns).all(|column| self.field(column).is_some())
    }

    /// Takes the record for a delete if its fields say that it is one. Returns whether that is a guess.
    pub fn look_for_delete(&mut self, uses: &mut FilterUses) -> bool {
        let (mapping, first) = (self.mapping, self.mapping.columns.len() + self.mapping.filter.len());
        let (has_sign, mut is_named) = (self.index.delete_sign.is_some_and(DeleteSign::is_proof), false);
        for (index, (origin, wanted)) in mapping.delete_when.iter().enumerate() {
            let packed = self.text_at(origin, first + index);
            let Some(value) = Packed::take(&mut &packed[..]) else { continue };
            let found = position_among(wanted, value);
            uses.note(index, wanted, found, value.bytes);
            if found.is_none() {
                uses.note_variants(index, wanted, value.bytes);
            }
            is_named |= found.is_some();
        }
        let is_delete = has_sign || is_named;
        (self.reports_delete, self.content) = (is_delete, if is_delete { Content::Delete } else { self.content });
        has_sign && !is_named
    }

    /// Whether a record that is taken for a value has a field or a header that suggests a delete.
    pub fn may_be_delete(&self) -> bool {
        let is_sign = |(name, value): (&[u8], Option<&[u8]>)| {
            Some(DeleteSign::of(str::from_utf8(name).ok()?).is_in(str::from_utf8(value?).ok()?))
        };
        self.index.delete_sign.is_some() || self.record.headers().filter_map(is_sign).any(|is_set| is_set)
    }

    /// Packed, and empty if the record has nothing there.
    fn text_at(&mut self, origin: &Origin, reader: usize) -> Vec<u8> {
        let (text, mut packed) = (&ColumnType::from(Type::Text), Vec::new());
        self.with(origin, reader, text, |value| text.spell(value, &mut packed));
        packed
    }

    /// Appends the value that the record's own key has for one of the key's columns.
    pub fn put_from_key(&mut self, column: usize, out: &mut Vec<u8>) -> bool {
        let (one, is_alone) = (&self.mapping.columns[column], self.mapping.key_columns == 1);
        let (mut named, mut fields) = (None, Vec::new());
        let field = if let Some(Origin::Value(path)) = &one.found { path.last() } else { None };
        let names = [Some(&one.column.name), field].map(|name| name.map(|name| plain_name(name)));
        let is_object = self.decoder.json(self.record, Part::Key, self.key_scratch).is_some_and(|json| {
            json.starts_with('{')
                && each_field(json, |name, value| {
                    named = names.contains(&Some(plain_name(name))).then(|| value.to_owned()).or(named.take());
                    fields.push(value.to_owned());
                })
        });
        match named.or(fields.pop().filter(|_| is_alone && fields.is_empty())) {
            Some(json) if is_object => {
                spell(one, scalar(&json, self.text), out);
                Some(())
            }
            _ if is_alone && !is_object => {
                self.with(&Origin::Key(Vec::new()), column, &one.column.declared, |value| spell(one, value, out))
            }
            _ => None,
        }
        .is_some()
    }

    /// `reader` is the index of the column, or of the condition after the columns.
    fn with<T>(
        &mut self,
        origin: &Origin,
        reader: usize,
        declared: &ColumnType,
        take: impl FnOnce(Scalar<'_>) -> T,
    ) -> Option<T> {
        let record = self.record;
        let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        Some(take(match origin {
            Origin::Value(path) if path.is_empty() && self.content != Content::Value => return None,
            Origin::Value(path) if path.is_empty() && is_json(self.json) => scalar(self.json.trim(), self.text),
            Origin::Value(path) if path.is_empty() => Scalar::Text(self.json),
            Origin::Value(path) => scalar(inner(&self.json[self.field(reader)?], &path[1..])?, self.text),
            Origin::Key(path) => match self.decoder.json(record, Part::Key, self.key_scratch) {
                json if !path.is_empty() => scalar(nested(json?, path)?, self.text),
                Some(json) if json.starts_with('"') && is_json(json) => scalar(json, self.text),
                Some(text) if Some(text.as_bytes()) != record.key => Scalar::Text(text),
                _ => raw(record.key?, declared),
            },
            Origin::Header(name) => {
                let is_alike = |own: &[u8]| str::from_utf8(own).is_ok_and(|own| plain_name(own) == plain_name(name));
                let exact = record.headers().filter(|header| header.0 == name.as_bytes()).last();
                let header = exact.or_else(|| record.headers().filter(|header| is_alike(header.0)).last())?;
                header.1.map_or(Scalar::Null, |bytes| raw(bytes, declared))
            }
            Origin::Topic => Scalar::Text(&self.mapping.topic),
            Origin::Partition => Scalar::Whole(self.partition.into()),
            Origin::Offset => Scalar::Whole(record.offset.to_wire()),
            Origin::Timestamp => Scalar::Whole(record.wire_timestamp),
        }))
    }

    /// A field that no column or filter reads, and that has one of the values at some depth. Truth values say too little.
    fn unread_field_with(&self, wanted: &[String]) -> Option<String> {
        fn has(json: &str, wanted: &[String]) -> bool {
            let mut is_found = !matches!(json, "true" | "false" | "0" | "1")
                && wanted.iter().any(|one| one.eq_ignore_ascii_case(json.trim_matches('"')));
            if json.starts_with('{') {
                each_field(json, |_, value| is_found |= has(value, wanted));
            }
            is_found
        }
        let mut found = None;
        each_field(self.json, |name, value| {
            if self.index.is_unread(name) && has(value, wanted) {
                found = Some(name.into());
            }
        });
        found
    }

    /// A delete passes every filter on the value's fields, as a tombstone has none.
    pub fn passes_filter(&mut self, uses: &mut FilterUses) -> bool {
        let mapping = self.mapping;
        mapping.filter.iter().enumerate().all(|(index, (origin, wanted))| {
            let packed = self.text_at(origin, mapping.columns.len() + index);
            let Some(value) = Packed::take(&mut &packed[..]) else {
                let passes = self.content != Content::Value || wanted.iter().any(|one| one == "null");
                uses.without_field += u64::from(!passes);
                if !passes && !uses.other_fields.contains_key(&index) {
                    uses.other_fields.extend(self.unread_field_with(wanted).map(|field| (index, field)));
                }
                return passes;
            };
            let found = position_among(wanted, value);
            uses.note(index, wanted, found, value.bytes);
            found.is_some()
        })
    }
}
