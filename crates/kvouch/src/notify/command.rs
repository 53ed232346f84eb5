//! `kvouch notify`.

use std::io::Write;

use clap::Subcommand;
use kvouch_core::alert::{Alert, AlertDetails, AlertKind, AlertState, Resolution, Severity, Subject};
use kvouch_core::words;
use kvouch_engine::Clock;
use kvouch_engine::notify::{DeliveryError, Kind, Notification, Receiver};
use schemars::JsonSchema;
use serde::Serialize;

use super::config::{Notify, receivers};
use crate::config::BaseConfig;
use crate::console::{Console, Format};
use crate::display::printable;
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;

#[derive(Debug, Subcommand)]
pub enum NotifyCommand {
    /// Send a test alert to the config's receivers, whatever their routes
    Test {
        /// Only to this one
        receiver: Option<String>,
    },
}

/// The result of a test notification.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Delivery")]
pub struct DeliveryJson<'a> {
    r#type: &'static str,
    /// Its name in the config.
    receiver: &'a str,
    /// Whether it answered with a 2xx.
    delivered: bool,
    reason: Option<&'a str>,
}

impl NotifyCommand {
    pub async fn run(
        self,
        connect: &ConnectArgs,
        config: &BaseConfig,
        entries: &[Notify],
        page_url: &str,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let Self::Test { receiver: only } = self;
        let all = receivers(entries, config)?;
        let chosen: Vec<&Receiver> =
            all.iter().filter(|one| only.as_ref().is_none_or(|name| **name == *one.name)).collect();
        if chosen.is_empty() {
            let hint = match all.is_empty() {
                true => "list one under `notify` in the file given with --config".into(),
                false => format!("the config has {}", words::list_all(all.iter().map(|one| &one.name))),
            };
            return Err(Failure::bad_input("there is no such receiver").hint(hint));
        }
        let mut exit = Exit::Holds;
        for receiver in chosen {
            let problem =
                send_test(receiver, connect.cluster_name().unwrap_or(config.default_cluster_name()), page_url)
                    .await
                    .err()
                    .map(|error| format!("not delivered: {error}"));
            let (name, reason) = (&receiver.name, problem.as_deref());
            match console.format {
                Format::Json => console.json_lines([DeliveryJson {
                    r#type: "delivery",
                    receiver: name,
                    delivered: reason.is_none(),
                    reason,
                }])?,
                Format::Table => console
                    .write(|out| writeln!(out, "{}: {}", printable(name), printable(reason.unwrap_or("delivered"))))?,
            }
            exit = if reason.is_some() { Exit::CouldNotRun } else { exit };
        }
        Ok(exit)
    }
}

async fn send_test(receiver: &Receiver, cluster: &str, page_url: &str) -> Result<(), DeliveryError> {
    let now = Clock::default().now();
    let severity = receiver.route.severities.first().copied().unwrap_or(Severity::Ticket);
    let details = AlertDetails::new(severity, "this is a test from `kvouch notify test`; nothing is wrong".into(), &[]);
    let mut alert = Alert {
        kind: AlertKind::Test,
        subject: Subject::default(),
        state: AlertState::Firing,
        at: now,
        since: now,
        details: details.into(),
    };
    // Alertmanager would keep an open alert up for a day. One that ends in two minutes fires, and then resolves itself.
    if receiver.kind == Kind::Alertmanager {
        (alert.state, alert.at) = (AlertState::Resolved(Resolution::Lapsed), now.plus(120.0));
    }
    receiver.send(&[&Notification::new(cluster.into(), alert)], page_url, &Default::default(), now).await
}
