//! `kvouch lag`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use kvouch_core::lag::Policy;
use kvouch_engine::lag::{Evaluation, LagOptions, LagWatcher};
use kvouch_engine::timeline::Recorder;
use kvouch_kafka::Cluster;

use super::connect::ConnectArgs;
use super::deadlines::DeadlineArgs;
use super::pace::PaceArgs;
use super::reading::ReadingArgs;
use super::scope::ScopeArgs;
use crate::exit::{Exit, Failure};
use crate::output::{Console, View};

/// Without a deadline there is one sweep. With one, rates are needed, and they take time to see.
const SAMPLE_FOR_A_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub struct LagArgs {
    /// List each partition with its owner (JSON always does)
    #[arg(short, long, help_heading = None)]
    partitions: bool,
    /// Append each sample to this file, for `kvouch backtest`
    #[arg(long, value_name = "FILE", help_heading = None)]
    record: Option<PathBuf>,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    deadlines: DeadlineArgs,
    #[command(flatten)]
    pace: PaceArgs,
    #[command(flatten)]
    reading: ReadingArgs,
}

impl LagArgs {
    pub async fn run(self, connect: &ConnectArgs, console: &mut Console) -> Result<Exit, Failure> {
        let config = connect.config()?;
        let target = connect.target(&config)?;
        let scope = self.scope.scope();
        let policies = self.deadlines.policies(&config, &target.name, &scope);
        let queries = config.deadline_queries(Some(&target.name))?;
        let has_deadline = !queries.is_empty() || policies.all().any(Policy::has_deadline);
        let mut pace = self.pace.start(if has_deadline { SAMPLE_FOR_A_DEADLINE } else { Duration::ZERO })?;
        let once = !self.pace.watch && pace.sample().is_none();
        let options = LagOptions { once, ..self.reading.options(scope, policies, queries)? };
        let mut watcher = LagWatcher::new(Cluster::new(target.settings).into(), options);
        let open = |path: &PathBuf| {
            Recorder::open(path, &target.name)
                .map_err(|error| Failure::bad_input(format!("cannot record to {}: {error}", path.display())))
        };
        let mut recorder = self.record.as_ref().map(open).transpose()?;
        let mut view = View::new(target.name, self.pace.watch);

        let first = pace.first(self.poll(&mut watcher, &mut recorder)).await;
        let mut latest = first.ok_or_else(|| Failure::could_not_run("stopped before the first answer"))??;
        if let Some(error) = latest.outage {
            return Err(error.into());
        }
        let progress = console.progress(pace.sample());
        loop {
            if self.pace.watch {
                view.lag(console, &latest, self.partitions)?;
            }
            if console.is_closed() {
                break;
            }
            let Some(next) = pace.next(self.poll(&mut watcher, &mut recorder)).await else { break };
            latest = next?;
        }
        drop(progress);
        if !self.pace.watch {
            view.lag(console, &latest, self.partitions)?;
        }
        let exit = latest.verdict().into();
        // The process is about to end, and freeing a large cluster's history piece by piece would only delay that.
        std::mem::forget((watcher, latest));
        Ok(exit)
    }

    async fn poll(&self, watcher: &mut LagWatcher, recorder: &mut Option<Recorder>) -> Result<Evaluation, Failure> {
        let evaluation = watcher.poll(|sample| recorder.iter_mut().for_each(|recorder| recorder.record(sample))).await;
        if let (Some(recorder), Some(path)) = (recorder, &self.record) {
            recorder
                .flush()
                .map_err(|error| Failure::could_not_run(format!("cannot record to {}: {error}", path.display())))?;
        }
        Ok(evaluation)
    }
}
