//! Tells this instance's receivers that the configs differ, while it sweeps no cluster.
//!
//! A sweep raises that alert too, but only for the receivers of its own instance, and those may be the wrong ones.

use std::sync::Arc;
use std::time::Duration;

use kvouch_core::alert::{AlertKind, Alerts, Gate, Resolution, Severity, Signal, Subject};
use kvouch_core::{Text, words};
use kvouch_store::{Duty, StoreError};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::notify::{Origin, Unstored};
use crate::runtime::cluster_ids::swept_elsewhere;
use crate::runtime::context::{CONFIG_TROUBLE_IN_POLLS, Context};
use crate::runtime::open_alerts::{Change, OpenAlerts};

const REASON: &str = "the instances' configs differ, and another one sends the alerts: they may not come here";
const OTHER_BROKERS: &str = "another instance sends the alerts, and watches another Kafka cluster";

/// How long a stop waits for the receivers to hear of the alert's end.
const FAREWELL_TIME: Duration = Duration::from_secs(2);

pub(super) struct ConfigAlert {
    context: Arc<Context>,
    origin: Arc<dyn Origin>,
    open: Mutex<Option<OpenAlerts>>,
}

impl ConfigAlert {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, origin: Arc::new(Unstored), open: Mutex::default() }
    }

    pub async fn run(self: Arc<Self>) -> StoreError {
        let (context, mut clock) = (&self.context, self.context.options.clock.clone());
        let (mut alerts, mut polls, mut cluster) = (Alerts::default(), 0u32, Text::default());
        loop {
            sleep(context.poll_interval()).await;
            if let Ok(names) = swept_elsewhere(context).await {
                context.status().swept_elsewhere = names;
            }
            let (status, now, subject) = (context.status().clone(), clock.now(), Subject::default());
            polls = if status.configs_differ { polls.saturating_add(1) } else { 0 };
            let signal = match polls {
                // Every page about that cluster is lost, so this does not wait for a rolling change.
                _ if !status.swept_elsewhere.is_empty() => {
                    let names = words::list(&status.swept_elsewhere);
                    Signal::bad(
                        Severity::Page,
                        format!("{OTHER_BROKERS} under the name {names}: compare their bootstrap servers"),
                    )
                }
                0 => Signal::Good,
                1..CONFIG_TROUBLE_IN_POLLS => Signal::Unknown,
                _ if status.duties.iter().any(|duty| matches!(duty, Duty::Sweep(_))) => Signal::Unknown,
                _ => Signal::bad(Severity::Page, REASON.into()),
            };
            let ending = || (Resolution::Recovered, "one config is in force".into());
            let changed = alerts.judge(&subject, AlertKind::ConfigsDiffer, now, signal, Gate::open(0.0), ending);
            let mut open = self.open.lock();
            if open.as_ref().is_none_or(OpenAlerts::is_empty) {
                *open = None;
                cluster =
                    status.swept_elsewhere.iter().chain(status.connections.keys()).next().cloned().unwrap_or_default();
            }
            let (open, active) =
                (open.get_or_insert_with(|| OpenAlerts::new(cluster.clone())), alerts.active(&subject, now));
            self.send(&open.update(Vec::from_iter(changed), &active, &context.outbox, now));
            context.outbox.set_active(&self.origin, cluster.clone(), active.into());
        }
    }

    /// To stop the odd instance is a usual remedy, and no other knows of its alert.
    pub async fn close(&self) {
        let (outbox, now) = (&self.context.outbox, self.context.options.clock.clone().now());
        outbox.set_active(&self.origin, Text::default(), Arc::default());
        self.send(&self.open.lock().as_mut().map(|open| open.close_all(outbox, now)).unwrap_or_default());
        let give_up_at = Instant::now() + FAREWELL_TIME;
        while outbox.has_waiting(&self.origin) && Instant::now() < give_up_at {
            sleep(FAREWELL_TIME / 100).await;
        }
    }

    fn send(&self, changes: &[Change]) {
        self.context.outbox.push(&self.origin, changes.iter().flat_map(Change::news).collect());
    }
}
