//! Hands on a long reply for one partition while it arrives, so that each batch is decoded from the processor's cache.

use std::sync::Arc;

use bytes::Buf;
use kacrab_protocol::generated::FetchRequestData;
use parking_lot::Mutex;

use crate::Topology;
use crate::broker::Broker;
use crate::error::Result;
use crate::fetch::{Ask, BY_ID, Fetched, answers, request, version};
use crate::records::{Aborted, LENGTH_KNOWN_AFTER, batch_size};
use crate::wire::{Connection, Incoming, unsigned_varint};

/// Small batches are read this much at a time. With the next piece, it fits a second-level cache.
const PIECE_BYTES: usize = 128 << 10;
/// A reply is taken whole if its list of aborted transactions does not fit in this.
const HEAD_BYTES: usize = 16 << 10;
/// Enough for the largest batch that a broker takes by default.
const LARGEST_SPARE_BYTES: usize = 2 << 20;

/// One slot's buffer between two of its fetches. New pages cost more than the copy that fills them.
#[derive(Default)]
pub(super) struct SpareBuffer(Mutex<Vec<u8>>);

impl SpareBuffer {
    fn swap(&self, buffer: Vec<u8>) -> Vec<u8> {
        std::mem::replace(&mut self.0.lock(), buffer)
    }
}

pub(super) enum Answer {
    Whole(Vec<Result<Fetched>>),
    Streamed(Box<StreamedReply>),
}

impl Answer {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Whole(answers) => answers.iter().flatten().map(|fetched| fetched.batches.len()).sum(),
            Self::Streamed(reply) => reply.bytes,
        }
    }
}

pub(super) struct StreamedReply {
    aborted: Aborted,
    /// Of all its batches.
    bytes: usize,
    incoming: Incoming,
    buffer: Vec<u8>,
    /// The start of the buffer has been handed on.
    handed: usize,
    /// Bytes of batches that are not in the buffer yet.
    unread: usize,
}

pub(super) async fn fetch(
    broker: &Broker,
    (slot, spare): (usize, &SpareBuffer),
    topology: &Topology,
    wanted: (usize, Ask),
    most_bytes: usize,
    read_committed: bool,
) -> Result<Answer> {
    let attempt = async |connection: Arc<Connection>| {
        let version = version(&connection, topology)?;
        let (id, mut incoming) =
            connection.begin(request(version, topology, &[wanted], most_bytes, read_committed), version).await?;
        let mut buffer = spare.swap(Vec::new());
        buffer.reserve(3 * PIECE_BYTES);
        incoming.read(&mut buffer, HEAD_BYTES).await?;
        let (topic, partition) = (topology.topic_of(wanted.0), topology.partitions[wanted.0].id);
        let mut rest = &buffer[..];
        let head = (version >= BY_ID && incoming.left() > PIECE_BYTES)
            .then(|| read_head(&mut rest, id, &topic.wire_id.to_bytes(), partition))
            .flatten();
        if let Some((aborted, bytes)) = head
            && let Some(unread) = bytes.checked_sub(rest.len()).filter(|unread| *unread <= incoming.left())
        {
            let handed = buffer.len() - rest.len();
            return Ok(Answer::Streamed(Box::new(StreamedReply { aborted, bytes, incoming, buffer, handed, unread })));
        }
        incoming.finish(&mut buffer).await?;
        let response = connection.decode::<FetchRequestData>(buffer.into(), id, version)?;
        answers(topology, &[wanted], response, false, read_committed).map(Answer::Whole)
    };
    broker.with_connection(slot, &attempt).await
}

/// The aborted transactions and the length of the batches. None for any reply but the usual one, which has this one
/// partition, and no error, throttling or tagged field before its batches.
fn read_head(bytes: &mut &[u8], correlation_id: i32, topic_id: &[u8], partition: i32) -> Option<(Aborted, usize)> {
    // Tags, the throttle time, the error and the session are 0. An array of one has the length 2.
    let usual =
        [&correlation_id.to_be_bytes()[..], &[0; 11], &[2], topic_id, &[2], &partition.to_be_bytes(), &[0; 2]].concat();
    // The high watermark, the last stable offset and the log's start follow.
    *bytes = bytes.strip_prefix(&usual[..])?.get(24..)?;
    let transactions = (1..unsigned_varint(bytes)?).map(|_| {
        let transaction = (bytes.try_get_i64().ok()?, bytes.try_get_i64().ok()?);
        (bytes.try_get_u8().ok()? == 0).then_some(transaction)
    });
    let transactions: Vec<_> = transactions.collect::<Option<_>>()?;
    let _preferred_replica = bytes.try_get_i32().ok()?;
    Some((Aborted::new(transactions.into_iter()), unsigned_varint(bytes)?.checked_sub(1)?))
}

impl StreamedReply {
    /// The next batches. Only the last piece may end in one that is cut off or malformed.
    pub async fn next(&mut self) -> Result<Option<(&[u8], &mut Aborted)>> {
        self.buffer.drain(..self.handed);
        self.handed = 0;
        while self.handed == 0 && self.unread > 0 {
            // Stopping just inside the next batch leaves little to move to the front.
            let end = match batch_size(&self.buffer) {
                Some(size) if size >= PIECE_BYTES / 4 => size + LENGTH_KNOWN_AFTER,
                _ => PIECE_BYTES,
            };
            let bytes = end.saturating_sub(self.buffer.len()).max(1).min(self.unread);
            self.incoming.read(&mut self.buffer, bytes).await?;
            self.unread -= bytes;
            while let Some(size) = batch_size(&self.buffer[self.handed..])
                && self.handed + size <= self.buffer.len()
            {
                self.handed += size;
            }
        }
        if self.unread == 0 {
            self.handed = self.buffer.len();
        }
        Ok((self.handed > 0).then_some((&self.buffer[..self.handed], &mut self.aborted)))
    }

    pub async fn finish(mut self, spare: &SpareBuffer) -> Result<()> {
        self.buffer.clear();
        self.incoming.finish(&mut self.buffer).await?;
        if self.buffer.capacity() <= LARGEST_SPARE_BYTES {
            self.buffer.clear();
            spare.swap(self.buffer);
        }
        Ok(())
    }
}
