//! The floor under every reader: fetching the bytes and discarding them, with only the batch headers read.

use std::collections::VecDeque;

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};

use super::side_by_side;
use super::wire::{Connection, Cursor};

const CONNECTIONS: usize = 4;

/// The hidden subcommand: reads whole topics from their one broker, and prints a [`Tally`].
#[derive(Debug, Args)]
pub struct Discard {
    address: String,
    partitions: i32,
    topics: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub records: u64,
    pub batches: u64,
    pub bytes: u64,
}

impl Discard {
    pub fn run(self) -> Result<()> {
        let starts = self
            .topics
            .iter()
            .flat_map(|topic| (0..self.partitions).map(move |partition| Cursor { topic, partition, offset: 0 }));
        let shares = (0..CONNECTIONS).map(|first| starts.clone().skip(first).step_by(CONNECTIONS).collect());
        let tallies = side_by_side(shares, |cursors| discard(&self.address, cursors))?;
        let sum = |field: fn(&Tally) -> u64| tallies.iter().map(field).sum();
        let total = Tally { records: sum(|t| t.records), batches: sum(|t| t.batches), bytes: sum(|t| t.bytes) };
        println!("{}", serde_json::to_string(&total)?);
        Ok(())
    }
}

/// Every partition has a request under way, so the broker never waits for the next.
fn discard(address: &str, mut cursors: VecDeque<Cursor<'_>>) -> Result<Tally> {
    let mut connection = Connection::open(address)?;
    let mut tally = Tally::default();
    cursors.iter().try_for_each(|cursor| connection.send_fetch(cursor))?;
    while let Some(mut cursor) = cursors.pop_front() {
        let end = connection.receive_fetch(&mut cursor, |batch| {
            tally.records += batch.records();
            tally.batches += 1;
            tally.bytes += batch.bytes();
            Ok(())
        })?;
        if cursor.offset < end {
            connection.send_fetch(&cursor)?;
            cursors.push_back(cursor);
        }
    }
    Ok(tally)
}
