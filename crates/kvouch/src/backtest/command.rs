//! `kvouch backtest`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;

use clap::Args;
use kvouch_core::alert::{Alert, AlertState, Severity};
use kvouch_core::{Text, words};
use kvouch_engine::timeline::{Backtest, Reader, Tally};
use kvouch_kafka::Scope;

use crate::alert::view::show_alerts;
use crate::config::BaseConfig;
use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;
use crate::flags::scope::ScopeArgs;
use crate::lag::config::Slas;
use crate::lag::deadlines::DeadlineArgs;

#[derive(Debug, Args)]
pub struct BacktestArgs {
    /// What `kvouch lag --record` wrote; - for standard input
    file: PathBuf,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    deadlines: DeadlineArgs,
}

impl BacktestArgs {
    pub fn run(
        self,
        connect: &ConnectArgs,
        config: &BaseConfig,
        slas: &Slas,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let unreadable =
            |error: &dyn std::fmt::Display| Failure::bad_input(format!("{}: {error}", self.file.display()));
        let mut reader = Reader::new(self.open().map_err(|error| unreadable(&error))?);
        let scope = self.scope.scope();
        let mut clusters: BTreeMap<Option<Text>, Backtest> = BTreeMap::new();
        let (mut samples, mut pages, mut tickets) = (0, 0, 0);
        while let Some(entry) = reader.next_entry().map_err(|error| unreadable(&error))? {
            let backtest = clusters.entry(entry.cluster.clone()).or_insert_with(|| {
                let cluster =
                    connect.cluster_name().or(entry.cluster.as_deref()).unwrap_or(config.default_cluster_name());
                let policies = self.deadlines.policies(slas, config, cluster, &scope);
                if policies.all().any(|policy| policy.deadline_field.is_some()) {
                    console.warn(
                        "a recording holds no records, so deadline_field is not applied: the SLA is used instead",
                    );
                }
                Backtest::new(policies)
            });
            let alerts = backtest.observe(entry.sample).alerts;
            let fired = |severity| {
                alerts
                    .iter()
                    .filter(|alert: &&Alert| alert.state == AlertState::Firing && alert.details.severity == severity)
                    .count() as u64
            };
            (samples, pages, tickets) = (samples + 1, pages + fired(Severity::Page), tickets + fired(Severity::Ticket));
            show_alerts(console, entry.cluster.as_deref(), &alerts)?;
        }
        if let Some(line) = reader.cut_off() {
            console.warn(&format!("{}: line {line} is cut off, and was left out", self.file.display()));
        }
        let tallies: Vec<_> = clusters.values().flat_map(Backtest::tallies).collect();
        let groups: BTreeSet<&str> = tallies.iter().map(|one| one.0).collect();
        let conclusive = warn_of_gaps(console, &scope, &tallies);
        let counts = [(pages, "page"), (tickets, "ticket"), (samples, "sample"), (groups.len() as u64, "group")];
        let [pages_text, tickets, samples, groups_text] = counts.map(|(count, noun)| words::counted(count, noun));
        writeln!(io::stderr(), "{pages_text} and {tickets}, in {samples} of {groups_text}").ok();
        Ok(match pages {
            0 if !conclusive => Exit::Inconclusive,
            0 => Exit::Holds,
            _ => Exit::Violation,
        })
    }

    fn open(&self) -> io::Result<Box<dyn BufRead>> {
        if self.file.as_os_str() == "-" {
            return Ok(Box::new(io::stdin().lock()));
        }
        Ok(Box::new(BufReader::with_capacity(256 << 10, File::open(&self.file)?)))
    }
}

/// Returns whether the absence of alerts shows that all was well.
fn warn_of_gaps(console: &Console, scope: &Scope, tallies: &[(&str, Option<&str>, &Tally)]) -> bool {
    let groups =
        |test: fn(&Tally) -> bool| tallies.iter().filter(|one| test(one.2)).map(|one| one.0).collect::<BTreeSet<_>>();
    let (unjudged, undated) = (groups(|tally| !tally.is_conclusive()), groups(|tally| tally.lacks_deadline));
    let mut unmatched = scope.groups.unmatched(tallies.iter().map(|one| one.0));
    unmatched.extend(scope.topics.unmatched(tallies.iter().filter_map(|one| one.1)));
    if tallies.is_empty() {
        console.warn("the recording holds no sample of the chosen groups and topics");
    } else if !unmatched.is_empty() {
        console.warn(&format!("nothing in the recording matches {}", words::list(&unmatched)));
    }
    if !unjudged.is_empty() {
        console.warn(&format!("the recording is too short or too incomplete to judge {}", words::list(&unjudged)));
    }
    if !undated.is_empty() {
        console.warn(&format!(
            "no deadline applies to {}, so only stalls and retention were judged: give --sla",
            words::list(&undated)
        ));
    }
    !tallies.is_empty() && unmatched.is_empty() && unjudged.is_empty()
}
