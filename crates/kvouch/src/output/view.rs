//! Prints evaluations, once or as a watch.

use std::collections::VecDeque;
use std::io::Write;

use kvouch_core::Timestamp;
use kvouch_core::alert::Alert;
use kvouch_engine::{lag, replicas};
use kvouch_kafka::{Error, Notice};

use super::lag_json::{LagJson, NoticeJson};
use super::replicas_json::LogJson;
use super::table::paragraph;
use super::{Console, Format, alert, lag_table, replicas_table};
use crate::exit::Failure;

const ALERTS_SHOWN: usize = 5;

pub struct View {
    cluster: String,
    watch: bool,
    /// The latest changes, which a refreshed screen would otherwise lose.
    recent_alerts: VecDeque<String>,
}

/// What every kind of evaluation has besides its reports.
struct Frame<'a> {
    at: Timestamp,
    outage: Option<&'a Error>,
    notices: &'a [Notice],
    alerts: &'a [Alert],
}

impl View {
    pub fn new(cluster: String, watch: bool) -> Self {
        Self { cluster, watch, recent_alerts: VecDeque::new() }
    }

    pub fn lag(
        &mut self,
        console: &mut Console,
        evaluation: &lag::Evaluation,
        with_partitions: bool,
    ) -> Result<(), Failure> {
        let lag::Evaluation { at, findings, notices, outage } = evaluation;
        if console.format == Format::Json {
            console
                .many_json_lines(&findings.reports, |report, out| LagJson::write_line(&self.cluster, report, out))?;
        }
        let frame = Frame { at: *at, outage: outage.as_ref(), notices, alerts: &findings.alerts };
        self.finish(console, frame, || {
            (lag_table::tally(&findings.reports), lag_table::render(&findings.reports, with_partitions))
        })
    }

    pub fn replicas(
        &mut self,
        console: &mut Console,
        evaluation: &replicas::Evaluation,
        all: bool,
    ) -> Result<(), Failure> {
        let replicas::Evaluation { at, findings, notices, outage } = evaluation;
        if console.format == Format::Json {
            console.json_lines(findings.reports.iter().map(|report| LogJson::new(&self.cluster, report)))?;
        }
        let frame = Frame { at: *at, outage: outage.as_ref(), notices, alerts: &findings.alerts };
        self.finish(console, frame, || (String::new(), replicas_table::render(&findings.reports, all)))
    }

    /// `tables` gives a heading for a watch, and the tables.
    fn finish(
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
                return alert::show_alerts(console, Some(&self.cluster), frame.alerts);
            }
            (Format::Table, true) => {
                self.recent_alerts.extend(frame.alerts.iter().map(alert::line));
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
