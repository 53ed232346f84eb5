//! A copy is what its record was, and lies where it should; a record that can't be copied is named.

use anyhow::Result;
use kvouch_testbed::{Produce, Record, Topic};
use serde_json::json;

use super::{Incident, ends, event, held, kcat, to, write_events};
use crate::harness::{BAD_USAGE, HOLDS, VIOLATION, now_ms, shared};

#[test]
fn a_copy_has_its_records_bytes_headers_order_and_partition_and_a_fresh_timestamp() -> Result<()> {
    let (name, repair, kafka) = ("replay-alike", "replay-alike.repair", shared().driver());
    kafka.create_topics(&[Topic::new(name, 3), Topic::new(repair, 3)])?;
    let incident = Incident::on(shared(), name)?;
    // librdkafka's partitioner places these, and Java's would place most of them elsewhere. No value is UTF-8.
    let lines: Vec<u8> =
        (0..60u8).flat_map(|id| [format!("key-{id}=").as_bytes(), &[0xff, 0, 0x80 + id, b'\n']].concat()).collect();
    let file = incident.files.write("lines", lines)?;
    kcat(shared(), &["-P", "-t", name, "-K=", "-z", "zstd", "-l", &file.to_string_lossy()])?;
    let twice = vec![("trace".into(), "one".into()), ("trace".into(), "two".into())];
    let odd = [(Some("tomb"), None), (None, Some("keyless")), (Some(""), Some(""))].map(|(key, value)| Record {
        key: key.map(String::from),
        value: value.map(String::from),
        headers: twice.clone(),
        timestamp_ms: Some(now_ms() - 3_600_000),
    });
    kafka.produce(Produce::to(name).partition(1).records(odd.into()))?;
    let counts = ends(shared(), name)?;
    assert!(counts.iter().all(|count| *count > 0));
    incident.start_on("alike", &counts, to(repair, json!({})))?;

    assert_eq!(incident.ask(HOLDS, "replay alike")?["destinations"], json!([{ "topic": repair, "records": 63 }]));
    assert_eq!(ends(shared(), repair)?, [0, 0, 0], "a preflight sends nothing");
    let began = now_ms();
    assert_eq!(incident.replay(HOLDS, "alike --by replayer")?["republished"], 63);
    for partition in 0..3 {
        let bytes =
            |topic| kcat(shared(), &["-C", "-e", "-t", topic, "-p", &partition.to_string(), "-f", "%K %k %S %s|"]);
        assert_eq!(bytes(repair)?, bytes(name)?);
        for (original, copy) in kafka.read(name, partition)?.into_iter().zip(kafka.read(repair, partition)?) {
            let origin = format!("{name}:{partition}:{}", original.offset);
            let added = [("kvouch-run", "alike"), ("kvouch-origin", &origin), ("kvouch-attempt", "1")];
            assert_eq!(
                copy.headers,
                [original.headers, added.map(|(name, value)| (name.into(), value.into())).into()].concat()
            );
            assert!((began..=now_ms()).contains(&copy.timestamp_ms));
        }
    }
    assert_eq!(incident.replay(HOLDS, "alike --by replayer")?["republished"], 63);
    assert_eq!(ends(shared(), repair)?, counts, "a second replay sends nothing");
    incident.run("verdict alike --evidence evidence.json")?;
    let file: serde_json::Value = serde_json::from_slice(&std::fs::read(incident.files.path("evidence.json"))?)?;
    let (acts, progress) = (&file["evidence"]["acts"], &file["evidence"]["replay"]);
    assert_eq!(
        [&acts[1]["by"], &acts[1]["action"], &acts[2], &progress["state"]],
        [&json!("replayer"), &json!("replayed"), &json!(null), &json!("finished")]
    );

    kafka.delete_topic(repair)?;
    kafka.create_topic(Topic::new(repair, 3))?;
    assert!(
        incident
            .run("replay alike --execute")?
            .error(VIOLATION)
            .contains("has been deleted since this run wrote to it")
    );
    Ok(())
}

#[test]
fn a_filtered_cohort_goes_to_its_own_topic_with_its_own_timestamps_and_without_what_was_aborted() -> Result<()> {
    let (incident, kafka) = (Incident::distinct("replay-same", 10)?, shared().driver());
    let aborted = kafka.begin_transaction("replay-same")?;
    aborted.produce(Produce::to(incident.name).records(vec![event(10)]))?;
    aborted.abort()?;
    write_events(shared(), incident.name, 11..13)?;
    let mut changes = to(incident.name, json!({ "timestamp": "original" }));
    (changes["/source/event_types"], changes["/expectations/expected_record_count"]) = (json!(["Moved"]), json!(10));
    incident.start("same", 14, changes)?;
    incident.replay(HOLDS, "same")?;
    let all = kafka.read(incident.name, 0)?;
    let (originals, copies) = all.split_at(12);
    let moved = originals.iter().filter(|one| one.headers[0].1 == "Moved");
    assert_eq!(
        Vec::from_iter(copies.iter().map(|one| (&one.value, one.timestamp_ms))),
        Vec::from_iter(moved.map(|one| (&one.value, one.timestamp_ms)))
    );
    Ok(())
}

#[test]
fn a_record_too_large_for_the_target_is_named_by_its_offset_and_its_key_keeps_its_order() -> Result<()> {
    let (incident, repair, kafka) = (Incident::distinct("replay-large", 2)?, "replay-large.repair", shared().driver());
    kafka.create_topic(Topic::new(repair, 1).config("max.message.bytes", "2000"))?;
    let noise: String = (0..600u64).map(|number| format!("{:x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect();
    let with = |id, value: &str| Record { value: Some(value.into()), ..event(id) };
    // The second fits once it is compressed.
    kafka.produce(Produce::to(incident.name).records(vec![
        with(2, &noise),
        with(3, &"a".repeat(9000)),
        event(2),
        event(5),
    ]))?;
    incident.start("large", 6, to(repair, json!({})))?;
    let expected = ["too_large 0:2-2", "behind 0:4-4"];
    assert_eq!(held(&incident.ask(VIOLATION, "replay large")?), expected);
    assert_eq!(held(&incident.replay(VIOLATION, "large")?), expected);
    let table = incident.run("status large")?.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(table.contains("max.message.bytes is 2,000): 1 record, at 0:2"), "{table}");

    kafka.set_config("TOPIC", repair, "max.message.bytes", "100000")?;
    kvouch_testbed::wait_until("the limit is raised", || Ok(incident.run("replay large --execute")?.code == HOLDS))?;
    let (originals, copies) = (kafka.read(incident.name, 0)?, kafka.read(repair, 0)?);
    assert_eq!(
        Vec::from_iter(copies.iter().map(|one| &one.value)),
        [0, 1, 3, 5, 2, 4].map(|offset| &originals[offset].value)
    );
    Ok(())
}

#[test]
fn a_record_that_the_broker_refuses_is_found_among_its_batch_and_stops_a_first_batch() -> Result<()> {
    let (incident, repair, kafka) =
        (Incident::distinct("replay-refused", 13)?, "replay-refused.repair", shared().driver());
    kafka.create_topic(
        Topic::new(repair, 1).config("cleanup.policy", "compact").config("message.timestamp.before.max.ms", "3600000"),
    )?;
    kafka.produce(
        Produce::to(incident.name).records(vec![Record { timestamp_ms: Some(now_ms() - 7_200_000), ..event(13) }]),
    )?;
    write_events(shared(), incident.name, 14..40)?;
    kafka.produce(Produce::to(incident.name).records(vec![Record { key: None, ..event(40) }]))?;
    incident.start(
        "refused",
        41,
        to(repair, json!({ "first_batch": 20, "first_batch_wait": "0s", "timestamp": "original" })),
    )?;
    assert_eq!(held(&incident.ask(VIOLATION, "replay refused")?), ["refused 0:40-40"]);
    let progress = incident.replay(VIOLATION, "refused")?;
    assert_eq!(
        (&progress["state"], held(&progress), ends(shared(), repair)?),
        (&json!("stopped"), vec!["refused 0:13-13".into()], vec![13])
    );
    let progress = incident.ask(VIOLATION, "resume refused --execute")?["replay"].take();
    assert_eq!(
        (&progress["state"], held(&progress), ends(shared(), repair)?),
        (&json!("finished"), vec!["refused 0:13-13 0:40-40".into()], vec![39])
    );
    Ok(())
}

#[test]
fn a_destination_is_never_implied_or_created_and_must_have_the_partitions() -> Result<()> {
    let (name, kafka) = ("replay-nowhere", shared().driver());
    kafka.create_topics(&[Topic::new(name, 2), Topic::new("replay-narrow", 1)])?;
    write_events(shared(), name, 0..4)?;
    let incident = Incident::on(shared(), name)?;
    let cases = [
        (json!({}), "has no `replay` block"),
        (to("replay-absent", json!({})), "there is no topic replay-absent"),
        (to("replay-narrow", json!({})), "replay-narrow has 1 partition, and needs 2"),
        (to(name, json!({ "/to/cluster": "mistyped" })), "cluster mistyped, which the config lacks"),
    ];
    for (number, (changes, why)) in cases.into_iter().enumerate() {
        incident.start_on(&format!("run-{number}"), &[2, 2], changes)?;
        assert!(incident.run(&format!("replay run-{number} --execute"))?.error(BAD_USAGE).contains(why), "{why}");
    }
    assert!(!kafka.topics()?.contains_key("replay-absent"));
    assert_eq!((ends(shared(), name)?, ends(shared(), "replay-narrow")?), (vec![2, 2], vec![0]));

    incident.start_on("replaced", &[2, 2], to(name, json!({})))?;
    kafka.delete_topic(name)?;
    kafka.create_topic(Topic::new(name, 2))?;
    write_events(shared(), name, 0..4)?;
    assert!(incident.run("replay replaced --execute")?.error(VIOLATION).contains("it has been created again"));
    Ok(())
}
