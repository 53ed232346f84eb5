//! What a JDBC sink's config says of the tables that it writes. Debezium's, Confluent's and Aiven's differ mostly in names.

use jiff::tz::TimeZone;

use super::config::{Config, ConnectError, Connector};
use super::jdbc_url;
use super::transform::{Condition, Deletes, Fate, Step, Transforms};
use super::transform_chain::Chain;
use crate::{Database, Part, Registry};

const COORDINATE_COLUMNS: [&str; 3] = ["__connect_topic", "__connect_partition", "__connect_offset"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Maker {
    Debezium,
    Confluent,
    Aiven,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coordinate {
    Partition,
    Offset,
    Timestamp,
}

/// Where the sink finds a row's key. No columns means those of the table's primary key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SinkKey {
    None,
    /// The columns of the topic, the partition and the offset.
    Coordinates(Vec<String>),
    Fields(Vec<String>),
    Headers(Vec<String>),
}

/// What the sink does with one topic.
pub struct SinkPlan {
    pub transforms: Transforms,
    pub key: SinkKey,
    /// The columns that are filled with where the record lies.
    pub coordinates: Vec<(String, Coordinate)>,
    pub time_zone: Option<TimeZone>,
}

pub struct JdbcSink {
    name: String,
    maker: Maker,
    config: Config,
}

impl Connector {
    pub async fn jdbc_sink(&self) -> Result<JdbcSink, ConnectError> {
        JdbcSink::new(&self.name, self.config().await?)
    }
}

impl JdbcSink {
    fn new(name: &str, config: Config) -> Result<Self, ConnectError> {
        let maker = match config.required("connector.class")? {
            "io.debezium.connector.jdbc.JdbcSinkConnector" => Maker::Debezium,
            "io.confluent.connect.jdbc.JdbcSinkConnector" => Maker::Confluent,
            "io.aiven.connect.jdbc.JdbcSinkConnector" => Maker::Aiven,
            // A worker takes a class's short name too, and only Debezium's sink has this setting.
            "JdbcSinkConnector" | "JdbcSink" if config.get("connection.username").is_some() => Maker::Debezium,
            "JdbcSinkConnector" | "JdbcSink" => Maker::Confluent,
            other => return Err(ConnectError::Class(other.into())),
        };
        Ok(Self { name: name.into(), maker, config })
    }

    pub fn group(&self) -> String {
        self.config.get("consumer.override.group.id").map_or_else(|| format!("connect-{}", self.name), String::from)
    }

    /// `all` are the cluster's topics.
    pub fn topics<'a>(&self, all: impl Iterator<Item = &'a str>) -> Result<Vec<String>, ConnectError> {
        if self.config.get("topics.regex").is_none() {
            return self.config.required("topics").map(|_| self.config.list(&["topics"]));
        }
        let pattern = self.config.pattern("topics.regex")?;
        Ok(all.filter(|topic| pattern.is_match(topic)).map(String::from).collect())
    }

    pub fn dead_letter_topic(&self) -> Option<&str> {
        self.config.get("errors.deadletterqueue.topic.name")
    }

    pub fn database(&self) -> Result<Database, ConnectError> {
        let url = self.config.literal(&["connection.url"])?.unwrap_or_default();
        let user = self.config.literal(&["connection.user", "connection.username"])?;
        let found = jdbc_url::database(url, user, self.config.literal(&["connection.password"])?);
        let unknown = || {
            ConnectError::Setting("connection.url".into(), "is not that of one PostgreSQL, MySQL, MariaDB or SQLite")
        };
        found.map(|(database, _)| database).ok_or_else(unknown)
    }

    /// The name of its database, where that is on a server.
    pub fn database_name(&self) -> Option<String> {
        jdbc_url::database(self.config.get("connection.url")?, None, None)?.0.name_on_server()
    }

    /// That of its converters, if the connector and not the worker names one.
    pub fn registry(&self) -> Result<Option<Registry>, ConnectError> {
        let names = |setting: &str| ["value", "key"].map(|part| format!("{part}.converter.{setting}"));
        let literal = |setting: &str| self.config.literal(&names(setting).each_ref().map(String::as_str));
        let Some(urls) = literal("schema.registry.url")? else { return Ok(None) };
        let login = literal("basic.auth.user.info")?.or(literal("schema.registry.basic.auth.user.info")?);
        let login =
            login.and_then(|login| login.split_once(':')).map(|(user, password)| (user.into(), password.into()));
        let registry = Registry::new(urls.split(',').next().unwrap_or_default(), login);
        registry.map(Some).map_err(|_| ConnectError::Setting("value.converter.schema.registry.url".into(), "is no URL"))
    }

    pub fn table(&self, topic: &str) -> Result<String, ConnectError> {
        let (config, topic) = (&self.config, Chain::of(&self.config, topic)?.topic);
        let format = config.any(&["collection.name.format", "table.name.format"]).unwrap_or("${topic}");
        let mapping = config.list(&["topics.to.tables.mapping"]);
        let mapped = mapping.iter().filter_map(|pair| pair.split_once(':')).find(|(own, _)| own.trim() == topic);
        let name = match (self.maker, mapped) {
            (Maker::Aiven, Some((_, table))) => table.trim().into(),
            (Maker::Aiven, None) if config.is_true("table.name.normalize") => {
                format.replace("${topic}", &topic).replace(|c: char| !c.is_ascii_alphanumeric(), "_")
            }
            (Maker::Debezium, _) => format.replace("${topic}", &topic.replace('.', "_")),
            _ => format.replace("${topic}", &topic),
        };
        let strategy = config.any(&["collection.naming.strategy", "table.naming.strategy"]);
        if name.contains("${") || strategy.is_some_and(|class| !class.contains(".Default")) {
            return Err(ConnectError::Setting(
                "collection.name.format".into(),
                "or its naming strategy does not give one table",
            ));
        }
        let url = config.get("connection.url").and_then(|url| jdbc_url::database(url, None, None));
        let schema = url.and_then(|(_, schema)| schema).filter(|_| !name.contains('.'));
        Ok(schema.map_or(name.clone(), |schema| format!("{schema}.{name}")))
    }

    pub fn plan(&self, topic: &str) -> Result<SinkPlan, ConnectError> {
        let config = &self.config;
        if !self.topics([topic].into_iter())?.iter().any(|own| own == topic) {
            return Err(ConnectError::OtherTopic(topic.into()));
        }
        let Chain { mut steps, coordinates, topic: routed } = Chain::of(config, topic)?;
        let always = |step: Step| (Condition::Always, step);
        if self.maker == Maker::Debezium {
            steps.push(always(Step::Unwrap { deletes: Deletes::Tombstone, added: Vec::new() }));
        }
        if !config.is_true("delete.enabled") {
            steps.push((Condition::IsTombstone(true), Step::Drop(Fate::IgnoredDelete)));
        }
        let (mode, named) =
            (config.any(&["primary.key.mode", "pk.mode"]), config.list(&["primary.key.fields", "pk.fields"]));
        // Debezium's lists may say for which topic a field is meant.
        let own = |names: &[&str]| {
            let field = |entry: String| match entry.rsplit_once(':') {
                Some((topic, field)) => (topic == routed).then(|| field.into()),
                None => Some(entry),
            };
            Vec::from_iter(config.list(names).into_iter().filter_map(field))
        };
        let (mut include, exclude) = (own(&["field.include.list", "fields.whitelist"]), own(&["field.exclude.list"]));
        let mode = mode.unwrap_or("none").to_lowercase();
        if !include.is_empty() && mode == "record_value" {
            include.extend(named.clone());
        }
        // A list of fields may name those of the key, and does not keep them from the table if it doesn't.
        steps.extend((mode == "record_key").then(|| always(Step::KeyToValue(named.clone()))));
        steps.push(always(Step::Replace { part: Part::Value, include, exclude, renames: Vec::new() }));
        let key = match &*mode {
            "none" => SinkKey::None,
            "kafka" => {
                let names = if named.len() == 3 { named } else { COORDINATE_COLUMNS.map(String::from).into() };
                steps.push(always(Step::Insert(Part::Value, names[0].clone(), routed.clone())));
                SinkKey::Coordinates(names)
            }
            "record_key" => {
                steps.push(always(Step::KeyToValue(named.clone())));
                SinkKey::Fields(named)
            }
            "record_value" => SinkKey::Fields(named),
            "record_header" => SinkKey::Headers(named),
            other => return Err(ConnectError::Unknown(format!("key mode is {other}"))),
        };
        let zone = config.any(&["use.time.zone", "database.time_zone", "db.timezone"]).filter(|zone| *zone != "UTC");
        let time_zone =
            zone.map(|zone| TimeZone::get(zone).map_err(|_| ConnectError::Unknown(format!("time zone is {zone}"))));
        let transforms = Transforms { steps, applies_truncates: config.is_true("truncate.enabled") };
        Ok(SinkPlan { transforms, key, coordinates, time_zone: time_zone.transpose()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connect::Message;

    const CONFLUENT: &str = "io.confluent.connect.jdbc.JdbcSinkConnector";
    const AIVEN: &str = "io.aiven.connect.jdbc.JdbcSinkConnector";

    /// `settings` are separated by spaces, and K: stands for the package of Kafka's transforms.
    fn sink(class: &str, settings: &str) -> JdbcSink {
        let all = format!("connector.class={class} topics=shop.orders {settings}")
            .replace("K:", "org.apache.kafka.connect.transforms.");
        let pairs = all
            .split_whitespace()
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()));
        JdbcSink::new("own", Config(pairs.collect())).unwrap()
    }

    #[test]
    fn each_maker_names_its_tables_as_its_manual_says() {
        let router = r"transforms=r transforms.r.type=K:RegexRouter transforms.r.regex=shop\.(.*) transforms.r.replacement=$1_copy";
        let cases = [
            (CONFLUENT, "table.name.format=kafka_${topic}", "kafka_shop.orders"),
            (CONFLUENT, router, "orders_copy"),
            (
                CONFLUENT,
                "table.name.format=sales connection.url=jdbc:postgresql://db/shop?currentSchema=eu",
                "eu.sales",
            ),
            (AIVEN, "table.name.normalize=true", "shop_orders"),
            (AIVEN, "topics.to.tables.mapping=other:a,shop.orders:b", "b"),
            ("io.debezium.connector.jdbc.JdbcSinkConnector", "", "shop_orders"),
        ];
        for (class, settings, table) in cases {
            assert_eq!(sink(class, settings).table("shop.orders").unwrap(), table, "{settings}");
        }
    }

    #[test]
    fn a_record_becomes_the_row_that_the_sink_writes() {
        let one = |class: &str, settings: &str| {
            format!("transforms=t transforms.t.type=K:{class} {}", settings.replace('@', "transforms.t."))
        };
        let cases = [
            ("pk.mode=record_key pk.fields=id fields.whitelist=n".into(), r#"{"n":1.10,"id":"007"}"#),
            (one("Flatten$Value", "@delimiter=_"), r#"{"n":1.10,"to_city":"Bonn"}"#),
            (one("ExtractField$Value", "@field=to"), r#"{"city":"Bonn"}"#),
            (one("ReplaceField$Value", "@blacklist=to @renames=n:m"), r#"{"m":1.10}"#),
            (one("MaskField$Value", "@fields=n,to"), r#"{"n":0,"to":{}}"#),
            (one("HoistField$Key", "@field=id pk.mode=record_key fields.whitelist=n"), r#"{"n":1.10,"id":"007"}"#),
        ];
        for (settings, row) in cases {
            let mut message = Message {
                key: Some("007".into()),
                value: Some(r#"{"n": 1.10, "to": {"city":"Bonn"}}"#.into()),
                ..Message::default()
            };
            let fate =
                sink(CONFLUENT, &settings).plan("shop.orders").unwrap().transforms.apply_with(&mut message, |_| false);
            assert_eq!((fate, message.value.as_deref()), (Fate::Kept, Some(row)), "{settings}");
        }
    }

    #[test]
    fn a_tombstone_deletes_only_where_that_is_enabled() {
        for (settings, fate) in [("", Fate::IgnoredDelete), ("delete.enabled=true pk.mode=record_key", Fate::Kept)] {
            let transforms = sink(AIVEN, settings).plan("shop.orders").unwrap().transforms;
            assert_eq!(
                transforms.apply_with(&mut Message { key: Some("1".into()), ..Message::default() }, |_| false),
                fate
            );
        }
    }

    #[test]
    fn a_secret_that_the_worker_keeps_elsewhere_is_not_guessed() {
        let error =
            sink(CONFLUENT, "connection.url=jdbc:postgresql://db/shop connection.password=${file:/run/a:b}").database();
        assert_eq!(
            error.unwrap_err().to_string(),
            "the connector's `connection.password` is masked, or comes from a config provider"
        );
    }
}
