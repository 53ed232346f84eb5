//! Makes a check of each topic that a Kafka Connect sink reads.

use kvouch_engine::reconcile::Comparison;
use kvouch_engine::reconcile::topic::{TopicCheck, sink_topics};
use kvouch_kafka::Cluster;
use kvouch_sources::connect::{ConnectError, Connector};

use super::args::ReconcileArgs;
use crate::config::BaseConfig;
use crate::exit::Failure;

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::Request(_) | ConnectError::Status(_) | ConnectError::Unknown(_) => Self::could_not_run(error),
            ConnectError::Class(_) => {
                Self::bad_input(error).hint("for the topic of a Debezium source, pass --truth table and no --connector")
            }
            ConnectError::Setting(..) => Self::bad_input(error)
                .hint("--database, --schema-registry, and --table with --topic, take the place of its settings"),
            ConnectError::Url | ConnectError::NoConnector(_) | ConnectError::OtherTopic(_) => Self::bad_input(error),
        }
    }
}

pub async fn sink_checks(
    args: &ReconcileArgs,
    config: &BaseConfig,
    cluster: &Cluster,
) -> Result<Vec<(TopicCheck, Comparison)>, Failure> {
    let sides = &args.sides;
    let connector =
        Connector::new(sides.connect.as_deref().unwrap_or_default(), sides.connector.as_deref().unwrap_or_default())?;
    let sink = connector.jdbc_sink().await?;
    let topics = match &sides.topic {
        Some(topic) => vec![topic.to_string()],
        None => sink_topics(&sink, cluster).await?,
    };
    if topics.is_empty() {
        return Err(Failure::bad_input("the connector's `topics.regex` matches no topic of this cluster"));
    } else if topics.len() > 1 && sides.table.is_some() {
        return Err(Failure::bad_input("the connector reads several topics, so --table needs --topic"));
    }
    let database = args.database(config)?.map_or_else(|| sink.database(), Ok)?;
    let check = |topic: String| {
        let table = match sides.table.clone().map_or_else(|| sink.table(&topic), Ok) {
            // The comparison names what is unknown, and reads no table.
            Err(ConnectError::Unknown(_)) => String::new(),
            table => table?,
        };
        let (mut check, comparison) = args.check_from_flags(topic.into(), database.clone(), table)?;
        check.connector = Some(connector.clone());
        Ok((check, comparison))
    };
    topics.into_iter().map(check).collect()
}
