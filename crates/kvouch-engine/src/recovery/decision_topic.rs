//! Reads decisions from a Kafka topic, as a `read_committed` consumer would but without a group.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::log::{Bounds, Read};
use kvouch_core::{Offset, TopicId};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, Topology, Visitor};
use serde::{Deserialize, Serialize};

use super::Result;
use super::clusters::open_topic;
use crate::scan::Scanner;

const RECORDS_AT_ONCE: u64 = 2000;
/// A longer value is cut off, and so rejected.
const LONGEST_VALUE: usize = 16 << 10;

/// How far a topic has been read. A checkpoint holds the fields by position.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Positions {
    topic_id: Option<TopicId>,
    next: BTreeMap<usize, Offset>,
}

/// Values of one partition, a line each.
#[derive(Default)]
pub struct Lines {
    pub partition: usize,
    pub bytes: Vec<u8>,
    /// The offset of each line.
    pub offsets: Vec<Offset>,
    room: usize,
    /// The offset at which the next lines begin.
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
    /// Moves past lines that have been stored.
    pub fn pass(&mut self, lines: &Lines) {
        self.next.extend(lines.end.map(|end| (lines.partition, end)));
    }
}

/// Reads up to where the topic ended when the reader was made.
pub struct DecisionReader {
    cluster: Arc<Cluster>,
    topology: Arc<Topology>,
    reads: Vec<Read>,
}

impl DecisionReader {
    pub async fn new(cluster: Arc<Cluster>, topic: &str, positions: &mut Positions) -> Result<Self> {
        let ((topology, bounds), mut reads) = (open_topic(&cluster, topic).await?, Vec::new());
        let topic_id = &topology.whole_topic(topic)?.id;
        if std::mem::replace(&mut positions.topic_id, topic_id.clone()) != *topic_id {
            positions.next.clear();
        }
        for (partition, bounds) in bounds.into_iter().enumerate().rev() {
            let Bounds { start, last_stable, .. } = bounds?;
            let from = positions.next.get(&partition).filter(|next| (start..=last_stable).contains(next));
            reads.push(Read { partition, offsets: *from.unwrap_or(&start)..last_stable, undecided: false });
        }
        Ok(Self { cluster, topology, reads })
    }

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
