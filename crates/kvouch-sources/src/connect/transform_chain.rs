//! Reads a connector's `transforms`, as they apply to one topic.

use super::config::{Config, ConnectError};
use super::sink::Coordinate;
use super::transform::{Condition, Deletes, Fate, Step};
use crate::Part;

const KAFKA: &str = "org.apache.kafka.connect.transforms.";
/// These change no value as its column's type reads it.
const WITHOUT_EFFECT: [&str; 5] = ["Cast", "TimestampConverter", "SetSchemaMetadata", "InsertHeader", "DropHeaders"];

#[derive(Default)]
pub(super) struct Chain {
    pub steps: Vec<(Condition, Step)>,
    /// The topic's name after the routers.
    pub topic: String,
    /// The fields that are filled with where the record lies.
    pub coordinates: Vec<(String, Coordinate)>,
}

/// The settings of one transform.
struct Settings<'a> {
    config: &'a Config,
    alias: &'a str,
}

impl Settings<'_> {
    fn name(&self, setting: &str) -> String {
        format!("transforms.{}.{setting}", self.alias)
    }

    fn get(&self, setting: &str) -> Option<&str> {
        self.config.get(&self.name(setting))
    }

    fn required(&self, setting: &str) -> Result<String, ConnectError> {
        self.config.required(&self.name(setting)).map(String::from)
    }

    fn list(&self, settings: &[&str]) -> Vec<String> {
        settings.iter().flat_map(|setting| self.config.list(&[&self.name(setting)])).collect()
    }

    /// None if the transform never applies to the topic.
    fn condition(&self, topic: &str) -> Result<Option<Condition>, ConnectError> {
        let Some(alias) = self.get("predicate") else { return Ok(Some(Condition::Always)) };
        let (name, wanted) =
            (|setting| format!("predicates.{alias}.{setting}"), !self.config.is_true(&self.name("negate")));
        let class = self.config.required(&name("type"))?;
        Ok(match class.trim_start_matches(KAFKA).trim_start_matches("predicates.") {
            "TopicNameMatches" => {
                (self.config.pattern(&name("pattern"))?.is_match(topic) == wanted).then_some(Condition::Always)
            }
            "RecordIsTombstone" => Some(Condition::IsTombstone(wanted)),
            "HasHeaderKey" => Some(Condition::HasHeader(self.config.required(&name("name"))?.into(), wanted)),
            _ => return Err(ConnectError::Unknown(format!("predicate `{alias}` is a {class}"))),
        })
    }

    /// The steps of Debezium's `ExtractNewRecordState`. Before version 2.5, two settings did the work of one.
    fn unwrapping(&self) -> Option<Vec<(Condition, Step)>> {
        let (deletes, keeps_tombstones) =
            match (self.get("delete.tombstone.handling.mode"), self.get("delete.handling.mode")) {
                (Some("drop"), _) => (Deletes::Drop, false),
                (Some("rewrite"), _) => (Deletes::Rewrite, false),
                (Some("rewrite-with-tombstone"), _) => (Deletes::Rewrite, true),
                (Some("tombstone" | "delete-to-tombstone"), _) | (None, Some("none")) => (Deletes::Tombstone, true),
                (None, None) if self.get("drop.tombstones") != Some("true") => (Deletes::Tombstone, true),
                (None, Some("drop") | None) => (Deletes::Drop, self.get("drop.tombstones") == Some("false")),
                (None, Some("rewrite")) => (Deletes::Rewrite, self.get("drop.tombstones") == Some("false")),
                _ => return None,
            };
        let prefix = self.config.0.get(&self.name("add.fields.prefix")).map_or("__", |prefix| prefix.trim());
        let named = |entry: String| match entry.split_once(':') {
            Some((field, name)) => (field.into(), format!("{prefix}{name}")),
            None => (entry.clone(), format!("{prefix}{}", entry.replace('.', "_"))),
        };
        let unwrap = Step::Unwrap { deletes, added: self.list(&["add.fields"]).into_iter().map(named).collect() };
        let drop = (!keeps_tombstones).then_some((Condition::IsTombstone(true), Step::Drop(Fate::Dropped)));
        let is_known = self.get("route.by.field").or(self.get("drop.fields.header.name")).is_none();
        is_known.then(|| drop.into_iter().chain([(Condition::Always, unwrap)]).collect())
    }
}

impl Chain {
    pub fn of(config: &Config, topic: &str) -> Result<Self, ConnectError> {
        let mut chain = Self { topic: topic.into(), ..Self::default() };
        for alias in &config.list(&["transforms"]) {
            let own = Settings { config, alias };
            if let Some(condition) = own.condition(&chain.topic)? {
                chain.add(&own, condition)?;
            }
        }
        Ok(chain)
    }

    fn add(&mut self, own: &Settings<'_>, condition: Condition) -> Result<(), ConnectError> {
        let class = own.required("type")?;
        let unknown = || ConnectError::Unknown(format!("transform `{}` is a {class}", own.alias));
        let name = class.trim_start_matches(KAFKA);
        let (name, part) =
            name.strip_suffix("$Key").map_or((name.trim_end_matches("$Value"), Part::Value), |name| (name, Part::Key));
        let is_for_all = matches!(condition, Condition::Always);
        let step = match name {
            "io.debezium.transforms.ExtractNewRecordState" | "ExtractNewRecordState" if is_for_all => {
                self.steps.extend(own.unwrapping().ok_or_else(unknown)?);
                return Ok(());
            }
            "RegexRouter" if is_for_all => return self.route(own),
            "ReplaceField" => {
                let pair =
                    |entry: &String| entry.split_once(':').map(|(old, new)| (old.trim().into(), new.trim().into()));
                let renames = own.list(&["renames"]).iter().filter_map(pair).collect();
                Step::Replace {
                    part,
                    include: own.list(&["include", "whitelist"]),
                    exclude: own.list(&["exclude", "blacklist"]),
                    renames,
                }
            }
            "Flatten" => Step::Flatten(part, own.get("delimiter").unwrap_or(".").into()),
            "ExtractField" => match own.required("field")? {
                field if own.get("field.syntax.version") != Some("V2") => Step::Extract(part, vec![field]),
                path if !path.contains('`') => Step::Extract(part, path.split('.').map(String::from).collect()),
                _ => return Err(unknown()),
            },
            "HoistField" => Step::Hoist(part, own.required("field")?),
            "MaskField" => Step::Mask(part, own.list(&["fields"]), own.get("replacement").map(String::from)),
            "ValueToKey" => Step::ValueToKey(own.list(&["fields"])),
            "Filter" => Step::Drop(if matches!(condition, Condition::IsTombstone(true)) {
                Fate::IgnoredDelete
            } else {
                Fate::Filtered
            }),
            "InsertField" => return self.insert(own, part, condition),
            _ if WITHOUT_EFFECT.contains(&name) => return Ok(()),
            _ => return Err(unknown()),
        };
        self.steps.push((condition, step));
        Ok(())
    }

    fn route(&mut self, own: &Settings<'_>) -> Result<(), ConnectError> {
        // Java ends a group's number at the first letter, and this library does not.
        let braced = |text: String, group: u8| text.replace(&format!("${group}"), &format!("${{{group}}}"));
        let replacement = (0..10).fold(own.required("replacement")?, braced);
        self.topic = own.config.pattern(&own.name("regex"))?.replace(&self.topic, replacement).into_owned();
        Ok(())
    }

    fn insert(&mut self, own: &Settings<'_>, part: Part, condition: Condition) -> Result<(), ConnectError> {
        // A last `!` or `?` says whether the field is required.
        let field = |setting: &str| own.get(setting).map(|name| name.trim_end_matches(['!', '?']).to_owned());
        let coordinates = [
            ("partition.field", Coordinate::Partition),
            ("offset.field", Coordinate::Offset),
            ("timestamp.field", Coordinate::Timestamp),
        ];
        self.coordinates.extend(coordinates.into_iter().filter_map(|(setting, what)| Some((field(setting)?, what))));
        let texts = [(field("topic.field"), Some(&*self.topic)), (field("static.field"), own.get("static.value"))];
        for (name, text) in texts.into_iter().filter_map(|(name, text)| name.zip(text)) {
            self.steps.push((condition.clone(), Step::Insert(part, name, text.into())));
        }
        Ok(())
    }
}
