//! Looks for a replay's business keys on the other topics that its group reads. A later record there, such as a correction,
//! may be newer state that the replay would overwrite. It may as well be about something else, so it is only a doubt.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::recovery::Hazard;
use kvouch_core::recovery::replay::Concern;
use kvouch_core::{Offset, Text, Timestamp, words};
use kvouch_kafka::records::Record;
use kvouch_kafka::{ScanRange, Visitor};

use super::keys::{KeyReader, Written};
use super::setup::ReplaySetup;
use super::source_reader::ReplayRecord;
use crate::recovery::Result;
use crate::recovery::clusters::{open_topic, unmetered};

/// The hashes of the keys that are to be sent, each with its record's timestamp.
type Keys = Vec<(u64, i64)>;
type Ends = BTreeMap<String, Vec<Offset>>;

pub(super) struct OtherTopics<'a> {
    setup: &'a ReplaySetup,
    topics: Result<Vec<Text>>,
    reads_source: bool,
    keys: Keys,
}

struct LaterRecordVisitor {
    topic: Text,
    reader: Arc<KeyReader>,
    keys: Arc<Keys>,
    has_found: bool,
}

impl Visitor for LaterRecordVisitor {
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        for id in self.reader.keys(&self.topic, record, Written::OnTarget).ids_as_newer(false) {
            let earliest = self.keys.get(self.keys.partition_point(|(own, _)| *own < id.hash));
            self.has_found |= earliest.is_some_and(|(own, at)| *own == id.hash && *at <= record.wire_timestamp);
        }
    }

    fn has_enough(&self) -> bool {
        self.has_found
    }
}

impl<'a> OtherTopics<'a> {
    pub async fn of(setup: &'a ReplaySetup) -> Self {
        let mut reads_source = false;
        let topics = async {
            let Some(group) = setup.started.run.group() else { return Ok(Vec::new()) };
            let commits = setup.target.group_commits(&group.as_str().into()).await?;
            reads_source = commits.keys().any(|(topic, _)| **topic == *setup.topic());
            let is_other = |topic: &Text| **topic != *setup.topic() && Some(&**topic) != setup.replay.topic();
            let mut topics = Vec::from_iter(commits.into_keys().map(|(topic, _)| topic).filter(is_other));
            topics.sort_unstable();
            topics.dedup();
            Ok(topics)
        };
        let topics = topics.await;
        Self { setup, topics, reads_source, keys: Vec::new() }
    }

    pub fn note(&mut self, item: &ReplayRecord) {
        if self.setup.keys.has_business_key() && self.topics.as_ref().is_ok_and(|topics| !topics.is_empty()) {
            self.keys.extend(item.keys.ids_as_replayed().map(|id| (id.hash, item.timestamp_millis)));
        }
    }

    /// `searched` are the replay's targets, in which newer records are sought anyway. `ends` gets how far each topic was
    /// read, for the replay's watch to go on from there.
    pub async fn concern(self, searched: &[Text], ends: &mut Ends) -> Option<Concern> {
        let group = self.setup.started.run.group().filter(|_| self.setup.keys.has_business_key())?;
        if let Some(topics) = self.with_unordered_history(searched) {
            let reason = format!(
                "group {group} also reads {topics}, with the same business key, so a newer record there can't be ruled out"
            );
            return Some(Concern::unknown(Hazard::NewerRecords, reason));
        }
        let reason = match self.with_later_records(searched, ends).await {
            Ok(topics) if topics.is_empty() => return None,
            Ok(topics) => format!(
                "group {group} also reads {}, with later records of the same keys, so a newer one can't be ruled out",
                words::list(topics)
            ),
            Err(error) => format!("group {group} may read other topics with newer records: {error}"),
        };
        Some(Concern::unknown(Hazard::NewerRecords, reason))
    }

    /// A source that the group does not read holds retries or dead letters, whose timestamps do not place them among the
    /// records of the group's topics. This names those of them that have the same business key.
    fn with_unordered_history(&self, searched: &[Text]) -> Option<String> {
        let key_of = |topic: &str| self.setup.runs.catalogue.fields.get(topic)?.business_key.as_ref();
        let key = key_of(self.setup.topic()).or_else(|| searched.iter().find_map(|topic| key_of(topic)))?;
        let topics = self.topics.as_ref().ok().filter(|_| !self.reads_source)?;
        let alike = topics.iter().filter(|topic| !searched.contains(topic) && key_of(topic) == Some(key));
        Some(words::list(alike)).filter(|names| !names.is_empty())
    }

    async fn with_later_records(mut self, searched: &[Text], ends: &mut Ends) -> Result<Vec<Text>> {
        let (cluster, mut found) = (&self.setup.target, Vec::new());
        let since = self.keys.iter().map(|(_, at)| Timestamp::from_millis(*at.max(&0))).min();
        self.keys.sort_unstable();
        let keys = Arc::new(self.keys);
        for topic in self.topics?.into_iter().filter(|topic| since.is_some() && !searched.contains(topic)) {
            let (topology, bounds) = open_topic(cluster, &topic).await?;
            let firsts = cluster.first_records(&topology, topology.whole_topic(&topic)?, since).await;
            let mut ranges = Vec::new();
            for (partition, (first, bounds)) in firsts.into_iter().zip(bounds).enumerate() {
                let (reader, keys, end) = (self.setup.keys.clone(), keys.clone(), bounds?.high_watermark);
                ends.entry(topic.to_string()).or_default().push(end);
                let visitor = LaterRecordVisitor { topic: topic.clone(), reader, keys, has_found: false };
                ranges.extend(first?.map(|first| (ScanRange::new(partition, first.offset..end, false), visitor)));
            }
            let scanned = cluster.scan(&topology, ranges, &unmetered(cluster)).await;
            found.extend(scanned.iter().any(|(_, visitor)| visitor.has_found).then_some(topic));
            scanned.into_iter().find_map(|(range, _)| range.failure).map_or(Ok(()), Err)?;
        }
        Ok(found)
    }
}
