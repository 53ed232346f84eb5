//! What lies between the topic and the table: a Kafka Connect sink, Debezium's source, or a consumer that we know nothing of.

use std::sync::Arc;

use kvouch_core::Text;
use kvouch_core::reconcile::{Mode, Truth};
use kvouch_kafka::Cluster;
use kvouch_sources::Decoder;
use kvouch_sources::connect::debezium::LogPosition;
use kvouch_sources::connect::{ConnectError, Coordinate, JdbcSink, SinkKey, Transforms};

use super::transformer::Transformer;
use super::{Origin, ReconcileError, Surroundings, TopicCheck};
use crate::reconcile::Comparison;

/// A check, with all that follows from its connector. What the user has said comes first.
pub(super) struct Pipeline {
    pub check: TopicCheck,
    pub comparison: Comparison,
    /// Reads the records as they are in the log.
    pub decoder: Arc<Decoder>,
    pub transforms: Option<Transforms>,
    pub dead_letter_topic: Option<Text>,
    /// The connector's other topics that go to the same table.
    pub other_topics: Vec<String>,
    /// A key that only the connector names may be the very mistake.
    pub is_key_from_connector: bool,
    /// The name of the connector's database, where another is read.
    pub other_database: Option<String>,
}

/// The topics that a sink reads, in the order of their names.
pub async fn sink_topics(sink: &JdbcSink, cluster: &Cluster) -> Result<Vec<String>, ReconcileError> {
    let topology = cluster.topology(None).await?;
    let mut topics = sink.topics(topology.topics.iter().map(|topic| &*topic.name))?;
    topics.sort();
    Ok(topics)
}

impl Pipeline {
    pub async fn of(
        check: &TopicCheck,
        comparison: &Comparison,
        around: &Surroundings<'_>,
    ) -> Result<Self, ReconcileError> {
        let (transforms, dead_letter_topic, other_topics, is_key_from_connector, other_database) = Default::default();
        let (check, comparison, decoder) = (check.clone(), comparison.clone(), around.decoder.clone());
        let mut pipeline = Self {
            check,
            comparison,
            decoder,
            transforms,
            dead_letter_topic,
            other_topics,
            is_key_from_connector,
            other_database,
        };
        if let Some(connector) = &pipeline.check.connector {
            let sink = connector.jdbc_sink().await?;
            pipeline.follow(&sink)?;
            let (topic, table) = (&*pipeline.check.topic, |topic: &str| sink.table(topic).ok());
            let shares_table =
                |other: &String| other != topic && table(other).is_some() && table(other) == table(topic);
            pipeline.other_topics =
                sink_topics(&sink, &around.cluster).await?.into_iter().filter(shares_table).collect();
        } else if pipeline.check.truth == Truth::Table {
            pipeline.check.mode = Some(Mode::Latest);
            pipeline.transforms = Some(Transforms::of_change_events());
        }
        if pipeline.transforms.is_some() {
            // The transforms make a tombstone of each delete, and a column keeps its value where a record has none.
            pipeline.check.guesses_deletes = false;
            pipeline.check.partial_updates.get_or_insert(true);
        }
        Ok(pipeline)
    }

    fn follow(&mut self, sink: &JdbcSink) -> Result<(), ConnectError> {
        let (plan, check) = (sink.plan(&self.check.topic)?, &mut self.check);
        let origin = |what: Coordinate| match what {
            Coordinate::Partition => Origin::Partition,
            Coordinate::Offset => Origin::Offset,
            Coordinate::Timestamp => Origin::Timestamp,
        };
        let mut origins = Vec::from_iter(plan.coordinates.into_iter().map(|(column, what)| (column, origin(what))));
        let (key, mode) = match plan.key {
            SinkKey::None => (Vec::new(), None),
            SinkKey::Fields(columns) => (columns, Some(Mode::Latest)),
            SinkKey::Headers(columns) => {
                origins.extend(columns.iter().map(|name| (name.clone(), Origin::Header(name.clone()))));
                (columns, Some(Mode::Latest))
            }
            SinkKey::Coordinates(columns) => {
                origins.extend(columns.iter().skip(1).cloned().zip([Origin::Partition, Origin::Offset]));
                (columns, Some(Mode::Append))
            }
        };
        origins.into_iter().for_each(|(column, origin)| _ = check.columns.entry(column).or_insert(origin));
        if self.comparison.key.is_empty() {
            (self.comparison.key, self.is_key_from_connector) = (key, true);
        }
        self.other_database =
            sink.database_name().filter(|name| Some(name) != check.table.database.name_on_server().as_ref());
        check.group.get_or_insert_with(|| sink.group().into());
        (check.mode, check.time_zone) = (check.mode.or(mode), check.time_zone.take().or(plan.time_zone));
        if !self.decoder.has_registry() {
            self.decoder = Arc::new(Decoder::new(sink.registry()?));
        }
        (self.transforms, self.dead_letter_topic) = (Some(plan.transforms), sink.dead_letter_topic().map(Text::from));
        Ok(())
    }

    /// The changes from before `truncated_at` are void.
    pub fn transformer(&self, truncated_at: Option<LogPosition>) -> Option<Arc<Transformer>> {
        Some(Arc::new(Transformer::new(self.decoder.clone(), self.transforms.clone()?, truncated_at)))
    }
}
