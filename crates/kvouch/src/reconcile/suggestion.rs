//! Writes a mapping as config.

use std::collections::BTreeMap;

use kvouch_core::reconcile::{Mode, Truth};
use kvouch_core::words::list_all;
use kvouch_engine::reconcile::topic::{Mapping, Origin, TopicCheck};
use kvouch_kafka::Settings;
use kvouch_sources::table::Relation;
use reqwest::Url;
use serde_json::{Map, Value, json};

use super::args::ReconcileArgs;
use crate::config::BaseConfig;
use crate::display::printable;
use crate::exit::Failure;

/// A variable stands in for a URL that may hold a password.
fn without_secret(location: &str, variable: &str) -> String {
    let is_plain = !location.contains("://")
        || Url::parse(location).is_ok_and(|url| url.password().is_none() && url.query().is_none());
    if is_plain { location.into() } else { format!("${{{variable}}}") }
}

/// A config with a check for each topic.
pub struct Suggestion<'a> {
    args: &'a ReconcileArgs,
    base: &'a BaseConfig,
    whole: Value,
    remarks: String,
}

impl<'a> Suggestion<'a> {
    pub fn new(args: &'a ReconcileArgs, base: &'a BaseConfig, settings: &Settings) -> Self {
        let mut whole = json!({});
        if base.clusters.is_empty() {
            let cluster = &mut whole["clusters"]["main"];
            cluster["bootstrap_servers"] =
                settings.bootstrap.iter().map(|address| Value::from(address.to_string())).collect();
            if let Some(url) = &args.sides.schema_registry {
                cluster["schema_registry"]["url"] = without_secret(url, "KVOUCH_SCHEMA_REGISTRY").into();
            }
        }
        Self { args, base, whole, remarks: String::new() }
    }

    pub fn text(&self) -> Result<String, Failure> {
        let yaml = serde_saphyr::to_string(&self.whole).map_err(Failure::could_not_run)?;
        Ok(format!(
            "{}# Columns are matched by name. To map one otherwise, put it under `columns`.\n{yaml}",
            self.remarks
        ))
    }

    pub fn add(&mut self, check: &TopicCheck, key: &[String], mapping: &Mapping) {
        let (args, base) = (self.args, self.base);
        // A field that is named in `columns` must be spelled just so, and one that is matched by name need not be.
        let columns =
            Map::from_iter(check.columns.iter().map(|(column, origin)| (column.clone(), origin.to_string().into())));
        let remarks = mapping.columns.iter().filter(|one| one.given.is_none()).map(|one| {
            let origin = one.found.as_ref().map_or("in no record that was sampled".into(), Origin::to_string);
            format!("#   {}\n", printable(&format!("{}: {origin}", one.column.name)))
        });
        let delete_when = Some(&check.delete_when).filter(|all| !all.is_empty()).map(|all| {
            let mut by_field = BTreeMap::<_, Vec<_>>::new();
            all.iter().for_each(|(origin, values)| by_field.entry(origin.to_string()).or_default().extend(values));
            by_field
        });
        let epoch = BTreeMap::from_iter(check.epoch.iter().map(|(column, unit)| (column, unit.name())));
        let given = args.database_as_given();
        let typed = given.as_deref();
        let is_new = typed.is_none_or(|given| !base.databases.contains_key(given));
        let (relation, rows) = match &check.table.relation {
            Relation::Table(table) => ("table", table),
            Relation::Query(sql) => ("query", sql),
        };
        let mut own = json!({
            "topic": check.topic,
            "group": check.group,
            "database": if is_new { "sink" } else { typed.unwrap_or(&check.table.name) },
            relation: rows,
            "mode": check.mode.map(Mode::name),
            "key": Some(key).filter(|columns| !columns.is_empty()),
            "columns": Some(columns).filter(|columns| !columns.is_empty()),
            "ignore": Some(&check.ignore).filter(|columns| !columns.is_empty()),
            "epoch": Some(epoch).filter(|columns| !columns.is_empty()),
            "delete_when": delete_when,
            "guess_deletes": (!check.guesses_deletes).then_some(false),
            "partial_updates": check.partial_updates,
            "truth": (check.truth == Truth::Table).then_some(check.truth.name()),
            "slot": check.slot,
            "allow_ignored_deletes": check.allows_ignored_deletes.then_some(true),
            "connect": check.connector.as_ref().and(args.sides.connect.as_ref()).map(|url| without_secret(url, "KVOUCH_CONNECT")),
            "connector": check.connector.as_ref().map(|connector| &connector.name),
            "version": check.version,
            "soft_delete": check.soft_delete,
        });
        own.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
        self.whole["checks"][&*check.topic] = own;
        if is_new {
            // The login in a connector's config is not ours to write down.
            let location =
                typed.map_or("${KVOUCH_SINK_DATABASE}".into(), |location| without_secret(location, "KVOUCH_DATABASE"));
            self.whole["databases"]["sink"] = location.into();
        }
        let key = list_all(mapping.columns[..mapping.key_columns].iter().map(|one| printable(&one.column.name)));
        let (topic, mode) = (&check.topic, mapping.mode.name());
        self.remarks +=
            &format!("# For {topic}, the mode is {mode}, and the key is {key}.\n{}", String::from_iter(remarks));
    }
}
