//! Thousands of alerts at once.

use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::{Commit, Line, Postgres, Produce, Relay, Signal, Topic, Webhook, wait_until};
use serde_json::json;

use super::server::Server;
use crate::harness::{HOLDS, shared};

const GROUPS: usize = 500;
const TOPICS: usize = 4;

#[test]
fn a_storm_is_one_slack_message_and_is_all_stored_in_a_distant_postgresql() -> Result<()> {
    let (kafka, postgres, webhook, slack) =
        (shared().driver(), Postgres::start()?, Webhook::start(None)?, Webhook::start(None)?);
    let topics = Vec::from_iter((0..TOPICS).map(|number| format!("storm-{number}")));
    kafka.create_topics(&Vec::from_iter(topics.iter().map(|topic| Topic::new(topic, 1))))?;
    kafka.produce(
        Produce::to_each(&topics)
            .count(5)
            .timestamps(std::time::SystemTime::now() - Duration::from_secs(7200), Duration::ZERO),
    )?;
    let groups = Vec::from_iter((0..GROUPS).map(|number| format!("storm-{number}")));
    let commit = |(group, topic): (&String, &String)| Commit {
        group: group.clone(),
        topic: topic.clone(),
        partition: 0,
        offset: 1,
    };
    kafka.commit_all(&Vec::from_iter(
        groups.iter().flat_map(|group| topics.iter().map(move |topic| commit((group, topic)))),
    ))?;
    let line = Relay::start(postgres.address())?;
    line.set(Line::Delayed(Duration::from_millis(5)));
    let config = json!({ "notify": [{ "webhook": webhook.url() }, { "slack": slack.url() }] });
    let flags = format!(
        "-b {} -g storm-* -t storm-* --sla 1h --timeout 2m --store {}",
        shared().bootstrap(),
        Postgres::url_at(line.address())
    );
    let mut server = Server::start(&config.to_string(), &flags)?;

    webhook.wait_for(GROUPS * TOPICS, true)?;
    server.wait_until_settled(&postgres.url())?;
    let count =
        |rows: &str| anyhow::Ok(postgres.sql(&format!("SELECT COUNT(*) FROM {rows}"))?.trim().parse::<usize>()?);
    wait_until("all is stored", || {
        let stored = [
            count("kvouch_outbox WHERE settled = 1")?,
            count("(SELECT DISTINCT series FROM kvouch_point_minute) AS one")?,
        ];
        Ok(stored == [2 * GROUPS * TOPICS, GROUPS * TOPICS])
    })?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    assert_eq!(count("kvouch_checkpoint WHERE key LIKE 'group:%'")?, GROUPS);
    let messages = slack.posts(true);
    assert_eq!(
        Vec::from_iter(messages.iter().map(|post| &post.body["text"])),
        ["FIRING page backlog_at_risk (2,000 alerts): cluster default"]
    );
    assert!(!server.log().contains("ERROR"));
    kafka.delete_groups(&groups)
}
