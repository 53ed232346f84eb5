//! The shape of the table and of the JSON.

use std::fs::{self, File};

use anyhow::Result;
use kvouch_testbed::{Consume, Produce, Record, Scratch, Topic};
use serde_json::Value;

use crate::harness::{HOLDS, HOUR, Scene, VIOLATION, lag_command, lag_table, shared};

#[test]
fn the_table_shows_the_worst_first_and_fits_100_columns() -> Result<()> {
    let kafka = shared().driver();
    let topic = "table.payments.settlement.events.v2";
    kafka.create_topic(Topic::new(topic, 2))?;
    kafka.produce(Produce::to(topic).count(200).aged(30 * HOUR))?;
    kafka.produce(Produce::to(topic).count(20_000))?;
    // The alphabet would put them in the opposite order.
    let [healthy, waiting, overdue] = ["table-a-healthy", "table-b-waiting", "table-c-overdue-settlement-service"];
    kafka.commit(healthy, topic, &[(0, 10_100), (1, 10_100)])?;
    kafka.commit(waiting, topic, &[(0, 100), (1, 100)])?;
    kafka.commit(overdue, topic, &[(0, 0), (1, 10_100)])?;
    let member = kafka.consume(Consume::new(overdue, topic).client_id("worker-7").paused())?;
    member.wait_for_partitions(2)?;

    for detail in ["", "--partitions"] {
        let run = lag_table(shared().bootstrap(), &format!("--group table-* --sla 1h --sample 0s {detail}"))?;
        assert_eq!(run.code, VIOLATION);
        let rows = ["table-c", "table-b", "table-a"].map(|group| run.stdout.find(group).expect("a row a group"));
        assert!(rows.is_sorted(), "the worst comes first");
        for line in run.stdout.lines() {
            assert!(line.chars().count() <= 100, "too wide: {line}");
        }
        assert!(!(run.stdout.clone() + &run.stderr).contains('\x1b'), "no colour off a terminal");
        assert_eq!(run.stdout.contains("worker-7"), !detail.is_empty(), "owners come with --partitions");
    }
    Ok(())
}

#[test]
fn every_field_of_the_contract_is_present_even_when_null() -> Result<()> {
    let run = Scene::backlog("json-fields", 10, 4)?.lag("")?;
    run.only(HOLDS);
    let object: Value = serde_json::from_str(&run.stdout)?;

    let of_topic = "type group_id topic total_lag partial throughput_msgs_s drain_eta_seconds remaining_budget_seconds \
                    at_risk observed_at status reason produce_msgs_s catch_up_eta_seconds oldest_unread_age_seconds \
                    age_source group_state members partitions group_type upper_bound expired topic_id";
    let of_partition = "partition committed log_start last_stable high_watermark offset_lag lag upper_bound expired \
                        status last_progress_at owner";
    for (object, fields) in [(&object, of_topic), (&object["partitions"][0], of_partition)] {
        let missing: Vec<_> = fields.split_whitespace().filter(|field| object.get(field).is_none()).collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
    let observed_at = object["observed_at"].as_str().expect("a time");
    assert!(observed_at.ends_with('Z') && observed_at.parse::<jiff::Timestamp>().is_ok(), "{observed_at}");
    Ok(())
}

#[test]
fn nothing_of_a_record_that_was_read_is_printed() -> Result<()> {
    let scene = Scene::new("private", 1)?;
    let secret = || "s3cr3t".to_owned();
    let record =
        Record { key: Some(secret()), value: Some(secret()), headers: vec![(secret(), secret())], timestamp_ms: None };
    scene.kafka.produce(scene.records(1).records(vec![record]))?;
    scene.commit(&[(0, 0)])?;

    let json = scene.lag("")?;
    assert_eq!(json.only(HOLDS).age_source.as_deref(), Some("record"));
    for run in [json, lag_table(shared().bootstrap(), "--group private --partitions")?] {
        assert!(!(run.stdout + &run.stderr).contains(&secret()));
    }
    Ok(())
}

#[test]
fn a_closed_pipe_ends_a_watch_quietly() -> Result<()> {
    Scene::backlog("closed-pipe", 10, 10)?;
    let scratch = Scratch::new()?;
    let stderr = scratch.path().join("stderr");
    for format in ["table", "json"] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let flags = format!("--group closed-pipe --watch --poll-interval 1s -o {format}");
        let mut command = lag_command(shared().bootstrap(), &flags);
        let status = scratch.spawn(command.stdout(writer).stderr(File::create(&stderr)?))?.wait()?;
        assert_eq!((status.code(), fs::read_to_string(&stderr)?.as_str()), (Some(HOLDS), ""), "{format}");
    }
    Ok(())
}
