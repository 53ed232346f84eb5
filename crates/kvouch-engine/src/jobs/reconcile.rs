//! Watches the tables that one topic's checks compare it with.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use kvouch_core::alert::{Alert, AlertKind, AlertSource, Subject};
use kvouch_core::checkpoint::{self, CheckpointError};
use kvouch_core::finding::Verdict;
use kvouch_core::reconcile::{TableAlerts, TableState, Truth};
use kvouch_core::{Text, Timestamp, words};
use kvouch_sources::table::Relation;
use kvouch_store::Duty;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::table_passes::{TablePasses, WatchedCheck};
use crate::Clock;
use crate::runtime::{Context, Job, JobId, Snapshot, Tick};
use crate::scan::Connection;

/// A check may go without a verdict for so many poll intervals before an alert says so.
const GRACE_IN_POLLS: u32 = 20;

#[derive(Debug, Clone)]
pub struct ReconcileSettings {
    pub connection: Connection,
    pub checks: Vec<WatchedCheck>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReconcileReport {
    pub cluster: Text,
    pub topic: Text,
    pub tables: Vec<TableReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TableReport {
    pub check: String,
    pub group: Option<Text>,
    /// None for a query.
    pub table: Option<String>,
    pub is_table_the_truth: bool,
    pub state: TableState,
}

impl Snapshot<ReconcileReport> {
    /// A wrong row stays known when the snapshot is stale, and a right one does not.
    pub fn verdict_on(&self, table: &TableReport) -> (Verdict, String) {
        match table.state.verdict() {
            (Verdict::Holds, _) if self.is_stale() => (
                Verdict::Inconclusive,
                format!("it was last checked {} ago", words::duration(self.age().as_secs_f64())),
            ),
            verdict => verdict,
        }
    }
}

/// The job's checkpoint.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// By check.
    tables: BTreeMap<String, TableState>,
    /// By group.
    alerts: BTreeMap<Option<Text>, TableAlerts>,
}

pub struct ReconcileJob {
    id: JobId,
    stored: Stored,
    passes: BTreeMap<String, TablePasses>,
}

impl Job for ReconcileJob {
    type Settings = ReconcileSettings;
    type Report = ReconcileReport;

    const KEY_PREFIXES: &'static [&'static str] = &["reconcile:"];
    /// After a crash, the keys since the last checkpoint are looked up again.
    const CHECKPOINT_EVERY: Duration = Duration::from_secs(30);

    fn id(cluster: Text, topic: Text) -> JobId {
        JobId { duty: Duty::Reconcile(cluster, topic), part: 0 }
    }

    fn raises(kind: AlertKind) -> bool {
        AlertSource::of(kind) == AlertSource::Table
    }

    fn new(id: &JobId, _: Timestamp) -> Self {
        Self { id: id.clone(), stored: Stored::default(), passes: BTreeMap::new() }
    }

    fn restore(&mut self, _: &str, bytes: &[u8]) -> Result<(), CheckpointError> {
        checkpoint::read(bytes).map(|stored| self.stored = stored)
    }

    fn checkpoint(&self, _: &str) -> Option<Vec<u8>> {
        Some(checkpoint::to_bytes(&self.stored))
    }

    fn alerts(&self, now: Timestamp) -> Vec<Alert> {
        self.stored.alerts.iter().flat_map(|(group, own)| own.alerts.active(&self.subject(group), now)).collect()
    }

    fn placeholder(
        &self,
        settings: &ReconcileSettings,
        _: Timestamp,
        unreadable: Option<String>,
    ) -> Option<ReconcileReport> {
        let mut report = self.report(settings);
        // What a checkpoint says of a table is not known to hold until it has been looked at again.
        let why = unreadable.unwrap_or("the first look is under way".into());
        report.tables.iter_mut().for_each(|table| table.state.look_up_failure = Some(why.clone()));
        Some(report)
    }

    async fn tick(
        &mut self,
        settings: &ReconcileSettings,
        context: &Context,
        clock: &mut Clock,
    ) -> Tick<ReconcileReport> {
        let (began, poll_interval, checks) = (Instant::now(), context.poll_interval(), &settings.checks);
        let named = |name: &str| checks.iter().find(|watched| watched.name == name);
        self.stored.tables.retain(|name, _| named(name).is_some());
        self.passes.retain(|name, _| named(name).is_some());
        for WatchedCheck { name, .. } in checks {
            self.stored.tables.entry(name.clone()).or_default();
            self.passes.entry(name.clone()).or_default();
        }
        let had_passes = self.full_passes();
        let advancing =
            self.passes.iter_mut().zip(self.stored.tables.values_mut()).filter_map(|((name, passes), state)| {
                let own = (named(name)?, &settings.connection.cluster);
                Some(passes.advance(own, state, (poll_interval, began + poll_interval / 2), clock.clone()))
            });
        join_all(advancing).await;

        let changed = self.judge(checks, clock.now(), poll_interval * GRACE_IN_POLLS);
        let is_complete = self.stored.tables.values().all(|table| table.verdict().0 != Verdict::Inconclusive);
        let mut tick = Tick::new(Some(self.report(settings)), began, changed, is_complete);
        // A full pass is too dear to be made again after a crash.
        tick.due_keys = if had_passes == self.full_passes() { Vec::new() } else { self.checkpoint_keys(&self.id) };
        tick
    }
}

impl ReconcileJob {
    fn subject(&self, group: &Option<Text>) -> Subject {
        Subject { group_id: group.clone(), topic: Some(self.id.topic().into()) }
    }

    fn full_passes(&self) -> Vec<Option<Timestamp>> {
        self.stored.tables.values().map(|table| table.full_pass.as_ref().map(|pass| pass.began_at)).collect()
    }

    fn judge(&mut self, checks: &[WatchedCheck], now: Timestamp, grace: Duration) -> Vec<Alert> {
        let (mut alerts, mut changed) = (std::mem::take(&mut self.stored.alerts), Vec::new());
        checks.iter().for_each(|watched| _ = alerts.entry(watched.check.group.clone()).or_default());
        alerts.retain(|group, own| {
            let of_group = checks.iter().filter(|watched| watched.check.group == *group);
            let tables = Vec::from_iter(
                of_group.filter_map(|watched| Some((&*watched.name, self.stored.tables.get(&watched.name)?))),
            );
            changed.extend(match tables.is_empty() {
                true => own.alerts.retire(&self.subject(group), now, "its check is no longer watched"),
                false => own.judge(&self.subject(group), now, grace.as_secs_f64(), &tables),
            });
            !tables.is_empty()
        });
        for watched in
            checks.iter().filter(|watched| alerts.get(&watched.check.group).is_some_and(|own| own.alerts.is_quiet()))
        {
            self.stored.tables.entry(watched.name.clone()).and_modify(|table| table.lost_sight = None);
        }
        self.stored.alerts = alerts;
        changed
    }

    fn report(&self, settings: &ReconcileSettings) -> ReconcileReport {
        let table = |WatchedCheck { name, check, .. }: &WatchedCheck| TableReport {
            check: name.clone(),
            group: check.group.clone(),
            table: if let Relation::Table(table) = &check.table.relation { Some(table.clone()) } else { None },
            is_table_the_truth: check.truth == Truth::Table,
            state: self.stored.tables.get(name).cloned().unwrap_or_default(),
        };
        ReconcileReport {
            cluster: self.id.cluster().into(),
            topic: self.id.topic().into(),
            tables: settings.checks.iter().map(table).collect(),
        }
    }
}
