//! Dry runs, starts, and contracts made from findings.

use std::fs;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use kvouch_testbed::{Produce, Record, Topic};
use serde_json::{Value, json};

use super::incident::{Incident, event};
use crate::audit::pipeline::{Pipeline, finish};
use crate::harness::{BAD_USAGE, Copies, Files, HOLDS, INCONCLUSIVE, VIOLATION, in_repository, kvouch, run, shared};
use crate::sasl::server::Server;

#[test]
fn a_dry_run_accounts_for_every_offset_and_a_start_holds_the_contract_to_it() -> Result<()> {
    let (incident, kafka) = (Incident::new("planned", 20)?, shared().driver());
    let aborted = kafka.begin_transaction("planned")?;
    aborted.produce(Produce::to("planned").records((20..23).map(event).collect()))?;
    aborted.abort()?;
    kafka.produce(
        Produce::to("planned")
            .records(vec![Record { value: None, ..event(25) }, Record { headers: Vec::new(), ..event(26) }]),
    )?;
    incident.files.write(
        "skus.csv",
        "\u{feff}Hit by the deploy\r\n\r\nName;SKU;\r\nx;secret-0;\r\ny;secret-1;\r\nz;secret-9;\r\n",
    )?;
    incident.configure(json!({ "selectors": { "hit": { "file": "skus.csv" } } }))?;
    let contract = |expected: u64| {
        let scope = json!({ "key_type": "sku", "selector": "hit" });
        incident.contract("run", 26, json!({ "/source/event_types": ["Moved"], "business_scope": scope, "/expectations/expected_record_count": expected, "/safety/dry_run_required": true }))
    };
    let wanted = (0..20).filter(|id| id % 5 != 4 && id % 4 < 2).count() as u64;

    contract(wanted + 1)?;
    assert!(incident.run("start run.yaml")?.error(BAD_USAGE).contains("has had no dry run"));
    let plan = incident.ask(VIOLATION, "plan run.yaml")?;
    assert_eq!(
        ["offsets", "markers", "aborted", "selected"].map(|key| plan[key].as_u64()),
        [26, 1, 3, wanted].map(Some)
    );
    let left_out = json!({ "outside_period": 0, "other_event_type": 4, "no_event_type": 1, "other_business_key": 16 - wanted, "no_business_key": 1 });
    assert_eq!((&plan["left_out"], &plan["retention"]["records_before_deadline"]), (&left_out, &json!(0)));
    assert!(plan["warnings"].to_string().contains("no record for 1 key"));
    assert!(incident.run("start run.yaml")?.error(VIOLATION).contains("expects 9 records, and its cohort has 8"));
    assert_eq!(incident.run("status run")?.code, BAD_USAGE);

    contract(wanted)?;
    assert!(incident.run("start run.yaml")?.error(BAD_USAGE).contains("changed since its dry run"));
    assert!(incident.run("plan run.yaml")?.stdout.starts_with("PLAN"));
    let started = incident.run("start run.yaml")?;
    assert!(started.code == HOLDS && started.stderr.contains("no server watches run run"));
    assert_eq!(incident.ask(HOLDS, "start run.yaml")?["unaccounted"], wanted);
    contract(1)?;
    assert!(incident.run("start run.yaml")?.error(BAD_USAGE).contains("another contract"));

    // OpenSSL is the reference for the keyed hash.
    let secret = fs::read_to_string(incident.files.path("kvouch.db.secret"))?;
    let digest = run(std::process::Command::new("openssl")
        .args(["dgst", "-sha256", "-r", "-hmac", secret.trim()])
        .arg(incident.files.write("key", "secret-1")?))?;
    assert!(incident.store_has(&digest.stdout[..64]) && !incident.store_has("secret-"));

    let open = kafka.begin_transaction("planned")?;
    open.produce(Produce::to("planned").count(2))?;
    assert_eq!(
        incident.ask(INCONCLUSIVE, &format!("plan {}", incident.contract("open", 28, json!({}))?))?["undecided"],
        2
    );
    open.commit()?;
    kafka.delete_records("planned", 0, 5)?;
    let plan = incident.ask(VIOLATION, &format!("plan {}", incident.contract("gone", 31, json!({}))?))?;
    assert_eq!([&plan["deleted"], &plan["beyond_end"]], [5, 2]);
    assert!(incident.run("start gone.yaml")?.error(VIOLATION).contains("5 offsets deleted by retention"));
    Ok(())
}

#[test]
fn a_period_needs_no_config_and_ids_from_keys_are_hashed() -> Result<()> {
    let incident = Incident::new("by-time", 0)?;
    let first =
        SystemTime::UNIX_EPOCH + Duration::from_millis(crate::harness::now_ms() as u64 - 7 * 86_400_000 + 3_600_000);
    let stamp = |second: u64| {
        first.duration_since(SystemTime::UNIX_EPOCH).map(|since| since.as_millis() as i64 + second as i64 * 1000)
    };
    let records: Result<Vec<_>, _> = [0, 1, 2, 9, 3, 4]
        .into_iter()
        .map(|second| stamp(second).map(|at| Record { timestamp_ms: Some(at), ..event(second) }))
        .collect();
    shared().driver().produce(Produce::to("by-time").records(records?))?;
    let at = |second| Ok::<_, anyhow::Error>(jiff::Timestamp::from_millisecond(stamp(second)?)?.to_string());
    let file =
        incident.contract("run", 3, json!({ "source": { "topic": "by-time", "since": at(1)?, "until": at(3)? } }))?;
    let plan =
        run(incident.command(&format!("plan {file} -o json -b {}", shared().bootstrap())).env_remove("KVOUCH_CONFIG"))?
            .objects()?
            .remove(0);
    assert_eq!([&plan["selected"], &plan["left_out"]["outside_period"]], [3, 2]);

    incident.configure(json!({ "topics": { "by-time": { "event_id": "key" } } }))?;
    incident.ask(HOLDS, &format!("start {file}"))?;
    incident
        .ingest([1, 2, 3].map(
            |id| json!({ "recoveryRunId": "run", "eventId": format!("secret-key-{id}"), "outcome": "applied" }),
        ))?;
    incident.ask(HOLDS, "verdict run")?;
    assert!(!incident.store_has("secret-"));
    incident.configure(json!({ "key_hash_secret": "another" }))?;
    assert!(incident.run("ingest decisions.jsonl")?.stderr.contains("another key_hash_secret"));
    Ok(())
}

#[test]
fn the_examples_are_accepted_as_they_are_and_without_their_optional_keys() -> Result<()> {
    let (files, kafka) = (Files::new()?, shared().driver());
    kafka.create_topic(Topic::new("stock-movements", 4))?;
    for (partition, count, first_id) in [(0, 1900, 4301), (3, 340, 0)] {
        let record = |offset: u64| {
            let (kind, sku) = match (partition, offset) {
                (3, 40..80) => ("Counted", "a"),
                (3, 80..100) => ("GoodsShipped", "spared"),
                _ => ("GoodsReceived", "a"),
            };
            let value = json!({ "id": format!("mv-{}", first_id + offset), "sku": sku }).to_string();
            Record { value: Some(value), headers: vec![("type".into(), kind.into())], ..Record::default() }
        };
        kafka.produce(Produce::to("stock-movements").partition(partition).records((0..count).map(record).collect()))?;
    }
    for name in ["contract.yaml", "kvouch.yaml"] {
        fs::copy(in_repository(&format!("examples/recovery/{name}")), files.path(name))?;
    }
    files.write("skus.csv", "a\n")?;
    let ask = |code: i32, words: &str| {
        let mut command = kvouch();
        command.current_dir(files.path("")).env("KVOUCH_KEY_HASH_SECRET", "any").args([
            "recovery",
            "--config",
            "kvouch.yaml",
            "-o",
            "json",
        ]);
        let run = run(command.args(words.split_whitespace()).args(["--cluster", "main", "-b", &shared().bootstrap()]))?;
        assert_eq!(run.code, code, "{words}");
        Ok::<Value, anyhow::Error>(run.objects()?.remove(0))
    };
    assert_eq!(ask(HOLDS, "plan contract.yaml")?["selected"], 940);
    ask(HOLDS, "start contract.yaml")?;
    // Only what is decided during a run counts.
    let decisions = fs::read_to_string(in_repository("examples/recovery/decisions.jsonl"))?;
    let this_minute = jiff::Timestamp::now().strftime("%FT%R").to_string();
    files.write("decisions.jsonl", decisions.replace("2026-11-03T21:04", &this_minute))?;
    assert_eq!(ask(HOLDS, "ingest decisions.jsonl")?["accepted"], 3);
    let verdict = ask(VIOLATION, "verdict stock-2026-11-03-a")?;
    assert_eq!(
        [
            &verdict["outcomes"]["applied"],
            &verdict["outcomes"]["quarantined"],
            &verdict["unaccounted"],
            &verdict["unowned"]
        ],
        [1, 1, 938, 0]
    );

    let (text, mut optional_depth) = (fs::read_to_string(files.path("contract.yaml"))?, None);
    let is_required = |line: &&str| {
        let depth = line.len() - line.trim_start().len();
        optional_depth =
            optional_depth.filter(|optional| depth > *optional).or(line.contains("# optional").then_some(depth));
        optional_depth.is_none()
    };
    let bare = text
        .lines()
        .filter(is_required)
        .collect::<Vec<_>>()
        .join("\r\n")
        .replace("-03-a", "-03-b")
        .replace("940", "1000");
    files.write("bare.yaml", format!("\u{feff}{bare}"))?;
    ask(HOLDS, "plan bare.yaml")?;
    assert_eq!(ask(HOLDS, "start bare.yaml")?["expected"], 1000);
    Ok(())
}

#[test]
fn fields_are_read_from_avro_with_a_schema_registry() -> Result<()> {
    let incident = Incident::new("avro", 0)?;
    let item = json!({ "type": "record", "name": "Item", "fields": [{ "name": "kind", "type": { "type": "enum", "name": "Kind", "symbols": ["In", "Out"] } }] });
    let schema = json!({ "type": "record", "name": "Move", "fields": [{ "name": "id", "type": ["null", "string"] }, { "name": "item", "type": "Item" }] });
    let answers = [
        json!({ "schema": schema.to_string(), "references": [{ "name": "Item", "subject": "item", "version": 1 }] }),
        json!({ "schema": item.to_string() }),
    ];
    let registry = Server::start(move |index| (200, answers[index % 2].to_string()))?;
    // By Avro's specification: the union's branch, the text's length, and the symbol's index are each doubled.
    let record = |id: u64| Record {
        value: Some(format!("\0\0\0\0\x07\x02\x06e-{id}{}", if id < 2 { '\0' } else { '\x02' })),
        ..Record::default()
    };
    shared().driver().produce(Produce::to("avro").records((0..5).map(record).collect()))?;
    let fields = json!({ "avro": { "event_id": "value:/id", "event_type": "value:/item/kind" } });
    let file = incident.contract(
        "run",
        5,
        json!({ "/source/event_types": ["Out"], "/expectations/expected_record_count": 3 }),
    )?;
    incident.configure(json!({ "topics": fields }))?;
    assert!(incident.ask(VIOLATION, &format!("plan {file}"))?["warnings"].to_string().contains("schema_registry"));
    incident.configure(json!({ "topics": fields, "/clusters/main/schema_registry": { "url": registry.url } }))?;
    incident.ask(HOLDS, &format!("start {file}"))?;
    incident.ingest(
        (2..5).map(|id| json!({ "recoveryRunId": "run", "eventId": format!("e-{id}"), "outcome": "APPLIED" })),
    )?;
    incident.ask(HOLDS, "verdict run")?;
    assert_eq!(registry.count(), 2);
    Ok(())
}

#[test]
fn findings_of_an_audit_a_diff_and_a_jump_become_contracts() -> Result<()> {
    let (incident, pipeline, copies) =
        (Incident::new("drafted", 10)?, Pipeline::new("drafted-audit")?, Copies::new("drafted-copy")?);
    pipeline.write(pipeline.records(30))?;
    let hasty = pipeline.join(&pipeline.consumer("hasty"))?;
    hasty.take(7)?;
    hasty.seek(0, 19)?;
    finish(hasty, 11)?;
    copies.write(0..10)?;
    copies.copy([0, 1, 4, 5, 5, 7, 8, 9])?;
    let transaction = shared().driver().begin_transaction("drafted")?;
    transaction.produce(Produce::to("drafted").count(3))?;
    transaction.commit()?;
    let diff = run(kvouch().args(["diff", "-t", "drafted-copy", "-o", "csv", "-b", &shared().bootstrap()]))?.stdout;
    let jump = json!({ "type": "event", "event": "commit_jumped", "cluster": "main", "group_id": "sink", "topic": "drafted", "partition": 0, "from": 8, "to": 13, "count": 6 });
    let found = [
        (
            "audit",
            run(&mut pipeline.command(pipeline.name, "-o json"))?.stdout,
            json!([{ "partition": 0, "from": 7, "to": 18 }]),
        ),
        ("diff", diff, json!([{ "partition": 0, "from": 2, "to": 3 }, { "partition": 0, "from": 6, "to": 6 }])),
        ("jump", jump.to_string(), json!([{ "partition": 0, "from": 8, "to": 12 }])),
    ];
    for (name, findings, ranges) in found {
        incident.files.write(name, findings)?;
        assert_eq!(incident.run(&format!("plan --from-findings {name} {name}.yaml"))?.code, HOLDS);
        incident.ask(HOLDS, &format!("plan {name}.yaml"))?;
        assert_eq!(incident.ask(HOLDS, &format!("start {name}.yaml"))?["unaccounted_ranges"], ranges);
    }
    assert!(incident.run("plan --from-findings audit audit.yaml")?.error(BAD_USAGE).contains("exists"));
    Ok(())
}
