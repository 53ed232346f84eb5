//! The flags of `kvouch reconcile`.

use std::num::NonZeroU64;
use std::time::Duration;

use clap::Args;
use kvouch_core::reconcile::Mode;
use kvouch_core::span::parse_duration;
use kvouch_core::{Text, Timestamp};
use kvouch_engine::reconcile::Comparison;
use kvouch_engine::reconcile::topic::{Origin, TopicCheck};
use kvouch_sources::Database;
use kvouch_sources::table::{Relation, Table};

use crate::config::{BaseConfig, topic_name};
use crate::exit::Failure;
use crate::flags::size::parse_rate;
use crate::flags::time;

#[derive(Debug, Args)]
pub struct ReconcileArgs {
    /// One of the config's `checks`, in place of --topic and --table
    #[arg(conflicts_with_all = ["suggest", "topic", "group", "table", "key", "column", "ignore", "mode", "version_column", "soft_delete"])]
    pub check: Option<String>,
    /// Print the mapping as config, and compare nothing
    #[arg(long)]
    pub suggest: bool,
    /// Show these columns' values in findings, with commas between
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub reveal: Vec<String>,
    /// Only keys with a record from then on: an instant, or how long ago
    #[arg(long, value_name = "TIME", value_parser = time::past)]
    pub since: Option<Timestamp>,
    /// How long a row that seems wrong is given to become right [default: 2s with a group, else 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub settle: Option<Duration>,
    #[command(flatten)]
    pub sides: SideArgs,
    #[command(flatten)]
    mapping: MappingArgs,
    /// The most bytes to read from Kafka a second, such as 50MB
    #[arg(long, env = "KVOUCH_MAX_RATE", value_name = "SIZE", value_parser = parse_rate, help_heading = "Resources")]
    pub max_rate: Option<NonZeroU64>,
    /// The most rows to read from the table a second
    #[arg(long, value_name = "COUNT", help_heading = "Resources")]
    pub max_rows_per_second: Option<NonZeroU64>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The topic and the table")]
pub struct SideArgs {
    /// One topic's exact name
    #[arg(short, long, value_name = "NAME", value_parser = topic_name, required_unless_present = "check", requires = "table")]
    topic: Option<Text>,
    /// The group that writes the table. Records past its commit are pending
    #[arg(short, long, value_name = "NAME")]
    group: Option<String>,
    /// A postgres:// or mysql:// URL, a SQLite file, or one of the config's `databases`
    #[arg(long, env = "KVOUCH_DATABASE", value_name = "URL", hide_env_values = true)]
    pub database: Option<String>,
    /// A table or a view, perhaps with its schema
    #[arg(long, value_name = "NAME", requires = "database")]
    table: Option<String>,
    /// The Schema Registry, for Avro and Protobuf [default: the cluster's in the config]
    #[arg(long, env = "KVOUCH_SCHEMA_REGISTRY", value_name = "URL", hide_env_values = true)]
    pub schema_registry: Option<String>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The mapping")]
struct MappingArgs {
    /// The columns that identify a row, with commas between [default: the primary key]
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    key: Vec<String>,
    /// Where a column's value is, as in city=value:/address/city, id=key or tenant=header:tenant; may be repeated
    #[arg(long, value_name = "COLUMN=FIELD", value_parser = column_origin)]
    column: Vec<(String, Origin)>,
    /// Columns that are not compared, with commas between
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    ignore: Vec<String>,
    /// What the table holds: each key's latest record, a row for each event, or rows without a key [default: by its key]
    #[arg(long, value_name = "latest|append|multiset")]
    mode: Option<Mode>,
    /// A key's record with the greatest value in this column is its latest
    #[arg(long, value_name = "COLUMN")]
    version_column: Option<String>,
    /// A row counts as deleted where this column is true, or has a time
    #[arg(long, value_name = "COLUMN")]
    soft_delete: Option<String>,
}

fn column_origin(text: &str) -> Result<(String, Origin), String> {
    let (column, origin) = text.split_once('=').ok_or("write COLUMN=FIELD, as in city=value:/address/city")?;
    Ok((column.trim().into(), origin.parse::<Origin>().map_err(|error| error.to_string())?))
}

impl ReconcileArgs {
    pub fn check_from_flags(&self, config: &BaseConfig) -> Result<(TopicCheck, Comparison), Failure> {
        let (SideArgs { topic, group, database, table, .. }, mapping) = (&self.sides, &self.mapping);
        let given = database.as_deref().unwrap_or_default();
        let database = config.database(given).unwrap_or_else(|| Database::at(given));
        let database = database.map_err(|error| Failure::bad_input(format!("--database: {error}")))?;
        let relation = Relation::Table(table.clone().unwrap_or_default());
        let check = TopicCheck {
            cluster: None,
            topic: topic.clone().unwrap_or_default(),
            group: group.as_deref().map(Into::into),
            table: Table { name: database.location(), database, relation, timeout: None, rows_per_second: None },
            mode: mapping.mode,
            columns: mapping.column.iter().cloned().collect(),
            scale: Default::default(),
            epoch: Default::default(),
            ignore: mapping.ignore.clone(),
            filter: Vec::new(),
            version: mapping.version_column.clone(),
            soft_delete: mapping.soft_delete.clone(),
            time_zone: None,
            settle: None,
        };
        Ok((check, Comparison { key: mapping.key.clone(), ..Comparison::default() }))
    }
}
