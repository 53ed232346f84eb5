//! One of the config's `checks`.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use jiff::tz::TimeZone;
use kvouch_core::reconcile::{Mode, Truth};
use kvouch_core::recovery::BUILT_IN;
use kvouch_engine::reconcile::Comparison;
use kvouch_engine::reconcile::topic::{Origin, TopicCheck};
use kvouch_engine::recovery::{self as engine, CheckKind};
use kvouch_sources::Query;
use kvouch_sources::connect::Connector;
use kvouch_sources::table::{Relation, Table};
use kvouch_sources::value::{EpochUnit, Factor, Tolerance};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{BaseConfig, Interval, List, Source, Value, get, topic_name};

pub const USUAL_TIMEOUT: Duration = Duration::from_secs(120);

/// A topic and its table, two sides that must agree, or one query that must return no rows.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Check {
    /// The columns that identify a row. For a topic, the default is the table's primary key.
    key: List<String>,
    /// For two sides: the source of truth.
    expected: Option<Source>,
    /// For two sides: the state that is checked.
    actual: Option<Source>,
    /// By column: how far apart two amounts or instants may be, as in 0.01 or 2s.
    tolerance: BTreeMap<String, Value<Tolerance>>,
    /// How long mismatches may take to converge.
    settle: Option<Value<Duration>>,
    /// The columns whose values a mismatch may show.
    reveal: List<String>,
    /// Keys that may differ.
    exceptions: Vec<Exception>,
    /// One of `databases`, or kvouch for the store.
    database: Option<Value<String>>,
    /// With a `topic`, the rows that it is compared with. Without one, each row that it returns is a mismatch.
    query: Option<String>,
    /// For one query: a query for one count, which shows that `query` looked at something.
    coverage: Option<String>,
    /// How long each query may take. The default is 2m, and for a topic's table the database's own.
    timeout: Option<Value<Interval>>,
    /// The topic that is compared with `table` or `query`. The keys below go only with this.
    topic: Option<Value<String>>,
    /// For a topic: one of `clusters`.
    cluster: Option<Value<String>>,
    /// For a topic: the group that writes the table. Records past its commit are pending.
    group: Option<Value<String>>,
    /// For a topic: a table or a view, perhaps with its schema.
    table: Option<Value<String>>,
    /// For a topic: latest, append or multiset. The default follows from the table's key.
    mode: Option<Value<Mode>>,
    /// For a topic, by column: where its value is, if not in the field of its name. Write value:/json/pointer, key,
    /// key:/json/pointer, header:NAME, topic, partition, offset or timestamp.
    columns: BTreeMap<String, Value<Origin>>,
    /// For a topic, by column: what the record's number is multiplied by, such as 0.01 for cents.
    scale: BTreeMap<String, Value<Factor>>,
    /// For a topic, by column of times: what the record's number counts. One of days, seconds, millis, micros and nanos.
    epoch: BTreeMap<String, Value<EpochUnit>>,
    /// For a topic: columns that are not compared.
    ignore: List<String>,
    /// For a topic, by field: the values that a record must have one of, in any letter case. Other records are left out.
    filter: BTreeMap<String, Wanted>,
    /// For a topic, by field: the values with which a record deletes its row, as a tombstone does.
    delete_when: BTreeMap<String, Wanted>,
    /// For a topic: whether fields such as `op: d` are taken for deletes too. The default is true.
    guess_deletes: Option<bool>,
    /// For a topic: whether a row keeps its value for a field that a record lacks.
    partial_updates: Option<bool>,
    /// For a topic: a key's record with the greatest value in this column is its latest.
    version: Option<Value<String>>,
    /// For a topic: a row counts as deleted where this column is true or has a time, or has one of the values, as in `status=cancelled,void`.
    soft_delete: Option<Value<String>>,
    /// For a topic: the zone of the times that have none. The default is UTC.
    time_zone: Option<Value<TimeZone>>,
    /// For a topic: the most rows to read from the table a second.
    max_rows_per_second: Option<NonZeroU64>,
    /// For a topic: `table` if the topic has Debezium's change events for it. The default is `topic`.
    truth: Option<Value<Truth>>,
    /// With `truth: table`: the connector's replication slot in PostgreSQL. The default is all of the database's.
    slot: Option<Value<String>>,
    /// For a topic: the URL of the Kafka Connect worker that runs `connector`.
    connect: Option<Value<String>>,
    /// For a topic: the JDBC sink that writes the table. Its key mode and transforms are read for each run.
    connector: Option<Value<String>>,
    /// With `connector`: whether it may keep the rows of deleted keys.
    allow_ignored_deletes: bool,
    /// For a topic: whether `serve` runs the check. The default is true.
    watch: Option<bool>,
    /// For a topic: how often `serve` compares every row, and not only those of new records. The default depends on the table's size, and is at most 1h.
    full_pass_every: Option<Value<Interval>>,
}

/// One value, or a list of them.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
struct Wanted(serde_json::Value);

impl Wanted {
    fn texts(&self) -> Vec<String> {
        let all = self.0.as_array().map_or(std::slice::from_ref(&self.0), Vec::as_slice);
        all.iter().map(|one| one.as_str().map_or_else(|| one.to_string(), String::from)).collect()
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Exception {
    /// Why, for the evidence.
    name: Value<String>,
    /// A value for each column of the check's key.
    key: Vec<Value<String>>,
}

fn by_column<T: Clone>(settings: &BTreeMap<String, Value<T>>) -> BTreeMap<String, T> {
    settings.iter().map(|(column, setting)| (column.clone(), setting.value.clone())).collect()
}

impl Check {
    /// `store` is where the store is. The error completes "check NAME: …".
    pub fn build(&self, name: &str, config: &BaseConfig, store: &str) -> Result<engine::Check, String> {
        let (timeout, lower) =
            (get(&self.timeout).map_or(USUAL_TIMEOUT, |span| span.0), |name: &String| name.trim().to_lowercase());
        let exception =
            |one: &Exception| (one.name.value.clone(), one.key.iter().map(|part| part.value.clone()).collect());
        let comparison = Comparison {
            key: self.key.0.iter().map(lower).collect(),
            tolerance: self.tolerance.iter().map(|(column, most)| (lower(column), most.value.clone())).collect(),
            reveal: self.reveal.0.iter().map(lower).collect(),
            notations: [&self.expected, &self.actual]
                .map(|side| side.as_ref().map(Source::notation).unwrap_or_default()),
            exceptions: self.exceptions.iter().map(exception).collect(),
        };
        let kind = match self {
            _ if BUILT_IN.contains(&name) => return Err("a built-in check has that name".into()),
            Self { topic: Some(topic), expected: None, actual: None, coverage: None, .. } => {
                CheckKind::Topic(self.of_topic(&topic.value, config, store)?.into())
            }
            Self { topic: None, .. } if self.has_topic_keys() => {
                return Err("it has keys that go only with a `topic`".into());
            }
            Self {
                expected: Some(expected),
                actual: Some(actual),
                topic: None,
                database: None,
                query: None,
                coverage: None,
                ..
            } => {
                let side = |source| config.rowset(source, Some(store), timeout);
                let (expected, actual) = (side(expected)?, side(actual)?);
                if comparison.key.is_empty() {
                    return Err("its sides need a `key` to be joined on".into());
                } else if expected.is_same_as(&actual) {
                    return Err("`expected` and `actual` are the same rows, so it could never fail".into());
                }
                CheckKind::TwoSides { expected, actual }
            }
            Self { expected: None, actual: None, topic: None, database: Some(database), query: Some(sql), .. }
                if self.tolerance.is_empty() =>
            {
                let query = |sql: &String| config.query(database, sql, Some(store), timeout);
                CheckKind::NoRows { query: query(sql)?, coverage: self.coverage.as_ref().map(query).transpose()? }
            }
            _ => {
                let either = "a `topic` and its `table`; `expected` and `actual`; or a `database` and a `query`";
                return Err(format!("give either {either}, and only the keys that go with those"));
            }
        };
        if let Some(odd) =
            self.exceptions.iter().find(|one| one.key.len() != comparison.key.len() || one.key.is_empty())
        {
            return Err(format!(
                "the exception at line {} needs one value for each column of the check's `key`",
                odd.name.line
            ));
        }
        Ok(engine::Check { kind, comparison, settle: get(&self.settle).unwrap_or_default() })
    }

    /// Whether `serve` runs it.
    pub fn is_watched(&self) -> bool {
        self.topic.is_some() && self.watch != Some(false)
    }

    pub fn full_pass_every(&self) -> Option<Duration> {
        get(&self.full_pass_every).map(|span| span.0)
    }

    fn has_topic_keys(&self) -> bool {
        [
            &self.cluster,
            &self.group,
            &self.table,
            &self.version,
            &self.soft_delete,
            &self.slot,
            &self.connect,
            &self.connector,
        ]
        .iter()
        .any(|key| key.is_some())
            || self.columns.len() + self.scale.len() + self.epoch.len() + self.ignore.0.len() + self.filter.len() > 0
            || self.mode.is_some()
            || self.truth.is_some()
            || self.allow_ignored_deletes
            || self.watch.is_some()
            || self.full_pass_every.is_some()
            || !self.delete_when.is_empty()
            || self.guess_deletes.is_some()
            || self.partial_updates.is_some()
            || self.time_zone.is_some()
            || self.max_rows_per_second.is_some()
    }

    fn of_topic(&self, topic: &str, config: &BaseConfig, store: &str) -> Result<TopicCheck, String> {
        let (relation, database) = match (get(&self.table), &self.query, &self.database) {
            (Some(table), None, Some(database)) => (Relation::Table(table), database),
            (None, Some(sql), Some(database)) => (Relation::Query(sql.clone()), database),
            _ => return Err("a `topic` needs a `database`, and either a `table` or a `query`".into()),
        };
        config.check_cluster(&self.cluster).map_err(|failure| failure.to_string())?;
        let Query { name, database, .. } = config.query(database, "", Some(store), Duration::ZERO)?;
        let timeout = get(&self.timeout).map(|span| span.0);
        let filter = |(field, wanted): (&String, &Wanted)| {
            Ok((field.parse::<Origin>().map_err(|error| error.to_string())?, wanted.texts()))
        };
        let connector = match (get(&self.connect), get(&self.connector)) {
            (Some(worker), Some(name)) => Some(Connector::new(&worker, &name).map_err(|error| error.to_string())?),
            (None, None) => None,
            _ => return Err("`connect` and `connector` go together".into()),
        };
        let check = TopicCheck {
            cluster: get(&self.cluster),
            topic: topic_name(topic.trim()).map_err(|error| error.to_string())?,
            group: get(&self.group).map(Into::into),
            table: Table { name, database, relation, timeout, rows_per_second: self.max_rows_per_second },
            mode: get(&self.mode),
            columns: by_column(&self.columns),
            scale: by_column(&self.scale),
            epoch: by_column(&self.epoch),
            ignore: self.ignore.0.clone(),
            filter: self.filter.iter().map(filter).collect::<Result<_, String>>()?,
            delete_when: self.delete_when.iter().map(filter).collect::<Result<_, String>>()?,
            guesses_deletes: self.guess_deletes != Some(false),
            partial_updates: self.partial_updates,
            version: get(&self.version),
            soft_delete: get(&self.soft_delete),
            time_zone: get(&self.time_zone),
            settle: get(&self.settle),
            truth: get(&self.truth).unwrap_or_default(),
            slot: get(&self.slot),
            connector,
            allows_ignored_deletes: self.allow_ignored_deletes,
        };
        check.refuse_contradictions()?;
        Ok(check)
    }
}
