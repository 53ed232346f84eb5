//! Prints evaluations of lag, once or as a watch.

use std::collections::VecDeque;
use std::io::Write;

use kvouch_engine::lag::Evaluation;
use kvouch_kafka::Notice;

use super::lag_json::{LagJson, NoticeJson};
use super::table::paragraph;
use super::{Console, Format, alert, lag_table};
use crate::exit::Failure;

const ALERTS_SHOWN: usize = 5;

pub struct LagView {
    cluster: String,
    with_partitions: bool,
    watch: bool,
    /// The latest changes, which a refreshed screen would otherwise lose.
    recent_alerts: VecDeque<String>,
}

impl LagView {
    pub fn new(cluster: String, with_partitions: bool, watch: bool) -> Self {
        Self { cluster, with_partitions, watch, recent_alerts: VecDeque::new() }
    }

    pub fn show(&mut self, console: &mut Console, evaluation: &Evaluation) -> Result<(), Failure> {
        let outage = evaluation.outage.iter().map(|error| Notice { message: error.to_string(), incomplete: true });
        let notices: Vec<Notice> = outage.chain(evaluation.notices.iter().cloned()).collect();
        let (cluster, findings) = (self.cluster.as_str(), &evaluation.findings);
        if console.format == Format::Json {
            console.many_json_lines(&findings.reports, |report, out| LagJson::write_line(cluster, report, out))?;
            if self.watch {
                console.json_lines(notices.iter().map(|notice| NoticeJson::new(cluster, notice)))?;
                return alert::show_alerts(console, Some(cluster), &findings.alerts);
            }
        } else if self.watch {
            self.recent_alerts.extend(findings.alerts.iter().map(alert::line));
            self.recent_alerts
                .drain(..self.recent_alerts.len().saturating_sub(ALERTS_SHOWN.max(findings.alerts.len())));
            let mut text = paragraph(&format!("{:.0}  {}", evaluation.at, lag_table::tally(&findings.reports)));
            text.extend(notices.iter().map(|notice| paragraph(&format!("warning: {}", notice.message))));
            text.extend(self.recent_alerts.iter().map(|line| paragraph(line)));
            return console.refresh(&(text + "\n" + &lag_table::render(&findings.reports, self.with_partitions)));
        } else {
            console
                .write(|out| out.write_all(lag_table::render(&findings.reports, self.with_partitions).as_bytes()))?;
        }
        notices.iter().for_each(|notice| console.warn(&notice.message));
        Ok(())
    }
}
