//! Tells this instance's receivers that the configs differ, while it sweeps no cluster.
//!
//! A sweep raises that alert too, but only for the receivers of its own instance, and those may be the wrong ones.

use std::sync::Arc;

use kvouch_core::alert::{AlertKind, Alerts, Gate, Resolution, Severity, Signal, Subject};
use kvouch_store::{Duty, StoreError};
use tokio::time::sleep;

use crate::notify::{Origin, Unstored};
use crate::runtime::context::{CONFIG_TROUBLE_IN_POLLS, Context};
use crate::runtime::open_alerts::{Change, OpenAlerts};

const REASON: &str = "the instances' configs differ, and another one sends the alerts: they may not come here";

pub(super) async fn run(context: Arc<Context>) -> StoreError {
    let (origin, mut clock) = (Arc::new(Unstored) as Arc<dyn Origin>, context.options.clock.clone());
    let cluster = context.status().connections.keys().next().cloned().unwrap_or_default();
    let (mut alerts, mut open, mut polls) = (Alerts::default(), OpenAlerts::new(cluster), 0u32);
    loop {
        sleep(context.poll_interval()).await;
        let (status, now, subject) = (context.status().clone(), clock.now(), Subject::default());
        polls = if status.configs_differ { polls.saturating_add(1) } else { 0 };
        let signal = match polls {
            0 => Signal::Good,
            1..CONFIG_TROUBLE_IN_POLLS => Signal::Unknown,
            _ if status.duties.iter().any(|duty| matches!(duty, Duty::Sweep(_))) => Signal::Unknown,
            _ => Signal::bad(Severity::Page, REASON.into()),
        };
        let ending = || (Resolution::Recovered, "one config is in force".into());
        let changed = alerts.judge(&subject, AlertKind::ConfigsDiffer, now, signal, Gate::open(0.0), ending);
        let changes = open.update(Vec::from_iter(changed), &alerts.active(&subject, now), &context.outbox, now);
        context.outbox.push(&origin, changes.iter().flat_map(Change::news).collect());
    }
}
