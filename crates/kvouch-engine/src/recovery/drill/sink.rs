//! Stands in for a consumer. It knows a record only by where the replay has put it, as a real one may.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::Offset;
use kvouch_core::log::Read;
use kvouch_core::recovery::Outcome;
use kvouch_core::recovery::drill::{Event, Handling, RECORDS, Scenario};
use kvouch_core::recovery::replay::headers::Stamp;
use kvouch_kafka::Visitor;
use kvouch_kafka::records::Record;
use serde_json::json;

use super::Drill;
use crate::recovery::Result;
use crate::scan::Scanner;

/// Of each partition. It is more than the drill writes, so that a record which is replayed twice shows.
const MOST_OFFSETS: u64 = 100 * RECORDS;

#[derive(Default)]
pub(super) struct Sunk {
    pub records: u64,
    pub balances: BTreeMap<String, u64>,
    /// One a line.
    pub decisions: String,
}

struct Reader {
    run: &'static str,
    events: Vec<(Offset, Event)>,
}

impl Visitor for Reader {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        if !aborted && Stamp::of(record.headers()).run == Some(self.run.as_bytes()) {
            let event = record.value.and_then(|value| serde_json::from_slice(value).ok());
            self.events.extend(event.map(|event| (record.offset, event)));
        }
    }
}

impl Drill {
    pub(super) async fn consume(&self, scenario: Scenario) -> Result<Sunk> {
        let topology = Arc::new(self.cluster.topology(Some(std::slice::from_ref(&self.topic))).await?);
        let (mut reads, mut sunk) = (Vec::new(), Sunk::default());
        for partition in topology.whole_topic(&self.topic)?.partitions.clone() {
            let bounds = self.cluster.patient_bounds(&topology, partition).await?;
            let offsets = bounds.start..bounds.last_stable.min(bounds.start.plus(MOST_OFFSETS));
            reads.push(Read { partition, offsets, undecided: false });
        }
        let reader = |_: &Read| Reader { run: scenario.name(), events: Vec::new() };
        for (range, reader) in Scanner::default().scan(&self.cluster, &topology, &reads, None, reader).await {
            range.failure.map_or(Ok(()), Err)?;
            reader.events.into_iter().for_each(|(offset, event)| sunk.take(scenario, (range.partition, offset), event));
        }
        Ok(sunk)
    }
}

impl Sunk {
    fn take(&mut self, scenario: Scenario, (partition, offset): (usize, Offset), event: Event) {
        let (booked, outcome) = match scenario.handling(&event) {
            Handling::Apply => (event.amount, Some(Outcome::Applied)),
            Handling::Misapply => (event.amount.saturating_mul(10), Some(Outcome::Applied)),
            Handling::Fail => (0, Some(Outcome::FailedFinal)),
            Handling::ApplyUntold => (event.amount, None),
        };
        let balance = self.balances.entry(event.account).or_default();
        (*balance, self.records) = (balance.saturating_add(booked), self.records + 1);
        if let Some(outcome) = outcome {
            let (run, offset) = (scenario.name(), offset.get());
            let decision =
                json!({ "recoveryRunId": run, "partition": partition, "offset": offset, "outcome": outcome });
            self.decisions += &format!("{decision}\n");
        }
    }
}
