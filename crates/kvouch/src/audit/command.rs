//! `kvouch audit`.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Subcommand};
use kvouch_core::audit::pipeline::{Pipeline, Stage};
use kvouch_core::audit::{AuditError, Report};
use kvouch_core::coverage::{Gap, What};
use kvouch_core::field::Field;
use kvouch_core::log::Period;
use kvouch_core::pattern::{Pattern, Selection};
use kvouch_core::span::{parse_duration, parse_positive_duration};
use kvouch_core::{Text, words};
use kvouch_engine::audit::{AuditFailure, Auditor, millis};
use kvouch_engine::scan::Scanner;
use kvouch_kafka::{Cluster, ErrorKind};

use super::chain::{ChainedTopic, MirrorChain};
use super::config::{Audit, USUAL_RECEIPTS_TOPIC, latency_objective};
use super::init::InitArgs;
use super::view::{StageFindings, show_audit};
use crate::config::{BaseConfig, topic_name};
use crate::console::Console;
use crate::console::progress::with_progress;
use crate::diff::config::Mirror;
use crate::evidence::EvidenceArgs;
use crate::exit::{Exit, Failure};
use crate::flags::connect::{ConnectArgs, OtherCluster};
use crate::flags::judging::{PeriodArgs, WeightArgs};
use crate::flags::size::parse_rate;

#[derive(Debug, Args)]
#[command(subcommand_negates_reqs = true)]
pub struct AuditArgs {
    #[command(subcommand)]
    command: Option<AuditCommand>,
    /// One topic's exact name
    #[arg(short, long, required = true, value_name = "NAME", value_parser = topic_name)]
    topic: Option<Text>,
    /// A group's name, or a glob with * and ?; may be repeated [default: every group of the topic]
    #[arg(short, long, value_name = "GLOB")]
    group: Vec<Pattern>,
    /// Leave these groups out, such as those that send no receipts; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude_group: Vec<Pattern>,
    /// A record that is received later than this after its timestamp is late
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    latency_objective: Option<Duration>,
    /// What identifies an event: key, header:NAME or value:/json/pointer. It finds events that are in the log twice
    #[arg(long, value_name = "FIELD")]
    event_id: Option<Field>,
    /// The width of the windows that are shown
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_positive_duration)]
    window: Duration,
    /// Audit only this topic, although the config's mirrors make it part of a pipeline
    #[arg(long)]
    no_mirrors: bool,
    /// The most bytes to read a second, such as 50MB
    #[arg(long, env = "KVOUCH_MAX_RATE", value_name = "SIZE", value_parser = parse_rate)]
    max_rate: Option<NonZeroU64>,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    weights: WeightArgs,
    #[command(flatten)]
    receipts: ReceiptsArgs,
    #[command(flatten)]
    pub evidence: EvidenceArgs,
}

#[derive(Debug, Subcommand)]
enum AuditCommand {
    /// Create the topic that clients send their receipts to
    Init(InitArgs),
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The receipts, where they are elsewhere")]
struct ReceiptsArgs {
    /// Their topic [default: _kvouch-receipts]
    #[arg(long, global = true, env = "KVOUCH_RECEIPTS_TOPIC", value_name = "NAME", value_parser = topic_name)]
    receipts_topic: Option<Text>,
    /// One broker or more of their cluster, with commas between
    #[arg(long, global = true, env = "KVOUCH_RECEIPTS_BOOTSTRAP_SERVER", value_name = "HOST:PORT")]
    receipts_bootstrap_server: Vec<String>,
    /// Its client.properties; the topic's is never used for it
    #[arg(long, global = true, env = "KVOUCH_RECEIPTS_COMMAND_CONFIG", value_name = "FILE")]
    receipts_command_config: Option<PathBuf>,
    /// One client property, which beats the file's; may be repeated
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    receipts_property: Vec<String>,
    /// Which of the config's clusters
    #[arg(long, global = true, env = "KVOUCH_RECEIPTS_CLUSTER", value_name = "NAME")]
    receipts_cluster: Option<String>,
}

impl AuditArgs {
    pub fn has_findings(&self) -> bool {
        self.command.is_none()
    }

    pub async fn run(
        mut self,
        connect: &ConnectArgs,
        config: &BaseConfig,
        mirrors: &[Mirror],
        audits: &[Audit],
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        let receipts = &mut self.receipts;
        let elsewhere = OtherCluster {
            role: "receipts",
            bootstrap_server: std::mem::take(&mut receipts.receipts_bootstrap_server),
            command_config: receipts.receipts_command_config.take(),
            property: std::mem::take(&mut receipts.receipts_property),
            cluster: receipts.receipts_cluster.take(),
        };
        let elsewhere = connect.other(config, elsewhere)?;
        if let Some(AuditCommand::Init(init)) = self.command {
            let topic = self.receipts.receipts_topic.unwrap_or(USUAL_RECEIPTS_TOPIC.into());
            return init.run(elsewhere.map_or_else(|| connect.target(config), Ok)?, topic, console).await;
        }
        let mut chain = MirrorChain::of(
            self.topic.clone().unwrap_or_default(),
            !self.no_mirrors,
            connect,
            config,
            mirrors,
            audits,
        )?;
        let (period, scanner) = (self.period.period()?, Arc::new(Scanner::new(self.max_rate.map(Into::into))));
        let elsewhere = elsewhere.map(|other| Arc::new(Cluster::new(other.settings)));
        let (mut stages, mut findings, topics) = (Vec::new(), Vec::new(), std::mem::take(&mut chain.topics));
        for ChainedTopic { cluster, topic, mirror } in &topics {
            let default_cluster = &chain.default_cluster;
            let plan = audits
                .iter()
                .map(|audit| audit.plan(default_cluster))
                .find(|plan| (&plan.cluster, &plan.topic) == (cluster, topic));
            let receipts_topic =
                self.receipts.receipts_topic.clone().or(plan.as_ref().map(|plan| plan.receipts_topic.clone()));
            let groups =
                plan.as_ref().filter(|_| self.group.is_empty()).map_or(&self.group, |plan| &plan.groups.include);
            let excluded = plan.iter().flat_map(|plan| &plan.groups.exclude).filter(|_| self.group.is_empty());
            let auditor = Auditor {
                cluster: chain.connect(cluster)?,
                topic: topic.clone(),
                receipts_cluster: match &elsewhere {
                    Some(other) => other.clone(),
                    None => chain.connect(plan.as_ref().map_or(cluster, |plan| &plan.receipts_cluster))?,
                },
                receipts_topic: receipts_topic.unwrap_or(USUAL_RECEIPTS_TOPIC.into()),
                groups: Selection {
                    include: groups.clone(),
                    exclude: excluded.chain(&self.exclude_group).cloned().collect(),
                },
                // What the config says of one topic's groups holds for that topic.
                is_one_of_several: topics.len() > 1 && (groups.is_empty() || !self.group.is_empty()),
                period: Period { since: period.since.or(plan.as_ref().and_then(|plan| plan.since)), ..period },
                window: self.window,
                unaudited_copies: Vec::new(),
                latency_objective: self.latency_objective.or_else(|| {
                    latency_objective(audits, mirrors, &chain.default_cluster, (cluster.clone(), topic.clone()))
                }),
                // In a copy, the comparison finds the events that are there twice.
                event_id: self.event_id.clone().or_else(|| config.event_id(topic)).filter(|_| mirror.is_none()),
                decoder: config.decoder(cluster)?,
                spill_folder: std::env::temp_dir(),
                scanner: scanner.clone(),
            };
            console.source(format!("brokers of {cluster}"), words::list_all(&auditor.cluster.settings().bootstrap));
            console.source(format!("receipts of {topic}"), &auditor.receipts_topic);
            auditor.latency_objective.inspect(|most| {
                console.source(format!("latency objective of {topic}"), words::duration(most.as_secs_f64()))
            });
            let weights = self.weights.over(plan.map(|plan| plan.weights))?;
            let (report, own) = match with_progress(topic, &scanner, auditor.run()).await {
                // One cluster's outage spoils only its own hops.
                Err(error) if stages.len() != chain.asked => (
                    Report {
                        coverage: [Gap::blocking(What::Offsets, error.to_string())].into_iter().collect(),
                        ..Report::default()
                    },
                    None,
                ),
                audited => audited.map(|(report, findings)| (report, Some(findings))).map_err(failure)?,
            };
            let (copy, of_copy) = match mirror {
                Some(mirror) => chain
                    .compare(mirror, period, &self.weights, &scanner)
                    .await
                    .map(|(copy, found)| (Some(copy), found))?,
                None => (None, None),
            };
            stages.push(Stage {
                cluster: cluster.clone(),
                topic: topic.clone(),
                report,
                weights,
                latency_objective_millis: auditor.latency_objective.map(millis),
                copy,
            });
            findings.push(StageFindings { own, of_copy });
        }
        let pipeline = Pipeline::new(stages, &Selection { include: self.group, exclude: Vec::new() });
        show_audit(console, &pipeline, chain.asked, findings)?;
        Ok(pipeline.verdict.into())
    }
}

fn failure(failure: AuditFailure) -> Failure {
    match failure {
        AuditFailure::Kafka(error) if error.kind() == ErrorKind::NotFound => Failure::bad_input(error),
        AuditFailure::Kafka(error) => error.into(),
        AuditFailure::Receipts(error) | AuditFailure::NoReceiptsTopic(error) => {
            Failure::from(error).about("the receipts can't be read")
        }
        AuditFailure::Rules(AuditError::Spill(error)) => {
            Failure::could_not_run(format!("cannot use a temporary file: {error}"))
                .hint("set TMPDIR to a folder with more room")
        }
        AuditFailure::Rules(error) => {
            Failure::could_not_run(error).hint("audit a shorter period, with --since and --until")
        }
    }
}
