//! Stands in for a consumer. The stand-in knows a record only by where the replay has put it, as a real one may.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::Offset;
use kvouch_core::log::Read;
use kvouch_core::recovery::Outcome;
use kvouch_core::recovery::drill::{Event, Handling, RECORDS, Scenario};
use kvouch_core::recovery::replay::headers::Stamp;
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, Visitor};
use serde_json::json;

use crate::recovery::Result;
use crate::scan::Scanner;

/// More is read of each partition than the drill writes, so that a record which is replayed twice shows.
const MOST_OFFSETS: u64 = 100 * RECORDS;

#[derive(Default)]
pub(super) struct Consumed {
    pub records: u64,
    pub balances: BTreeMap<String, u64>,
    /// One decision a line.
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

pub(super) async fn consume(cluster: &Arc<Cluster>, topic: &str, scenario: Scenario) -> Result<Consumed> {
    let topology = Arc::new(cluster.topology(Some(&[topic.into()])).await?);
    let (mut reads, mut consumed) = (Vec::new(), Consumed::default());
    for partition in topology.whole_topic(topic)?.partitions.clone() {
        let bounds = cluster.bounds_with_retries(&topology, partition).await?;
        let offsets = bounds.start..bounds.last_stable.min(bounds.start.plus(MOST_OFFSETS));
        reads.push(Read { partition, offsets, undecided: false });
    }
    let reader = |_: &Read| Reader { run: scenario.name(), events: Vec::new() };
    for (range, reader) in Scanner::default().scan(cluster, &topology, &reads, None, reader).await {
        range.failure.map_or(Ok(()), Err)?;
        reader.events.into_iter().for_each(|(offset, event)| consumed.take(scenario, (range.partition, offset), event));
    }
    Ok(consumed)
}

impl Consumed {
    fn take(&mut self, scenario: Scenario, (partition, offset): (usize, Offset), event: Event) {
        let (booked, outcome) = match scenario.handling(&event) {
            Handling::Apply => (event.amount, Some(Outcome::Applied)),
            Handling::Misapply => (event.amount.saturating_mul(10), Some(Outcome::Applied)),
            Handling::Fail => (0, Some(Outcome::FailedFinal)),
            Handling::ApplyWithoutDecision => (event.amount, None),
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
