//! Records with the headers of a recovery's replay, in a topic and in its copy.

use std::fs;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use anyhow::Result;
use kvouch_testbed::{Produce, Record, Scratch, wait_until};
use serde_json::json;

use super::pipeline::{Pipeline, application, finish};
use super::report::Audit;
use crate::harness::{Copies, HOLDS, VIOLATION, kvouch, now_ms, run};

static AN_HOUR_AGO: LazyLock<i64> = LazyLock::new(|| now_ms() - 3_600_000);

fn event(id: i64) -> Record {
    let (key, value) = (Some(format!("key-{id}")), Some(format!("secret {id}")));
    Record { key, value, headers: Vec::new(), timestamp_ms: Some(*AN_HOUR_AGO + id) }
}

fn stamped(mut record: Record, run: &str, topic: &str, offset: i64) -> Record {
    let headers = [("kvouch-run", run), ("kvouch-origin", &format!("{topic}:0:{offset}")), ("kvouch-attempt", "1")];
    record.headers.extend(headers.map(|(name, value)| (name.into(), value.into())));
    Record { timestamp_ms: None, ..record }
}

fn events(topic: &str, ids: impl IntoIterator<Item = i64>) -> Produce {
    Produce::to(topic).records(ids.into_iter().map(event).collect())
}

fn replay(topic: &str, run: &str, ids: impl IntoIterator<Item = i64>) -> Produce {
    Produce::to(topic).records(ids.into_iter().map(|id| stamped(event(id), run, topic, id)).collect())
}

/// With the real command, to the same topic.
fn recover(pipeline: &Pipeline<'_>, id: &str, offsets: RangeInclusive<u64>) -> Result<()> {
    let contract = json!({ "recovery_run": {
        "id": id, "reason": "a test", "owner": "on-call", "run_type": "repair",
        "source": { "topic": pipeline.name, "offsets": [{ "partition": 0, "from": offsets.start(), "to": offsets.end() }] },
        "expectations": { "expected_record_count": offsets.count() },
        "reconciliation": { "source_of_truth": "the log" },
        "replay": { "to": { "topic": pipeline.name } },
        "safety": { "dry_run_required": false },
    }});
    let scratch = Scratch::new()?;
    fs::write(scratch.path().join("contract.yaml"), contract.to_string())?;
    for words in [&["start", "contract.yaml"][..], &["replay", id, "--execute"]] {
        let done =
            run(kvouch().current_dir(scratch.path()).arg("recovery").args(words).args(["-b", &pipeline.bootstrap]))?;
        assert_eq!(done.code, HOLDS);
    }
    Ok(())
}

#[test]
fn a_replayed_record_is_no_duplicate_and_the_group_must_receive_it() -> Result<()> {
    let pipeline = Pipeline::new("audit-replayed")?;
    let (name, kafka) = (pipeline.name, pipeline.kafka);
    pipeline.write(events(name, 0..6))?;
    recover(&pipeline, "first", 1..=3)?;
    kafka.produce(replay(name, "second", 3..4))?;
    pipeline.read("reader", 10)?;
    let audit = pipeline.audit("--event-id key")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(6), Some(10), Some(10)]);
    assert_eq!([&audit.summary["replayed"], &audit.summary["unattributed"]], [4, 0]);
    assert!(!audit.cannot_know("producer"));
    let table = run(&mut pipeline.command(name, ""))?.stdout;
    let column = |line: usize| table.lines().nth(line).and_then(|line| line.split_whitespace().nth(4));
    assert_eq!([column(0), column(1)], [Some("REPLAYED"), Some("4")]);

    kafka.produce(replay(name, "second", 0..3))?;
    kafka.produce(replay(name, "first", [2]))?;
    let hasty = pipeline.join(&pipeline.consumer("hasty"))?;
    hasty.take(1)?;
    hasty.seek(0, 13)?;
    finish(hasty, 1)?;
    pipeline.audit("--event-id key")?.expect(VIOLATION, &["skipped 0:11-12 jumped", "duplicated 0:13-13"]);
    Ok(())
}

#[test]
fn a_producer_that_has_not_reported_yet_casts_no_doubt_on_a_replayed_record() -> Result<()> {
    let pipeline = Pipeline::new("audit-replayed-live")?;
    pipeline.write(pipeline.records(1))?;
    let before = pipeline.receipts_written()?;
    let producer = application().producer(&pipeline.producer().with("kvouch.interval.ms", 600_000))?;
    producer.send(pipeline.records(2))?;
    pipeline.kafka.produce(replay(pipeline.name, "first", 0..2))?;
    wait_until("it has said hello", || Ok(pipeline.receipts_written()? > before))?;
    let audit = pipeline.audit("")?;
    let ranges: Vec<_> = audit.findings.iter().map(|one| [&one["from"], &one["to"]]).collect();
    assert_eq!(ranges, [[1, 2]], "only the producer's own wait for its receipt");
    producer.close()
}

#[test]
fn a_replay_fills_a_gap_in_a_copy_and_is_mirrored_onward() -> Result<()> {
    let (source, target) = (Pipeline::new("replay-gap")?, Pipeline::new("A.replay-gap")?);
    let config = tempfile::NamedTempFile::new()?;
    let text = json!({
        "clusters": { "main": { "bootstrap_servers": source.bootstrap } },
        "mirrors": [{ "source": { "topic": source.name }, "target": { "topic": target.name } }],
    });
    fs::write(&config, text.to_string())?;
    let flags = ["--event-id", "key", "--receipts-topic", &source.receipts, "-t", target.name];
    let audit = || Audit::of(kvouch().args(["audit", "--config"]).arg(config.path()).args(flags));
    source.write(events(source.name, 0..5))?;
    source.kafka.produce(events(target.name, [0, 3, 4]))?;
    audit()?.expect(VIOLATION, &["missing 0:1-2"]);

    source.kafka.produce(replay(target.name, "gap", 1..4))?;
    for topic in [source.name, target.name] {
        source.kafka.produce(replay(topic, "onward", 0..2))?;
    }
    let mended = audit()?;
    assert_eq!([&mended.expect(HOLDS, &[]).summary["replayed"], &mended.summary["hops"][1]["records"]], [5, 7]);
    Ok(())
}

#[test]
fn a_diff_finds_a_replay_after_its_period_and_does_not_compare_its_headers() -> Result<()> {
    let copies = Copies::new("replay-diff")?;
    copies.write(0..20)?;
    copies.copy((0..20).filter(|id| *id != 7))?;
    let replay = || Produce::to(&copies.target).records(vec![stamped(copies.event(7), "gap", &copies.source, 7)]);
    copies.cluster.driver().produce(replay())?;
    for flags in ["", "--until 1h", "--event-id value:/id", "--header *"] {
        let diff = copies.diff(flags)?;
        assert!(diff.expect(HOLDS, &[]).topic()["notes"].to_string().contains("a replay wrote 1 record"), "{flags}");
    }
    copies.cluster.driver().produce(replay())?;
    copies.diff("")?.expect(VIOLATION, &["duplicated target 0:20-20"]);
    Ok(())
}
