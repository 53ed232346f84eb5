//! Sets a drill's run up: its records, its contract, and a store and files that are thrown away afterwards.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::reconcile::Comparison;
use kvouch_core::Text;
use kvouch_core::field::Field;
use kvouch_core::recovery::drill::{CHECK, DEADLINE, RECORDS, Scenario};
use kvouch_core::recovery::{Contract, SourceRange};
use kvouch_kafka::records::{BatchWriter, write_body};
use kvouch_kafka::{Appended, Cluster};
use kvouch_sources::{RecordFields, Rowset};
use kvouch_store::Store;
use serde_json::json;
use tempfile::TempDir;

use crate::recovery::runs::{json, now};
use crate::recovery::{Catalogue, Check, CheckKind, CouldNotRun, Recoveries, RecoveryError, Result, Secret, SignOff};

pub(super) const BY: &str = "drill";
const TRUTH: &str = "ledger.csv";
const STATE: &str = "state.csv";

pub(super) struct Sandbox {
    pub recoveries: Recoveries,
    folder: TempDir,
}

fn no_files(error: std::io::Error) -> RecoveryError {
    CouldNotRun(format!("cannot write to {}: {}", std::env::temp_dir().display(), error.kind()))
}

fn write_balances(path: &Path, balances: &BTreeMap<String, u64>) -> Result<()> {
    let rows: String = balances.iter().map(|(account, balance)| format!("{account},{balance}\n")).collect();
    std::fs::write(path, format!("account,balance\n{rows}")).map_err(no_files)
}

impl Sandbox {
    pub async fn new(cluster_name: &Text, cluster: &Arc<Cluster>, topic: &str, scenario: Scenario) -> Result<Self> {
        let folder = TempDir::with_prefix("kvouch-drill-").map_err(no_files)?;
        let path = |name: &str| folder.path().join(name);
        write_balances(&path(TRUTH), &scenario.balances())?;
        let check = Check {
            kind: CheckKind::TwoSides { expected: Rowset::File(path(TRUTH)), actual: Rowset::File(path(STATE)) },
            comparison: Comparison {
                key: vec!["account".into()],
                reveal: vec!["balance".into()],
                ..Default::default()
            },
            settle: Duration::ZERO,
        };
        let catalogue = Catalogue {
            fields: BTreeMap::from([(
                topic.into(),
                RecordFields { business_key: Some(Field::Key), ..RecordFields::default() },
            )]),
            registries: BTreeMap::new(),
            selectors: BTreeMap::new(),
            checks: BTreeMap::from([(CHECK.into(), check)]),
            usual_deadline: DEADLINE,
            secret: Secret::Kept(path("secret")),
            mirrors: Vec::new(),
            sign_off: SignOff { requires_approver: false, signing_key: None, retention: None },
        };
        let store = Store::open(&path("store.db").to_string_lossy()).await?;
        let clusters = BTreeMap::from([(cluster_name.clone(), cluster.clone())]);
        Ok(Self { recoveries: Recoveries::new(store, catalogue, clusters), folder })
    }

    pub fn write_state(&self, balances: &BTreeMap<String, u64>) -> Result<()> {
        write_balances(&self.folder.path().join(STATE), balances)
    }
}

pub(super) fn contract(id: &str, cluster_name: &str, topic: &str, offsets: Vec<SourceRange>) -> Result<Contract> {
    let contract = json!({
        "id": id,
        "reason": "a rehearsal",
        "owner": BY,
        "run_type": "drill",
        "source": { "cluster": cluster_name, "topic": topic, "offsets": offsets },
        "expectations": { "expected_record_count": RECORDS },
        "reconciliation": { "source_of_truth": "the drill's own events", "checks": [CHECK] },
        "replay": { "to": { "topic": topic } },
    });
    serde_json::from_value(contract).map_err(|error| CouldNotRun(format!("the drill's contract: {error}")))
}

/// Returns the offsets that the events have got.
pub(super) async fn write_events(cluster: &Cluster, topic: &str, scenario: Scenario) -> Result<Vec<SourceRange>> {
    let mut topology = cluster.topology(Some(&[topic.into()])).await?;
    let partitions = topology.whole_topic(topic)?.partitions.len().max(1);
    let mut shares: BTreeMap<usize, (u64, BatchWriter)> = BTreeMap::new();
    for event in scenario.events() {
        let (mut body, (count, batch)) = (Vec::new(), shares.entry(event.number as usize % partitions).or_default());
        write_body(&mut body, Some(event.account.as_bytes()), Some(json(&event).as_bytes()), &[]);
        batch.push(now().millis(), &body);
        *count += 1;
    }
    let producer = cluster.new_producer().await?;
    let finish = |(index, (count, batch)): (usize, (u64, BatchWriter))| {
        ((index as i32, count), (index, batch.finish(producer, 0, usize::MAX)))
    };
    let (counts, batches): (Vec<_>, Vec<_>) = shares.into_iter().map(finish).unzip();
    let range = |((partition, count), answer): ((i32, u64), Result<_, kvouch_kafka::Error>)| {
        let why = match answer? {
            Appended::At(first) => {
                return Ok(SourceRange { partition, from: first.get(), to: first.get() + count - 1 });
            }
            Appended::Refused(why) => why,
            Appended::OutOfSequence => "they are out of sequence".into(),
        };
        Err(CouldNotRun(format!("{topic}/{partition} refused the drill's records: {why}")))
    };
    counts.into_iter().zip(cluster.produce(&mut topology, &batches).await).map(range).collect()
}
