//! The flags of `kvouch reconcile`.

use std::fmt::Display;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use kvouch_core::reconcile::{Mode, Truth};
use kvouch_core::span::parse_duration;
use kvouch_core::{Text, Timestamp};
use kvouch_engine::reconcile::Comparison;
use kvouch_engine::reconcile::topic::{Origin, TopicCheck};
use kvouch_sources::Database;
use kvouch_sources::table::{Relation, Table};
use kvouch_sources::value::EpochUnit;

use crate::config::{BaseConfig, topic_name};
use crate::evidence::EvidenceArgs;
use crate::exit::Failure;
use crate::flags::size::parse_rate;
use crate::flags::time;

#[derive(Debug, Args)]
pub struct ReconcileArgs {
    /// One of the config's `checks`, in place of --topic and --table
    #[arg(conflicts_with_all = ["suggest", "topic", "group", "table", "key", "column", "ignore", "mode", "version_column", "soft_delete", "epoch", "delete_when", "guess_deletes", "partial_updates", "truth", "slot", "connector"])]
    pub check: Option<String>,
    /// Print the mapping as config, and compare nothing
    #[arg(long, conflicts_with_all = ["evidence", "report"])]
    pub suggest: bool,
    /// Show these columns' values in findings, with commas between
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub reveal: Vec<String>,
    /// Only keys with a record that is stamped from then on, or follows one that is: an instant, or how long ago
    #[arg(long, value_name = "TIME", value_parser = time::past)]
    pub since: Option<Timestamp>,
    /// How long a row that seems wrong is given to become right [default: 2s with a group, else 10s; 75s with --truth table]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub settle: Option<Duration>,
    #[command(flatten)]
    pub sides: SideArgs,
    #[command(flatten)]
    mapping: MappingArgs,
    #[command(flatten)]
    pub evidence: EvidenceArgs,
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
    #[arg(short, long, value_name = "NAME", value_parser = topic_name, required_unless_present_any = ["check", "connector"])]
    pub topic: Option<Text>,
    /// The group that writes the table. Records past its commit are pending
    #[arg(short, long, value_name = "NAME")]
    group: Option<String>,
    /// A postgres:// or mysql:// URL, a SQLite file, or one of the config's `databases` [default: the connector's, or else $KVOUCH_DATABASE]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// A table or a view, perhaps with its schema
    #[arg(long, value_name = "NAME", required_unless_present_any = ["check", "connector"])]
    pub table: Option<String>,
    /// Which side the other is written from. With `table`, the topic has Debezium's change events [default: topic]
    #[arg(long, value_name = "topic|table", conflicts_with = "connector")]
    truth: Option<Truth>,
    /// With --truth table: the connector's replication slot in PostgreSQL [default: all of the database's]
    #[arg(long, value_name = "NAME", requires = "truth")]
    slot: Option<String>,
    /// A Kafka Connect worker's REST API
    #[arg(long, env = "KVOUCH_CONNECT", value_name = "URL", hide_env_values = true)]
    pub connect: Option<String>,
    /// A JDBC sink, whose config gives the topics, the group, the database, the tables and the mapping
    #[arg(long, value_name = "NAME", requires = "connect")]
    pub connector: Option<String>,
    /// Let that sink keep the rows of deleted keys, as it does without delete.enabled
    #[arg(long, requires = "connector")]
    allow_ignored_deletes: bool,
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
    #[arg(long, value_name = "COLUMN=FIELD", value_parser = pair::<String, Origin>)]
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
    /// A row counts as deleted where this column is true or has a time, or has one of the values, as in status=cancelled,void
    #[arg(long, value_name = "COLUMN[=VALUES]")]
    soft_delete: Option<String>,
    /// More records that delete their row, as in value:/type=Deleted,Purged; may be repeated
    #[arg(long, value_name = "FIELD=VALUE", value_parser = pair::<Origin, String>)]
    delete_when: Vec<(Origin, String)>,
    /// Whether fields such as `op: d` are taken for deletes too [default: true]
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    guess_deletes: Option<bool>,
    /// Whether a row keeps its value for a field that a record lacks
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    partial_updates: Option<bool>,
    /// What a column's numbers count, as in born=millis; may be repeated
    #[arg(long, value_name = "COLUMN=UNIT", value_parser = pair::<String, EpochUnit>)]
    epoch: Vec<(String, EpochUnit)>,
}

fn pair<A: FromStr<Err: Display>, B: FromStr<Err: Display>>(text: &str) -> Result<(A, B), String> {
    let (name, value) = text.split_once('=').ok_or("write two parts with = between them: --help has an example")?;
    let name = name.trim().parse().map_err(|error: A::Err| error.to_string())?;
    Ok((name, value.trim().parse().map_err(|error: B::Err| error.to_string())?))
}

impl ReconcileArgs {
    /// The variable may be set for another check, and so never takes the place of a connector's own database.
    pub fn database_as_given(&self) -> Option<String> {
        self.sides
            .database
            .clone()
            .or_else(|| std::env::var("KVOUCH_DATABASE").ok().filter(|_| self.sides.connector.is_none()))
    }

    /// None if the flags name no database.
    pub fn database(&self, config: &BaseConfig) -> Result<Option<Database>, Failure> {
        let found =
            self.database_as_given().map(|given| config.database(&given).unwrap_or_else(|| Database::at(&given)));
        found.transpose().map_err(|error| Failure::bad_input(format!("--database: {error}")))
    }

    pub fn check_from_flags(
        &self,
        topic: Text,
        database: Database,
        table: String,
    ) -> Result<(TopicCheck, Comparison), Failure> {
        let (SideArgs { group, truth, slot, .. }, mapping) = (&self.sides, &self.mapping);
        let relation = Relation::Table(table);
        let table = Table { name: database.location(), database, relation, timeout: None, rows_per_second: None };
        let values = |text: &str| text.split(',').map(|value| value.trim().to_owned()).collect();
        let deletes = mapping.delete_when.iter().map(|(origin, text)| (origin.clone(), values(text)));
        let check = TopicCheck {
            group: group.as_deref().map(Into::into),
            mode: mapping.mode,
            columns: mapping.column.iter().cloned().collect(),
            epoch: mapping.epoch.iter().cloned().collect(),
            ignore: mapping.ignore.clone(),
            delete_when: deletes.collect(),
            guesses_deletes: mapping.guess_deletes != Some(false),
            partial_updates: mapping.partial_updates,
            version: mapping.version_column.clone(),
            soft_delete: mapping.soft_delete.clone(),
            truth: truth.unwrap_or_default(),
            slot: slot.clone(),
            allows_ignored_deletes: self.sides.allow_ignored_deletes,
            ..TopicCheck::new(topic, table)
        };
        check.refuse_contradictions().map_err(Failure::bad_input)?;
        Ok((check, Comparison { key: mapping.key.clone(), ..Comparison::default() }))
    }
}
