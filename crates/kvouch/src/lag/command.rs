//! `kvouch lag`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use kvouch_core::lag::Policy;
use kvouch_engine::lag::{Evaluation, LagOptions, LagWatcher};
use kvouch_engine::timeline::Recorder;
use kvouch_kafka::Cluster;

use super::config::Slas;
use super::deadlines::DeadlineArgs;
use super::reading::ReadingArgs;
use super::table::{render, tally};
use crate::config::BaseConfig;
use crate::console::{Console, Format};
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;
use crate::flags::scope::ScopeArgs;
use crate::flags::store::StoreArgs;
use crate::watch::sampling::SamplingArgs;
use crate::watch::view::{Frame, View};
use kvouch_engine::json::LagJson;

/// Without a deadline there is one sweep. With one, rates are needed, and they take time to see.
const SAMPLE_FOR_A_DEADLINE: Duration = Duration::from_secs(10);
/// Without a deadline, --stall-after has an effect only in a look that is longer.
const STALL_MARGIN: Duration = Duration::from_secs(1);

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
    sampling: SamplingArgs,
    #[command(flatten)]
    reading: ReadingArgs,
    #[command(flatten, next_help_heading = "A server's store, for the losses that it has seen in the last hour")]
    store: StoreArgs,
}

impl LagArgs {
    pub async fn run(
        self,
        connect: &ConnectArgs,
        config: &BaseConfig,
        slas: &Slas,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let target = connect.target(config)?;
        if slas.name_a_cluster() {
            target.require_configured(config, "SLAs for single clusters")?;
        }
        let scope = self.scope.scope();
        let policies = self.deadlines.policies(slas, config, &target.name, &scope);
        if let Some(flag) = self.deadlines.looser_flag(slas, config, &target.name) {
            console.warn(&format!("{flag}, or its variable, replaces a stricter value in the config's `slas`"));
        }
        let queries = slas.deadline_queries(config, Some(&target.name))?;
        let has_deadline = !queries.is_empty() || policies.all().any(Policy::has_deadline);
        let for_a_stall = self.deadlines.stall_after.map_or(Duration::ZERO, |wait| wait.saturating_add(STALL_MARGIN));
        let mut sampler = self.sampling.start(if has_deadline { SAMPLE_FOR_A_DEADLINE } else { for_a_stall })?;
        let once = !self.sampling.watch && sampler.sample().is_none();
        let options =
            LagOptions { once, ..self.reading.options(scope, policies, queries, config.decoder(&target.name)?)? };
        let mut watcher = LagWatcher::new(Cluster::new(target.settings).into(), options);
        if let Some(location) = self.store.existing(config) {
            watcher.recall_losses(&location, &target.name).await;
        }
        let open = |path: &PathBuf| {
            Recorder::open(path, &target.name)
                .map_err(|error| Failure::bad_input(format!("cannot record to {}: {error}", path.display())))
        };
        let mut recorder = self.record.as_ref().map(open).transpose()?;
        let mut view = View::new(target.name, self.sampling.watch);

        let first = sampler.first(self.poll(&mut watcher, &mut recorder)).await;
        let mut latest = first.ok_or_else(|| Failure::could_not_run("stopped before the first answer"))??;
        if let Some(error) = latest.outage {
            return Err(error.into());
        }
        let progress = console.progress(sampler.sample());
        loop {
            if self.sampling.watch {
                show(&mut view, console, &latest, self.partitions)?;
            }
            if console.is_closed() {
                break;
            }
            let Some(next) = sampler.next(self.poll(&mut watcher, &mut recorder)).await else { break };
            latest = next?;
        }
        drop(progress);
        if !self.sampling.watch {
            show(&mut view, console, &latest, self.partitions)?;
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

fn show(view: &mut View, console: &mut Console, evaluation: &Evaluation, with_partitions: bool) -> Result<(), Failure> {
    let Evaluation { at, findings, notices, outage, .. } = evaluation;
    if console.format == Format::Json {
        console.many_json_lines(&findings.reports, |report, out| LagJson::write_line(&view.cluster, report, out))?;
    }
    let frame = Frame { at: *at, outage: outage.as_ref(), notices, alerts: &findings.alerts };
    view.finish(console, frame, || (tally(&findings.reports), render(&findings.reports, with_partitions)))
}
