//! `kvouch audit`.

mod init;

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Subcommand};
use kvouch_core::Text;
use kvouch_core::audit::AuditError;
use kvouch_core::field::Field;
use kvouch_core::pattern::{Pattern, Selection};
use kvouch_core::span::{parse_duration, parse_positive_duration};
use kvouch_engine::audit::{AuditFailure, Auditor};
use kvouch_engine::scanning::Gauge;
use kvouch_kafka::{Cluster, ErrorKind};

use super::connect::{ConnectArgs, Other};
use super::judging::{PeriodArgs, WeightArgs};
use super::reading::parse_rate;
use crate::exit::{Exit, Failure};
use crate::output::{Audited, Console, show_audit, with_progress};

#[derive(Debug, Args)]
#[command(subcommand_negates_reqs = true)]
pub struct AuditArgs {
    #[command(subcommand)]
    command: Option<AuditCommand>,
    /// One topic's exact name
    #[arg(short, long, required = true, value_name = "NAME", value_parser = topic_name)]
    topic: Option<Text>,
    /// A group's name, or a glob with * and ?; may be repeated [default: every group that sends receipts]
    #[arg(short, long, value_name = "GLOB")]
    group: Vec<Pattern>,
    /// A record that is received later than this after its timestamp is late
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    latency_objective: Option<Duration>,
    /// What identifies an event: key, header:NAME or value:/json/pointer. It finds events that are in the log twice
    #[arg(long, value_name = "FIELD")]
    event_id: Option<Field>,
    /// The width of the windows that are shown
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_positive_duration)]
    window: Duration,
    /// The most bytes to read a second, such as 50MB
    #[arg(long, env = "KVOUCH_MAX_RATE", value_name = "SIZE", value_parser = parse_rate)]
    max_rate: Option<NonZeroU64>,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    weights: WeightArgs,
    #[command(flatten)]
    receipts: ReceiptsArgs,
}

#[derive(Debug, Subcommand)]
enum AuditCommand {
    /// Create the topic that clients send their receipts to
    Init(init::InitArgs),
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The receipts, where they are elsewhere")]
struct ReceiptsArgs {
    /// Their topic
    #[arg(long, global = true, env = "KVOUCH_RECEIPTS_TOPIC", value_name = "NAME", default_value = "_kvouch-receipts", value_parser = topic_name)]
    receipts_topic: Text,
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

fn topic_name(text: &str) -> Result<Text, String> {
    let is_legal =
        (1..=249).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    is_legal
        .then(|| text.into())
        .ok_or_else(|| "a topic's exact name has letters, digits, dots, underscores and hyphens".into())
}

impl AuditArgs {
    pub fn has_findings(&self) -> bool {
        self.command.is_none()
    }

    pub async fn run(self, connect: &ConnectArgs, console: &mut Console) -> Result<Exit, Failure> {
        let (config, receipts) = (connect.config()?, self.receipts);
        let elsewhere = Other {
            role: "receipts",
            bootstrap_server: receipts.receipts_bootstrap_server,
            command_config: receipts.receipts_command_config,
            property: receipts.receipts_property,
            cluster: receipts.receipts_cluster,
        };
        let elsewhere = connect.other(&config, elsewhere)?;
        let topic = match (self.command, self.topic) {
            (Some(AuditCommand::Init(init)), _) => {
                return init
                    .run(elsewhere.map_or_else(|| connect.target(&config), Ok)?, receipts.receipts_topic, console)
                    .await;
            }
            (None, topic) => topic.unwrap_or_default(),
        };
        let (period, weights, target) = (self.period.period()?, self.weights.over(None)?, connect.target(&config)?);
        let cluster = Arc::new(Cluster::new(target.settings));
        let auditor = Auditor {
            receipts_cluster: elsewhere.map_or_else(|| cluster.clone(), |other| Arc::new(Cluster::new(other.settings))),
            receipts_topic: receipts.receipts_topic,
            groups: Selection { include: self.group, exclude: Vec::new() },
            window: self.window,
            latency_objective: self.latency_objective,
            event_id: self.event_id.or_else(|| config.event_id(&topic)),
            spill_folder: std::env::temp_dir(),
            gauge: Arc::new(Gauge::new(self.max_rate.map(Into::into))),
            topic: topic.clone(),
            cluster,
            period,
        };
        let (report, findings) = with_progress(&topic, &auditor.gauge, auditor.run()).await.map_err(failure)?;
        Ok(show_audit(
            console,
            &Audited { cluster: &target.name, topic: &topic, report: &report, weights: &weights },
            findings,
        )?
        .into())
    }
}

fn failure(failure: AuditFailure) -> Failure {
    match failure {
        AuditFailure::Kafka(error) if error.kind() == ErrorKind::NotFound => Failure::bad_input(error),
        AuditFailure::Kafka(error) => error.into(),
        AuditFailure::Receipts(error) => Failure::from(error).about("the receipts can't be read"),
        AuditFailure::Rules(AuditError::Spill(error)) => {
            Failure::could_not_run(format!("cannot use a temporary file: {error}"))
                .hint("set TMPDIR to a folder with more room")
        }
        AuditFailure::Rules(error) => {
            Failure::could_not_run(error).hint("audit a shorter period, with --since and --until")
        }
    }
}
