//! Reads decisions from a Kafka topic, as a `read_committed` consumer would but without a group.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::log::Read;
use kvouch_core::{Offset, Text, TopicId};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, Topology, Visitor};
use serde::{Deserialize, Serialize};

use super::Result;
use crate::scan::Scanner;

const RECORDS_AT_ONCE: u64 = 2000;
/// A longer value is cut off, and so rejected.
const LONGEST_VALUE: usize = 16 << 10;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Positions {
    topic_id: Option<TopicId>,
    next: BTreeMap<usize, Offset>,
}

pub struct DecisionTopic {
    pub cluster: Arc<Cluster>,
    pub topic: Text,
}

/// Values of one partition, a line each.
#[derive(Default)]
pub struct Lines {
    pub partition: usize,
    pub bytes: Vec<u8>,
    /// Of each line.
    pub offsets: Vec<Offset>,
    room: usize,
    /// Where the next begin.
    end: Option<Offset>,
}

impl Visitor for Lines {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let Some(value) = record.value.filter(|_| !aborted && self.end.is_none()) else { return };
        if self.bytes.len() + LONGEST_VALUE >= self.room {
            return self.end = Some(record.offset);
        }
        // Schema Registry's serializers put a zero and the schema's id first.
        let value = value.strip_prefix(&[0]).and_then(|framed| framed.get(4..)).unwrap_or(value);
        self.bytes.extend(
            value.iter().take(LONGEST_VALUE).map(|byte| if *byte == b'\n' { b' ' } else { *byte }).chain([b'\n']),
        );
        self.offsets.push(record.offset);
    }
}

impl Positions {
    /// Call it once these are stored.
    pub fn pass(&mut self, lines: &Lines) {
        self.next.extend(lines.end.map(|end| (lines.partition, end)));
    }
}

/// Of all that was in the topic when it began.
pub struct Reading {
    cluster: Arc<Cluster>,
    topology: Arc<Topology>,
    reads: Vec<Read>,
}

impl DecisionTopic {
    pub async fn read_from(self, positions: &mut Positions) -> Result<Reading> {
        self.cluster.revive().await;
        let topology = self.cluster.topology(Some(std::slice::from_ref(&self.topic))).await?;
        let topic = topology.whole_topic(&self.topic)?;
        if std::mem::replace(&mut positions.topic_id, topic.id.clone()) != topic.id {
            positions.next.clear();
        }
        let mut reads = Vec::new();
        for (partition, bounds) in self.cluster.log_bounds(&topology, topic).await.into_iter().enumerate().rev() {
            let bounds = bounds?;
            let from = positions.next.get(&partition).filter(|next| (bounds.start..=bounds.last_stable).contains(next));
            reads.push(Read {
                partition,
                offsets: *from.unwrap_or(&bounds.start)..bounds.last_stable,
                undecided: false,
            });
        }
        Ok(Reading { cluster: self.cluster, topology: Arc::new(topology), reads })
    }
}

impl Reading {
    pub async fn next(&mut self, most_bytes: usize) -> Result<Option<Lines>> {
        self.reads.retain(|read| !read.offsets.is_empty());
        let Some(read) = self.reads.last_mut() else { return Ok(None) };
        let end = read.offsets.end.min(read.offsets.start.plus(RECORDS_AT_ONCE));
        let (some, partition) = ([Read { offsets: read.offsets.start..end, ..*read }], read.partition);
        let lines = |_: &Read| Lines { partition, room: most_bytes, ..Lines::default() };
        let Some((range, mut lines)) =
            Scanner::default().scan(&self.cluster, &self.topology, &some, None, lines).await.pop()
        else {
            return Ok(None);
        };
        range.failure.map_or(Ok(()), Err)?;
        read.offsets.start = *lines.end.get_or_insert(end);
        Ok(Some(lines))
    }
}
