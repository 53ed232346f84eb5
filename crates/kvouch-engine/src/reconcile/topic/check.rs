//! What the user says of a topic and its table, and why they could not be compared.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::tz::TimeZone;
use kvouch_core::reconcile::{Mode, Truth};
use kvouch_core::spill::SpillError;
use kvouch_core::{Text, words};
use kvouch_sources::connect::{ConnectError, Connector};
use kvouch_sources::table::Table;
use kvouch_sources::value::{EpochUnit, Factor};
use kvouch_sources::{DecodeError, SourceError};

use super::Origin;

/// Columns are named in any letter case.
#[derive(Debug, Clone)]
pub struct TopicCheck {
    pub cluster: Option<String>,
    pub topic: Text,
    pub group: Option<Text>,
    pub table: Table,
    pub mode: Option<Mode>,
    /// The columns whose values are not in the field of their own name.
    pub columns: BTreeMap<String, Origin>,
    pub scale: BTreeMap<String, Factor>,
    pub epoch: BTreeMap<String, EpochUnit>,
    pub ignore: Vec<String>,
    /// A record counts if it has one of the values at each of these.
    pub filter: Vec<(Origin, Vec<String>)>,
    /// A record deletes its row if it has one of the values at any of these.
    pub delete_when: Vec<(Origin, Vec<String>)>,
    /// Whether fields such as `op: d` are looked for too.
    pub guesses_deletes: bool,
    /// Whether a row keeps its value for a field that a record lacks.
    pub partial_updates: Option<bool>,
    pub version: Option<String>,
    pub soft_delete: Option<String>,
    pub time_zone: Option<TimeZone>,
    pub settle: Option<Duration>,
    pub truth: Truth,
    /// Where the table is the truth: the replication slot of the connector that reads it.
    pub slot: Option<String>,
    /// The JDBC sink that writes the table. Its config is read for each run.
    pub connector: Option<Connector>,
    /// Whether that sink may keep the rows of deleted keys.
    pub allows_ignored_deletes: bool,
}

impl TopicCheck {
    /// With the mapping that the table's declarations suggest.
    pub fn new(topic: Text, table: Table) -> Self {
        let (cluster, group, mode, columns, scale, epoch, ignore, filter, delete_when) = Default::default();
        let (partial_updates, version, soft_delete, time_zone, settle, truth, slot, connector) = Default::default();
        Self {
            cluster,
            topic,
            group,
            table,
            mode,
            columns,
            scale,
            epoch,
            ignore,
            filter,
            delete_when,
            guesses_deletes: true,
            allows_ignored_deletes: false,
            partial_updates,
            version,
            soft_delete,
            time_zone,
            settle,
            truth,
            slot,
            connector,
        }
    }

    pub fn refuse_contradictions(&self) -> Result<(), &'static str> {
        match self.truth {
            Truth::Table if self.group.is_some() || self.connector.is_some() => {
                Err("where the table is the truth, no group or sink writes it: leave that out")
            }
            Truth::Table if self.mode.is_some() || self.version.is_some() || self.soft_delete.is_some() => Err(
                "where the table is the truth, each key's last record must be its row: give no mode, version or soft delete",
            ),
            Truth::Topic if self.slot.is_some() => Err("a slot goes only with the table as the truth"),
            _ => Ok(()),
        }
    }

    /// All that can change a result, apart from the topic, the table and the comparison. Evidence keeps these texts.
    pub fn settings(&self) -> BTreeMap<String, String> {
        let single = [
            ("group", self.group.as_deref()),
            ("mode", self.mode.map(Mode::name)),
            ("partial_updates", self.partial_updates.map(|are| if are { "true" } else { "false" })),
            ("guess_deletes", (!self.guesses_deletes).then_some("false")),
            ("truth", (self.truth == Truth::Table).then_some(self.truth.name())),
            ("allow_ignored_deletes", self.allows_ignored_deletes.then_some("true")),
            ("slot", self.slot.as_deref()),
            ("connector", self.connector.as_ref().map(|connector| &*connector.name)),
            ("version", self.version.as_deref()),
            ("soft_delete", self.soft_delete.as_deref()),
            ("time_zone", self.time_zone.as_ref().and_then(TimeZone::iana_name)),
        ];
        let mut all =
            BTreeMap::from_iter(single.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))));
        all.extend(self.columns.iter().map(|(column, origin)| (format!("columns.{column}"), origin.to_string())));
        all.extend(self.scale.iter().map(|(column, factor)| (format!("scale.{column}"), factor.to_string())));
        all.extend(self.epoch.iter().map(|(column, unit)| (format!("epoch.{column}"), unit.name().into())));
        all.extend(self.filter.iter().map(|(origin, values)| (format!("filter.{origin}"), values.join(", "))));
        let deletes = self.delete_when.iter();
        all.extend(deletes.map(|(origin, values)| (format!("delete_when.{origin}"), values.join(", "))));
        all.extend((!self.ignore.is_empty()).then(|| ("ignore".into(), self.ignore.join(", "))));
        all
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReconcileError {
    #[error(transparent)]
    Kafka(#[from] kvouch_kafka::Error),
    #[error(transparent)]
    Table(#[from] SourceError),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("the table was truncated again and again while it was compared")]
    Truncating,
    #[error("cannot use a temporary file: {0}")]
    Spill(SpillError),
    #[error("{table} has no column `{column}`: it has {}", words::list_some(.known, 20))]
    NoColumn { table: String, column: String, known: Vec<String> },
    #[error("the key's column `{column}` is in no record: map it to one of {}, or name another key", words::list_some(.fields, 20))]
    KeyNotInRecords { column: String, fields: Vec<String> },
    #[error("the mode `{}` needs a key, and {table} has none that the records have: name its columns", .mode.name())]
    NoKey { mode: Mode, table: String },
    #[error("a table without a key is compared row by row, and so can't have {0}: name a key")]
    NeedsKey(&'static str),
    #[error("the column `{0}` can't be ignored, since it is the key, the version or the mark of a soft delete")]
    NeededColumn(String),
    #[error("no column of {0} is in the records: map one, or name the table that they are for")]
    NothingInCommon(String),
    #[error("no record that was tried could be decoded: {0}")]
    Undecodable(&'static str),
    #[error("topic {0} was created again or cut short while it was read")]
    Recreated(Text),
}
