//! The headers that a replay adds to a record, and those by which a dead letter names where it came from.

use crate::Offset;
use crate::recovery::OriginHeaders;

/// The id of the run.
pub const RUN: &[u8] = b"kvouch-run";
/// The cohort's record, as `topic:partition:offset`.
pub const ORIGIN: &[u8] = b"kvouch-origin";
/// How often the record has been replayed, this time included.
pub const ATTEMPT: &[u8] = b"kvouch-attempt";

pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// A place in a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address<'a> {
    pub topic: &'a str,
    /// None where the contract names no header for it.
    pub partition: Option<i32>,
    pub offset: Option<Offset>,
}

/// What the last replay of a record has left on it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp<'a> {
    pub run: Option<&'a [u8]>,
    pub origin: Option<&'a [u8]>,
    pub attempts: u64,
}

pub fn is_ours(name: &[u8]) -> bool {
    [RUN, ORIGIN, ATTEMPT].contains(&name)
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

impl<'a> Stamp<'a> {
    pub fn of(headers: impl Iterator<Item = Header<'a>>) -> Self {
        headers.fold(Self::default(), |stamp, (name, value)| match name {
            RUN => Self { run: value, ..stamp },
            ORIGIN => Self { origin: value, ..stamp },
            ATTEMPT => Self { attempts: value.and_then(number).unwrap_or(1), ..stamp },
            _ => stamp,
        })
    }

    /// The record of this topic that the stamped record is a copy of.
    pub fn copied_from(&self, topic: &str) -> Option<(i32, Offset)> {
        let place = self.origin?.strip_prefix(topic.as_bytes())?.strip_prefix(b":")?;
        let (partition, offset) = str::from_utf8(place).ok()?.split_once(':')?;
        Some((partition.parse().ok()?, Offset::from_wire(offset.parse().ok()?)?))
    }
}

/// Where a dead letter has last failed: each failure appends its own headers. Spring writes numbers in binary, and
/// Kafka Connect as text.
pub fn failed_at<'a>(headers: impl Iterator<Item = Header<'a>>, own: Option<&OriginHeaders>) -> Option<Address<'a>> {
    let (mut topic, mut partition, mut offset) = (None, None, None);
    for (name, value) in headers {
        if let Some(own) = own {
            let (is, value) =
                (|own: Option<&String>| own.is_some_and(|own| own.as_bytes() == name), value.unwrap_or_default());
            let binary = || {
                value.try_into().map(i64::from_be_bytes).or(value.try_into().map(|int| i32::from_be_bytes(int).into()))
            };
            let number = number(value).or_else(|| binary().ok());
            topic = if is(Some(&own.topic)) { str::from_utf8(value).ok() } else { topic };
            partition =
                if is(own.partition.as_ref()) { number.and_then(|number| number.try_into().ok()) } else { partition };
            offset = if is(own.offset.as_ref()) { number } else { offset };
            continue;
        }
        let spring = name.strip_prefix(b"kafka_dlt-original-").or_else(|| name.strip_prefix(b"kafka_original-"));
        let (value, field) = (value.unwrap_or_default(), spring.or_else(|| name.strip_prefix(b"__connect.errors.")));
        match field {
            Some(b"topic") => topic = str::from_utf8(value).ok(),
            Some(b"partition") if spring.is_some() => partition = value.try_into().ok().map(i32::from_be_bytes),
            Some(b"offset") if spring.is_some() => offset = value.try_into().ok().map(i64::from_be_bytes),
            Some(b"partition") => partition = number(value),
            Some(b"offset") => offset = number(value),
            _ => {}
        }
    }
    let is_named = own.is_none_or(|own| own.partition.is_some());
    Some(Address {
        topic: topic.filter(|name| crate::recovery::contract::is_name(name, 249))?,
        partition: if is_named { Some(partition.filter(|partition| *partition >= 0)?) } else { None },
        offset: offset.and_then(Offset::from_wire),
    })
}

/// Whether the headers name a topic that the record was in before, other than those `known`. Its newer records may be there.
pub fn names_earlier_topic<'a>(mut headers: impl Iterator<Item = Header<'a>>, known: [&str; 2]) -> bool {
    const TOPICS: [&[u8]; 3] = [b"kafka_dlt-original-topic", b"kafka_original-topic", b"__connect.errors.topic"];
    headers.any(|(name, value)| {
        let value = value.unwrap_or_default();
        let topic = if name == ORIGIN {
            value.split(|byte| *byte == b':').next()
        } else {
            TOPICS.contains(&name).then_some(value)
        };
        topic.is_some_and(|topic| known.iter().all(|known| known.as_bytes() != topic))
    })
}

/// The group that a dead letter has last failed in, by Spring's header.
pub fn failed_in_group<'a>(headers: impl Iterator<Item = Header<'a>>) -> Option<&'a [u8]> {
    headers.filter(|(name, _)| *name == b"kafka_dlt-original-consumer-group").last()?.1
}
