//! Does to a record's key and value, as JSON, what a connector's transforms do.

use kvouch_kafka::records::Record;

use super::debezium::is_envelope;
use super::object::{Object, quoted};
use crate::Part;

/// A key or a value that is not JSON is its text. A tombstone has no value.
#[derive(Debug, Default, PartialEq)]
pub struct Message {
    pub key: Option<String>,
    pub value: Option<String>,
    /// The value's fields that a list has dropped.
    pub left_out: Vec<String>,
    /// The names in a list of the fields to keep that the value lacks.
    pub not_found: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Kept,
    /// A `Filter` has dropped it.
    Filtered,
    /// It is a delete, which the connector does not apply.
    IgnoredDelete,
    /// It is about no row, or repeats a delete.
    Dropped,
}

/// What becomes of Debezium's event for a delete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Deletes {
    Tombstone,
    Drop,
    /// The row as it was, with `__deleted`.
    Rewrite,
}

#[derive(Debug, Clone)]
pub(super) enum Step {
    /// `added` has each of the envelope's fields that is kept, with its new name.
    Unwrap {
        deletes: Deletes,
        added: Vec<(String, String)>,
    },
    /// Makes a tombstone of an unwrapped delete, and takes Debezium's own fields off any other record.
    Unmark,
    Replace {
        part: Part,
        include: Vec<String>,
        exclude: Vec<String>,
        renames: Vec<(String, String)>,
    },
    Flatten(Part, String),
    Extract(Part, Vec<String>),
    Hoist(Part, String),
    Insert(Part, String, String),
    Mask(Part, Vec<String>, Option<String>),
    ValueToKey(Vec<String>),
    /// A sink takes these columns from the key, or all the key's fields if none is named.
    KeyToValue(Vec<String>),
    Drop(Fate),
}

/// Which records a step applies to. A `false` negates the predicate.
#[derive(Debug, Clone)]
pub(super) enum Condition {
    Always,
    IsTombstone(bool),
    HasHeader(String, bool),
}

#[derive(Debug, Clone, Default)]
pub struct Transforms {
    pub(super) steps: Vec<(Condition, Step)>,
    /// Whether Debezium's event for a truncate empties the table.
    pub applies_truncates: bool,
}

impl Transforms {
    /// Makes a row or a tombstone of each of Debezium's events.
    pub fn of_change_events() -> Self {
        let steps = [Step::Unwrap { deletes: Deletes::Tombstone, added: Vec::new() }, Step::Unmark];
        Self { steps: steps.map(|step| (Condition::Always, step)).into(), applies_truncates: true }
    }

    /// `record` has the message's headers.
    pub fn apply(&self, message: &mut Message, record: &Record<'_>) -> Fate {
        self.apply_with(message, |name| record.headers().any(|(own, _)| own == name.as_bytes()))
    }

    pub(super) fn apply_with(&self, message: &mut Message, has_header: impl Fn(&str) -> bool) -> Fate {
        for (condition, step) in &self.steps {
            let applies = match condition {
                Condition::Always => true,
                Condition::IsTombstone(wanted) => message.value.is_none() == *wanted,
                Condition::HasHeader(name, wanted) => has_header(name) == *wanted,
            };
            match if applies { step.apply(message) } else { Fate::Kept } {
                Fate::Kept => {}
                fate => return fate,
            }
        }
        Fate::Kept
    }
}

impl Message {
    fn part(&mut self, part: Part) -> &mut Option<String> {
        match part {
            Part::Key => &mut self.key,
            Part::Value => &mut self.value,
        }
    }

    /// What is no object stays as it is.
    fn edit(&mut self, part: Part, edit: impl FnOnce(&mut Object)) {
        if let Some(mut object) = self.part(part).as_deref().and_then(Object::parse) {
            edit(&mut object);
            *self.part(part) = Some(object.to_json());
        }
    }
}

fn as_json(text: &str) -> String {
    if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() { text.into() } else { quoted(text) }
}

fn flatten(prefix: &str, object: Object, delimiter: &str, flat: &mut Object) {
    for (name, json) in object.0 {
        match Object::parse(&json) {
            Some(inner) => flatten(&format!("{prefix}{name}{delimiter}"), inner, delimiter, flat),
            None => flat.0.push((format!("{prefix}{name}"), json)),
        }
    }
}

fn masked(json: &str, replacement: Option<&String>) -> String {
    match (json.bytes().next(), replacement) {
        (Some(b'n'), _) => json.into(),
        (_, Some(replacement)) => quoted(replacement),
        (Some(b'"'), _) => "\"\"".into(),
        (Some(b't' | b'f'), _) => "false".into(),
        (Some(b'['), _) => "[]".into(),
        (Some(b'{'), _) => "{}".into(),
        _ => "0".into(),
    }
}

fn unwrap(message: &mut Message, deletes: Deletes, added: &[(String, String)]) -> Fate {
    let Some(envelope) = message.value.as_deref().and_then(Object::parse).filter(is_envelope) else {
        return Fate::Kept;
    };
    let is_delete = envelope.word("op") == Some("d");
    let row = envelope.get(if is_delete { "before" } else { "after" });
    match (is_delete, deletes, row.and_then(Object::parse)) {
        (true, Deletes::Drop, _) => return Fate::IgnoredDelete,
        (true, Deletes::Tombstone, _) => {
            (message.key, message.value) = (message.key.take().or(row.map(String::from)), None)
        }
        (_, _, None) => return Fate::Dropped,
        (_, _, Some(mut row)) => {
            let source = envelope.get("source").and_then(Object::parse).unwrap_or_default();
            for (field, name) in added {
                let found = envelope.get(field).or(source.get(field.trim_start_matches("source.")));
                row.set(name, found.unwrap_or("null").into());
            }
            if deletes == Deletes::Rewrite {
                row.set("__deleted", format!("\"{is_delete}\""));
            }
            message.value = Some(row.to_json());
        }
    }
    Fate::Kept
}

impl Step {
    fn apply(&self, message: &mut Message) -> Fate {
        match self {
            Self::Drop(fate) => return *fate,
            Self::Unwrap { deletes, added } => return unwrap(message, *deletes, added),
            Self::Unmark => match message.value.as_deref().and_then(Object::parse) {
                Some(row) if row.word("__deleted") == Some("true") || row.word("__op") == Some("d") => {
                    (message.key, message.value) = (message.key.take().or(message.value.take()), None)
                }
                _ => message.edit(Part::Value, |row| row.0.retain(|(name, _)| !name.starts_with("__"))),
            },
            Self::Replace { part, include, exclude, renames } => {
                let (mut left_out, mut not_found) = (Vec::new(), Vec::new());
                message.edit(*part, |object| {
                    not_found
                        .extend(include.iter().filter(|name| object.0.iter().all(|(own, _)| own != *name)).cloned());
                    let is_dropped =
                        |name: &String| exclude.contains(name) || (!include.is_empty() && !include.contains(name));
                    left_out.extend(object.0.extract_if(.., |(name, _)| is_dropped(name)).map(|(name, _)| name));
                    for (name, _) in &mut object.0 {
                        *name = renames.iter().find(|(old, _)| old == name).map_or(&*name, |(_, new)| new).clone();
                    }
                });
                if *part == Part::Value {
                    message.left_out.extend(left_out);
                    message.not_found.extend(not_found);
                }
            }
            Self::Flatten(part, delimiter) => {
                message.edit(*part, |object| flatten("", std::mem::take(object), delimiter, object))
            }
            Self::Extract(part, path) => {
                if let Some(json) = message.part(*part).take_if(|json| Object::parse(json).is_some()) {
                    let found = crate::json_fields::nested(&json, path).filter(|found| *found != "null");
                    *message.part(*part) = found.map(String::from);
                }
            }
            Self::Hoist(part, name) => {
                let inner = message.part(*part).take().map(|text| as_json(&text));
                *message.part(*part) = inner.map(|json| Object(vec![(name.clone(), json)]).to_json());
            }
            Self::Insert(part, name, text) => message.edit(*part, |object| object.set(name, quoted(text))),
            Self::Mask(part, names, replacement) => message.edit(*part, |object| {
                let chosen = object.0.iter_mut().filter(|(name, _)| names.contains(name));
                chosen.for_each(|(_, json)| *json = masked(json, replacement.as_ref()));
            }),
            Self::ValueToKey(names) => {
                if let Some(mut value) = message.value.as_deref().and_then(Object::parse) {
                    value.0.retain(|(name, _)| names.contains(name));
                    message.key = Some(value.to_json());
                }
            }
            Self::KeyToValue(names) => {
                let fields = match (message.key.as_deref().map(|key| (key, Object::parse(key))), &names[..]) {
                    (Some((_, Some(key))), _) => key.0,
                    // As text, a key such as 007 keeps its zeros.
                    (Some((key, None)), [name]) if key.starts_with('"') => vec![(name.clone(), as_json(key))],
                    (Some((key, None)), [name]) => vec![(name.clone(), quoted(key))],
                    _ => Vec::new(),
                };
                let chosen = fields.into_iter().filter(|(name, _)| names.is_empty() || names.contains(name));
                let chosen = Vec::from_iter(chosen);
                message.left_out.retain(|name| chosen.iter().all(|(kept, _)| kept != name));
                message.edit(Part::Value, |value| chosen.into_iter().for_each(|(name, json)| value.set(&name, json)));
            }
        }
        Fate::Kept
    }
}
