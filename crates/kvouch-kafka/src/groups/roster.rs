//! Reads who has been in a group from its coordinator's log, the only place that knows of members that have left.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Buf;
use kvouch_core::audit::Roster;
use kvouch_core::{Text, Timestamp};

use crate::error::Result;
use crate::records::Record;
use crate::wire::unsigned_varint;
use crate::{Cluster, ScanOptions, ScanRange, Visitor};

const TOPIC: &str = "__consumer_offsets";
/// The types of keys: all members of a classic group; one of a consumer group; one of a streams group.
const CLASSIC: i16 = 2;
const CONSUMER: i16 = 5;
const STREAMS: i16 = 19;

/// The rosters that one partition of the log holds, by group.
struct RosterVisitor(BTreeMap<Text, Roster>);

impl Cluster {
    /// Brings these groups' rosters up to date. Rosters that can't be read are left out.
    pub async fn rosters(
        self: &Arc<Self>,
        known: BTreeMap<Text, Roster>,
        options: &ScanOptions,
    ) -> Result<BTreeMap<Text, Roster>> {
        let topology = Arc::new(self.topology(Some(&[TOPIC.into()])).await?);
        let bounds = self.log_bounds(&topology, topology.whole_topic(TOPIC)?).await;
        let mut by_partition: BTreeMap<usize, BTreeMap<Text, Roster>> = BTreeMap::new();
        for (id, roster) in known {
            by_partition.entry(partition_of(&id, bounds.len())).or_default().insert(id, roster);
        }
        let range = |(partition, rosters): (usize, BTreeMap<Text, Roster>)| {
            let bounds = bounds.get(partition)?.as_ref().ok()?;
            let from = rosters
                .values()
                .map(|roster| roster.read_until)
                .min()?
                .map_or(bounds.start, |read| read.max(bounds.start));
            Some((ScanRange::new(partition, from..bounds.high_watermark, false), RosterVisitor(rosters)))
        };
        let scanned = self.scan(&topology, by_partition.into_iter().filter_map(range).collect(), options).await;
        let mut read = BTreeMap::new();
        for (range, RosterVisitor(mut rosters)) in scanned.into_iter().filter(|(range, _)| range.failure.is_none()) {
            rosters.values_mut().for_each(|roster| roster.read_until = Some(range.end));
            read.append(&mut rosters);
        }
        Ok(read)
    }
}

/// Kafka places a group by Java's hash of its name.
fn partition_of(group: &str, partitions: usize) -> usize {
    let hash = group.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partitions.max(1)
}

impl Visitor for RosterVisitor {
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        self.read(record);
    }
}

impl RosterVisitor {
    fn read(&mut self, record: &Record<'_>) -> Option<()> {
        let (mut key, at): (&[u8], Timestamp) = (record.key?, record.timestamp?);
        let kind = key.try_get_i16().ok().filter(|kind| [CLASSIC, CONSUMER, STREAMS].contains(kind))?;
        let mut key = Fields { bytes: key, compact: false };
        let roster = self.0.get_mut(key.text()?).filter(|roster| Some(record.offset) >= roster.read_until)?;
        match (kind, record.value) {
            // This is also written when a classic group turns into a consumer group, whose members then join anew.
            (CLASSIC, value) => {
                let members = value.map_or(Some(BTreeMap::new()), classic_members)?;
                roster.leave(at, |id| members.contains_key(id));
                members.into_iter().for_each(|(id, client_id)| roster.join(at, id.into(), client_id.into()));
            }
            (_, Some(value)) => {
                let mut value = Fields { bytes: value.get(2..)?, compact: true };
                let (_instance, _rack, client_id) = (value.text()?, value.text()?, value.text()?);
                roster.join(at, key.text()?.into(), client_id.into());
            }
            (_, None) => key.text().map(|left| roster.leave(at, |id| id != left))?,
        }
        Some(())
    }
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
