//! Parses the records of `__consumer_offsets`, in which coordinators log each change of a group's members and commits.

use std::collections::BTreeMap;

use bytes::Buf;
use kvouch_core::Offset;

use crate::records::Record;
use crate::wire::unsigned_varint;

pub(super) const TOPIC: &str = "__consumer_offsets";

/// The types of keys. Those after the first three are for consumer groups and for streams groups.
const OLD_COMMIT: i16 = 0;
const COMMIT: i16 = 1;
const CLASSIC: i16 = 2;
const MEMBER: [i16; 2] = [5, 19];
const ASSIGNMENT: [i16; 2] = [8, 22];

pub(super) enum GroupEvent<'a> {
    /// The client ids of all members of a classic group, by member id. It is also written, empty, when a classic group
    /// turns into a consumer group, whose members then join anew.
    Members(BTreeMap<&'a str, &'a str>),
    Joined {
        member_id: &'a str,
        client_id: &'a str,
    },
    Assigned {
        member_id: &'a str,
    },
    Left {
        member_id: &'a str,
    },
    /// The offset is none where the commit is deleted.
    Commit {
        topic: &'a str,
        partition: i32,
        offset: Option<Offset>,
        has_epoch: bool,
    },
}

/// Kafka places a group by Java's hash of its name.
pub(super) fn partition_of(group: &str, partitions: usize) -> usize {
    let hash = group.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partitions.max(1)
}

/// The group's id, and what has happened to it. None for any other type of record.
pub(super) fn parse<'a>(record: &Record<'a>) -> Option<(&'a str, GroupEvent<'a>)> {
    let mut key = Fields { bytes: record.key?, compact: false };
    let (kind, group) = (key.bytes.try_get_i16().ok()?, key.text()?);
    let event = match (kind, record.value) {
        (OLD_COMMIT | COMMIT, value) => {
            let offset = value.and_then(|value| Offset::from_wire(value.get(2..)?.try_get_i64().ok()?));
            // From version 3 of the value on, the leader epoch follows the offset.
            let epoch = value
                .and_then(|mut value| (value.try_get_i16().ok()? >= 3).then(|| value.get(8..)?.try_get_i32().ok())?);
            GroupEvent::Commit {
                topic: key.text()?,
                partition: key.bytes.try_get_i32().ok()?,
                offset,
                has_epoch: epoch >= Some(0),
            }
        }
        (CLASSIC, value) => GroupEvent::Members(value.map_or(Some(BTreeMap::new()), classic_members)?),
        (_, Some(value)) if MEMBER.contains(&kind) => {
            let mut value = Fields { bytes: value.get(2..)?, compact: true };
            let (_instance, _rack, client_id) = (value.text()?, value.text()?, value.text()?);
            GroupEvent::Joined { member_id: key.text()?, client_id }
        }
        (_, None) if MEMBER.contains(&kind) => GroupEvent::Left { member_id: key.text()? },
        (_, Some(_)) if ASSIGNMENT.contains(&kind) => GroupEvent::Assigned { member_id: key.text()? },
        _ => return None,
    };
    Some((group, event))
}

/// Client ids by member id.
fn classic_members(mut bytes: &[u8]) -> Option<BTreeMap<&str, &str>> {
    let version = bytes.try_get_i16().ok()?;
    let mut value = Fields { bytes, compact: version >= 4 };
    let (_protocol_type, _generation, _protocol, _leader) =
        (value.text()?, value.skip(4)?, value.text()?, value.text()?);
    value.skip(if version >= 2 { 8 } else { 0 })?;
    let count = value.length(4)?;
    let member = |_| {
        let id = value.text()?;
        let _instance = if version >= 3 { value.text()? } else { "" };
        let (client_id, _host, _timeouts) =
            (value.text()?, value.text()?, value.skip(if version >= 1 { 8 } else { 4 })?);
        let (_subscription, _assignment, _tags) = (value.blob()?, value.blob()?, value.tags()?);
        Some((id, client_id))
    };
    (0..count).map(member).collect()
}

/// Reads the fields of a coordinator's record. Null reads as empty.
struct Fields<'a> {
    bytes: &'a [u8],
    compact: bool,
}

impl<'a> Fields<'a> {
    fn skip(&mut self, bytes: usize) -> Option<&'a [u8]> {
        self.bytes.split_off(..bytes)
    }

    fn length(&mut self, width: usize) -> Option<usize> {
        match self.compact {
            true => Some(unsigned_varint(&mut self.bytes)?.saturating_sub(1)),
            false => Some(usize::try_from(self.bytes.try_get_int(width).ok()?).unwrap_or(0)),
        }
    }

    fn text(&mut self) -> Option<&'a str> {
        self.length(2).and_then(|length| str::from_utf8(self.skip(length)?).ok())
    }

    fn blob(&mut self) -> Option<&'a [u8]> {
        self.length(4).and_then(|length| self.skip(length))
    }

    fn tags(&mut self) -> Option<()> {
        for _ in 0..if self.compact { unsigned_varint(&mut self.bytes)? } else { 0 } {
            let (_tag, length) = (unsigned_varint(&mut self.bytes)?, unsigned_varint(&mut self.bytes)?);
            self.skip(length)?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn members_are_read_from_a_whole_value_and_from_no_part_of_it(members in prop::collection::btree_map(".{0,9}", ".{0,9}", 0..4)) {
            let text = |text: &str| [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat();
            let mut value = [&[0, 3][..], &text("consumer"), &[0; 4], &[255; 4], &[0; 8], &(members.len() as i32).to_be_bytes()].concat();
            for (id, client_id) in &members {
                value.extend([&text(id)[..], &[255; 2], &text(client_id), &text("/host"), &[0; 16]].concat());
            }
            prop_assert_eq!(super::classic_members(&value), Some(members.iter().map(|(id, client)| (&**id, &**client)).collect()));
            prop_assert!((0..value.len()).all(|end| super::classic_members(&value[..end]).is_none()));
        }
    }
}
