//! From a dead-letter topic back to each record's origin.

use anyhow::Result;
use kvouch_testbed::{Connect, Produce, Record, Settings, Topic, wait_until};
use serde_json::{Value, json};

use super::preflight::hazards;
use super::{Incident, ends, event, held, of_group};
use crate::harness::{HOLDS, INCONCLUSIVE, VIOLATION, shared};

fn to_origin() -> Value {
    json!({ "replay": { "to": "origin" } })
}

/// As Spring's `DeadLetterPublishingRecoverer` writes them, with numbers in binary.
fn from_spring(mut record: Record, topic: &str, partition: u8, offset: u8) -> Record {
    let number = |bytes: usize, value: u8| "\0".repeat(bytes - 1) + &char::from(value).to_string();
    let place = [("topic", topic.into()), ("partition", number(4, partition)), ("offset", number(8, offset))];
    record.headers.extend(place.map(|(name, value)| (format!("kafka_dlt-original-{name}"), value)));
    record
}

#[test]
fn dead_letters_from_two_topics_each_go_back_to_their_origin() -> Result<()> {
    let (incident, kafka) = (Incident::new("letters", 0)?, shared().driver());
    kafka.create_topics(&[Topic::new("letters-orders", 3), Topic::new("letters-refunds", 2)])?;
    kafka.produce(Produce::to("letters-orders").partition(2).records([0, 4, 0].map(event).into()))?;
    let place = [("topic", "letters-refunds"), ("partition", "1"), ("offset", "7")];
    let from_connect = Record {
        headers: place.map(|(name, value)| (format!("__connect.errors.{name}"), value.into())).into(),
        ..event(1)
    };
    kafka.produce(Produce::to(incident.name).records(vec![
        from_spring(event(0), "letters-orders", 2, 0),
        from_connect,
        event(2),
        from_spring(event(3), "letters-orders", 9, 0),
        from_spring(from_spring(event(4), "letters-refunds", 0, 0), "letters-orders", 2, 1),
        from_spring(event(5), "__consumer_offsets", 0, 0),
    ]))?;
    incident.start("letters", 6, of_group("letters-sink", to_origin()))?;
    let preflight = incident.ask(VIOLATION, "replay letters")?;
    assert_eq!(
        hazards(&preflight),
        ["newer_records 0:0-0", "newer_records"],
        "the record that failed is not newer than its dead letter, and one has been in two topics"
    );
    assert_eq!(
        preflight["destinations"],
        json!([{ "topic": "letters-orders", "records": 2 }, { "topic": "letters-refunds", "records": 1 }])
    );
    assert_eq!(
        held(&incident.replay(VIOLATION, "letters --allow newer-records")?),
        ["no_origin 0:2-2", "no_destination 0:3-3 0:5-5"]
    );
    let values = |topic, partition| {
        Ok::<_, anyhow::Error>(Vec::from_iter(kafka.read(topic, partition)?.into_iter().map(|one| one.value)))
    };
    assert_eq!(values("letters-orders", 2)?, [0, 4, 0, 0, 4].map(|id| event(id).value));
    assert_eq!((values("letters-refunds", 1)?, ends(shared(), "letters-refunds")?), (vec![event(1).value], vec![0, 1]));

    // A handler that drops our headers still says where the copy has failed.
    kafka.produce(Produce::to(incident.name).records(vec![from_spring(event(4), "letters-orders", 2, 4)]))?;
    kafka.commit("letters-sink", "letters-orders", &[(2, 5)])?;
    let figures = |evidence: Value| {
        ["republished", "committed_past", "not_back_in_dead_letter_topic"].map(|name| evidence[name].as_u64())
    };
    assert_eq!(figures(incident.ask(HOLDS, "status letters")?["weaker_evidence"].take()), [Some(3), Some(2), Some(1)]);
    kafka.produce(Produce::to(incident.name).records(vec![event(0)]))?;
    assert_eq!(figures(incident.ask(HOLDS, "status letters")?["weaker_evidence"].take()), [Some(3), Some(2), None]);
    Ok(())
}

#[test]
fn a_record_that_kafka_connect_fails_on_after_each_replay_has_its_attempts_counted() -> Result<()> {
    let (incident, origin, kafka) = (Incident::new("poison-letters", 0)?, "poison", shared().driver());
    kafka.create_topic(Topic::new(origin, 1))?;
    kafka.produce(Produce::to(origin).records(vec![event(0), Record { value: Some("{".into()), ..event(1) }]))?;
    let sink = Settings::default()
        .with("name", origin)
        .with("connector.class", "org.apache.kafka.connect.file.FileStreamSinkConnector")
        .with("file", incident.files.path("output").display())
        .with("topics", origin)
        .with("value.converter", "org.apache.kafka.connect.json.JsonConverter")
        .with("value.converter.schemas.enable", false)
        .with("errors.tolerance", "all")
        .with("errors.deadletterqueue.topic.name", incident.name)
        .with("errors.deadletterqueue.context.headers.enable", true);
    let mut connect = Connect::start(&Settings::default().with("bootstrap.servers", shared().bootstrap()), &[sink])?;
    for attempt in 0..3u64 {
        wait_until("it has failed once more", || {
            connect.check_alive()?;
            Ok(ends(shared(), incident.name)? == [attempt + 1]
                && kafka.committed("connect-poison")? as u64 == attempt + 2)
        })?;
        if let Some(before) = attempt.checked_sub(1) {
            let status = incident.ask(HOLDS, &format!("status try-{before}"))?;
            let expected = json!({ "republished": 1, "committed_past": 1, "not_back_in_dead_letter_topic": 0, "back_in_dead_letter_topic": 1, "unknown": [] });
            assert_eq!((&status["weaker_evidence"], &status["unaccounted"]), (&expected, &json!(1)));
        }
        let (id, mut changes) = (format!("try-{attempt}"), to_origin());
        changes["/source/offsets"] = json!([{ "partition": 0, "from": attempt, "to": attempt }]);
        (changes["consumer_group"], changes["/safety/max_retry_attempts"]) = (json!("connect-poison"), json!(2));
        incident.start(&id, 1, changes)?;
        let expected = if attempt < 2 { (HOLDS, vec![]) } else { (VIOLATION, vec!["exhausted 0:2-2"]) };
        assert_eq!(held(&incident.replay(expected.0, &id)?), expected.1);
    }
    let last = kafka.read(origin, 0)?.pop().expect("a copy");
    let ours = last.headers.iter().filter(|(name, _)| name.starts_with("kvouch-")).map(|(_, value)| value);
    assert_eq!(
        (last.offset, Vec::from_iter(ours)),
        (3, Vec::from_iter(&["try-1", "poison-letters:0:1", "2"].map(String::from)))
    );
    Ok(())
}

#[test]
fn a_dead_letter_whose_place_in_its_origin_is_in_doubt_is_a_hazard() -> Result<()> {
    let (incident, origin, kafka) = (Incident::new("doubted-letters", 0)?, "doubted", shared().driver());
    kafka.create_topic(Topic::new(origin, 1))?;
    kafka.produce(Produce::to(origin).records(vec![event(0), event(0)]))?;
    let letters = vec![from_spring(event(0), origin, 0, 1), from_spring(event(0), origin, 0, 0), event(0)];
    kafka.produce(Produce::to(incident.name).records(letters))?;
    let reasons = |code, run: &str, [from, to]: [u64; 2], target: Value| {
        let offsets = json!([{ "partition": 0, "from": from, "to": to }]);
        incident.start(run, to - from + 1, json!({ "replay": { "to": target }, "/source/offsets": offsets }))?;
        anyhow::Ok(incident.ask(code, &format!("replay {run}"))?["hazards"].to_string())
    };
    assert!(reasons(VIOLATION, "swapped", [0, 1], "origin".into())?.contains("followed by an older one"));
    assert!(reasons(INCONCLUSIVE, "bare", [2, 2], json!({ "topic": origin }))?.contains("only timestamps order"));
    kafka.delete_records(origin, 0, 2)?;
    assert!(reasons(INCONCLUSIVE, "expired", [1, 1], "origin".into())?.contains("has deleted 1 offset"));
    Ok(())
}
