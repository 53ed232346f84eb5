//! Just enough of Kafka's protocol to move whole batches: one partition a request, and no record parsed.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};

use super::batch::{self, Batch};

/// Keys and versions: the oldest that carry zstd.
const PRODUCE: [i16; 2] = [0, 7];
const FETCH: [i16; 2] = [1, 10];

const FETCH_BYTES: i32 = 4 << 20;

/// How far a partition has been read.
#[derive(Debug, Clone, Copy)]
pub struct Cursor<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
}

pub struct Connection {
    stream: TcpStream,
    /// Holds one batch at a time, so that it stays in the processor's cache.
    buffer: Vec<u8>,
}

impl Connection {
    pub fn open(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: Vec::new() })
    }

    pub fn send_fetch(&mut self, cursor: &Cursor<'_>) -> Result<()> {
        let (none, zero) = ((-1_i32).to_be_bytes(), 0_i32.to_be_bytes());
        self.send(
            FETCH,
            &[
                &none, // replica
                &zero, // longest wait
                &zero, // fewest bytes
                &FETCH_BYTES.to_be_bytes(),
                &[0],  // read uncommitted
                &zero, // session
                &none, // session epoch
                &only_partition(cursor),
                &none, // leader epoch
                &cursor.offset.to_be_bytes(),
                &(-1_i64).to_be_bytes(), // log start
                &FETCH_BYTES.to_be_bytes(),
                &zero, // forgotten topics
            ],
        )
    }

    /// Reads the answer to the oldest fetch, moves `cursor` past its batches, and returns the high watermark.
    pub fn receive_fetch(
        &mut self,
        cursor: &mut Cursor<'_>,
        mut each: impl FnMut(Batch<'_>) -> Result<()>,
    ) -> Result<i64> {
        // The correlation id, throttle time, error and session; the partition; its error, 3 offsets and 2 lengths.
        let error_at = 14 + only_partition(cursor).len();
        let preamble = error_at + 34;
        let size = self.read_size()?;
        ensure!(size >= preamble, "the broker refused to fetch {cursor:?}");
        let answer = self.read(0, preamble)?;
        check(answer, error_at, cursor)?;
        let high_watermark = batch::i64_at(answer, error_at + 2);

        let mut left = size - preamble;
        while left >= batch::PREFIX_BYTES {
            let length = batch::length(self.read(0, batch::PREFIX_BYTES)?);
            if length > left {
                left -= batch::PREFIX_BYTES;
                break;
            }
            let batch = Batch::new(self.read(batch::PREFIX_BYTES, length)?)?;
            cursor.offset = batch.next_offset();
            each(batch)?;
            left -= length;
        }
        // The broker cuts the last batch off at the limit.
        self.read(0, left)?;
        Ok(high_watermark)
    }

    /// Appends a batch to the partition of `cursor`.
    pub fn produce(&mut self, cursor: &Cursor<'_>, batch: &[u8]) -> Result<()> {
        let partition = only_partition(cursor);
        self.send(
            PRODUCE,
            &[
                &(-1_i16).to_be_bytes(),   // no transaction
                &(-1_i16).to_be_bytes(),   // acks from all
                &60_000_i32.to_be_bytes(), // time-out
                &partition,
                &i32::try_from(batch.len())?.to_be_bytes(),
                batch,
            ],
        )?;
        let size = self.read_size()?;
        check(self.read(0, size)?, 4 + partition.len(), cursor)
    }

    fn send(&mut self, [key, version]: [i16; 2], fields: &[&[u8]]) -> Result<()> {
        // Answers come in order, so the correlation id is 0. The client id is empty.
        let header = [&key.to_be_bytes()[..], &version.to_be_bytes(), &[0; 6]].concat();
        let body = fields.concat();
        let size = i32::try_from(header.len() + body.len())?;
        Ok(self.stream.write_all(&[&size.to_be_bytes()[..], &header, &body].concat())?)
    }

    fn read_size(&mut self) -> Result<usize> {
        Ok(batch::u32_at(self.read(0, 4)?, 0) as usize)
    }

    /// Fills the buffer from `start` to `end`, and returns all of it up to `end`.
    fn read(&mut self, start: usize, end: usize) -> Result<&mut [u8]> {
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        self.stream.read_exact(&mut self.buffer[start..end])?;
        Ok(&mut self.buffer[..end])
    }
}

/// A list of one topic with a list of one partition, as far as that partition's number.
fn only_partition(cursor: &Cursor<'_>) -> Vec<u8> {
    let (one, name) = (1_i32.to_be_bytes(), cursor.topic.as_bytes());
    [&one[..], &(name.len() as i16).to_be_bytes(), name, &one, &cursor.partition.to_be_bytes()].concat()
}

fn check(answer: &[u8], error_at: usize, cursor: &Cursor<'_>) -> Result<()> {
    let error = answer.get(error_at..error_at + 2);
    ensure!(error == Some(&[0, 0]), "the broker answered {cursor:?} with the error {error:?}");
    Ok(())
}
