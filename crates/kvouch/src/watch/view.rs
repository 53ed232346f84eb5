//! Prints evaluations, once or as a watch.

use std::collections::VecDeque;
use std::io::Write;

use kvouch_core::Timestamp;
use kvouch_core::alert::Alert;
use kvouch_kafka::{Error, Notice};
use schemars::JsonSchema;
use serde::Serialize;

use crate::alert::view::{alert_line, show_alerts};
use crate::console::table::paragraph;
use crate::console::{Console, Format};
use crate::exit::Failure;

const ALERTS_SHOWN: usize = 5;

pub struct View {
    pub cluster: String,
    watch: bool,
    /// The latest changes, which a refreshed screen would otherwise lose.
    recent_alerts: VecDeque<String>,
}

/// What every kind of evaluation has besides its reports.
pub struct Frame<'a> {
    pub at: Timestamp,
    pub outage: Option<&'a Error>,
    pub notices: &'a [Notice],
    pub alerts: &'a [Alert],
}

impl View {
    pub fn new(cluster: String, watch: bool) -> Self {
        Self { cluster, watch, recent_alerts: VecDeque::new() }
    }

    /// `tables` gives a heading for a watch, and the tables.
    pub fn finish(
        &mut self,
        console: &mut Console,
        frame: Frame<'_>,
        tables: impl FnOnce() -> (String, String),
    ) -> Result<(), Failure> {
        let outage = frame.outage.map(|error| Notice { message: error.to_string(), incomplete: true });
        let notices = || outage.iter().chain(frame.notices);
        match (console.format, self.watch) {
            (Format::Json, true) => {
                console.json_lines(notices().map(|notice| NoticeJson::new(&self.cluster, notice)))?;
                return show_alerts(console, Some(&self.cluster), frame.alerts);
            }
            (Format::Table, true) => {
                self.recent_alerts.extend(frame.alerts.iter().map(alert_line));
                self.recent_alerts
                    .drain(..self.recent_alerts.len().saturating_sub(ALERTS_SHOWN.max(frame.alerts.len())));
                let (heading, tables) = tables();
                let mut text = paragraph(&format!("{:.0}  {heading}", frame.at));
                text.extend(notices().map(|notice| paragraph(&format!("warning: {}", notice.message))));
                text.extend(self.recent_alerts.iter().map(|line| paragraph(line)));
                return console.refresh(&(text + "\n" + &tables));
            }
            (Format::Table, false) => console.write(|out| out.write_all(tables().1.as_bytes()))?,
            (Format::Json, false) => {}
        }
        notices().for_each(|notice| console.warn(&notice.message));
        Ok(())
    }
}

/// A warning about a whole sweep.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Notice")]
pub struct NoticeJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    reason: &'a str,
    /// Whether groups or topics may be missing from the sweep.
    incomplete: bool,
}

impl<'a> NoticeJson<'a> {
    pub fn new(cluster: &'a str, notice: &'a Notice) -> Self {
        Self { r#type: "notice", cluster, reason: &notice.message, incomplete: notice.incomplete }
    }
}
