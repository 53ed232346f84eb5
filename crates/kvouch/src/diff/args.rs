//! The flags of `kvouch diff`, and what they mean together with the config.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use kvouch_core::Text;
use kvouch_core::diff::Sides;
use kvouch_core::field::Field;
use kvouch_core::finding::Weights;
use kvouch_core::log::Period;
use kvouch_core::pattern::{Pattern, PatternError};
use kvouch_core::span::parse_duration;
use kvouch_engine::diff::{CopyOptions, Likeness};
use kvouch_sources::Decoder;

use super::config::{Compare, Mirror, USUAL_GRACE};
use crate::config::{BaseConfig, get};
use crate::evidence::EvidenceArgs;
use crate::exit::Failure;
use crate::flags::connect::OtherCluster;
use crate::flags::judging::{PeriodArgs, WeightArgs};
use crate::flags::size::parse_rate;

#[derive(Debug, Args)]
#[command(next_help_heading = "Topics")]
pub struct DiffArgs {
    /// The source: a topic's name, or a glob with * and ?; may be repeated
    #[arg(short, long, required = true, value_name = "GLOB")]
    pub topic: Vec<Pattern>,
    /// Leave these topics out
    #[arg(long, value_name = "GLOB")]
    pub exclude_topic: Vec<Pattern>,
    /// The copy of one topic [default: ALIAS.TOPIC as MirrorMaker names it, else the same name]
    #[arg(long, value_name = "NAME", value_parser = name, conflicts_with = "target_prefix")]
    pub target_topic: Option<Text>,
    /// What each copy's name has before its source's, such as "main."; '' for the same name
    #[arg(long, value_name = "TEXT")]
    pub target_prefix: Option<String>,
    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    weights: WeightArgs,
    /// How long after its timestamp a record is pending, not missing [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Comparing")]
    grace: Option<Duration>,
    /// What identifies an event: key, header:NAME or value:/json/pointer. It finds altered records
    #[arg(long, value_name = "FIELD", help_heading = "Comparing")]
    event_id: Option<Field>,
    /// These headers need not arrive, by name or glob; '*' for all; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Comparing")]
    ignore_header: Vec<Pattern>,
    /// These headers must be the same on both sides, so the mirror may not add or rewrite them; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Comparing")]
    header: Vec<Pattern>,
    /// What is compared [default: last-values where the source is compacted]
    #[arg(long, value_enum, ignore_case = true, value_name = "WHAT", help_heading = "Comparing")]
    compare: Option<Compare>,
    /// For a cut-over: name what this group would skip or read again on the target
    #[arg(short, long, value_name = "NAME", value_parser = name, conflicts_with = "since", help_heading = "Comparing")]
    pub group: Option<Text>,
    /// Its name on the target, if that differs
    #[arg(long, value_name = "NAME", value_parser = name, requires = "group", help_heading = "Comparing")]
    target_group: Option<Text>,
    /// The most bytes to read a second from both sides together, such as 50MB
    #[arg(long, env = "KVOUCH_MAX_RATE", value_name = "SIZE", value_parser = parse_rate, help_heading = "Resources")]
    pub max_rate: Option<NonZeroU64>,
    /// Where a large join may put a temporary file [default: TMPDIR]
    #[arg(long, value_name = "FOLDER", help_heading = "Resources")]
    temp_dir: Option<PathBuf>,
    #[command(flatten)]
    pub evidence: EvidenceArgs,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The target's cluster, where it is another")]
pub struct TargetArgs {
    /// One broker or more, with commas between
    #[arg(long, env = "KVOUCH_TARGET_BOOTSTRAP_SERVER", value_name = "HOST:PORT")]
    target_bootstrap_server: Vec<String>,
    /// Its client.properties; the source's is never used for it
    #[arg(long, env = "KVOUCH_TARGET_COMMAND_CONFIG", value_name = "FILE")]
    target_command_config: Option<PathBuf>,
    /// One client property, which beats the file's; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    target_property: Vec<String>,
    /// Which of the config's clusters
    #[arg(long, env = "KVOUCH_TARGET_CLUSTER", value_name = "NAME")]
    target_cluster: Option<String>,
}

impl TargetArgs {
    pub fn other(&self) -> OtherCluster {
        OtherCluster {
            role: "target",
            bootstrap_server: self.target_bootstrap_server.clone(),
            command_config: self.target_command_config.clone(),
            property: self.target_property.clone(),
            cluster: self.target_cluster.clone(),
        }
    }
}

fn name(text: &str) -> Result<Text, PatternError> {
    text.parse::<Pattern>().map(|_| text.into())
}

impl DiffArgs {
    /// The source topic, if exactly one was named.
    pub fn only_topic(&self) -> Option<&str> {
        if let [only] = &self.topic[..] { only.exact() } else { None }
    }

    pub fn groups(&self) -> Option<Sides<Text>> {
        let source = self.group.clone()?;
        Some(Sides { target: self.target_group.clone().unwrap_or_else(|| source.clone()), source })
    }

    /// Refuses what can be refused before any broker is asked.
    pub fn check(&self) -> Result<Period, Failure> {
        if self.target_topic.is_some() && self.only_topic().is_none() {
            return Err(Failure::bad_input("--target-topic is the copy of one topic, and --topic may choose several")
                .hint("say how the copies are named with --target-prefix"));
        }
        if let Some(folder) = self.temp_dir.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Failure::bad_input(format!("--temp-dir {} is not a folder", folder.display())));
        }
        self.weights(None)?;
        self.period.period()
    }

    pub fn weights(&self, mirror: Option<&Mirror>) -> Result<Weights, Failure> {
        self.weights.over(mirror.map(|mirror| Weights { allow: mirror.allow.0.clone(), deny: mirror.deny.0.clone() }))
    }

    pub fn options(
        &self,
        config: &BaseConfig,
        mirror: Option<&Mirror>,
        topic: &str,
        period: Period,
        decoder: Arc<Decoder>,
    ) -> CopyOptions {
        let ignored = mirror
            .filter(|_| self.ignore_header.is_empty())
            .map_or(&self.ignore_header, |mirror| &mirror.ignore_headers.0);
        let headers = mirror.filter(|_| self.header.is_empty()).map_or(&self.header, |mirror| &mirror.headers.0);
        CopyOptions {
            grace: self.grace.or(mirror.and_then(|mirror| get(&mirror.grace))).unwrap_or(USUAL_GRACE),
            period,
            likeness: Arc::new(Likeness::new(
                self.event_id.clone().or_else(|| config.event_id(topic)),
                headers.clone(),
                ignored.clone(),
                decoder,
            )),
            by_key: self
                .compare
                .or(mirror.and_then(|mirror| get(&mirror.compare)))
                .map(|how| how == Compare::LastValues),
            spill_folder: self.temp_dir.clone().unwrap_or_else(std::env::temp_dir),
        }
    }
}
