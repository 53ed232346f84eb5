//! What a recovery reads: records, schemas and decisions.

use anyhow::Result;
use kvouch_testbed::{Produce, Record, Topic, api, wait_for};
use serde_json::{Value, json};

use super::rigging::{Background, Gate, Mute, gives_up, proxy, says, seconds};
use crate::harness::{BAD_USAGE, COULD_NOT_RUN, HOLDS, VIOLATION, kvouch, shared};
use crate::recovery::incident::{Incident, event};
use crate::sasl::server::Server;

fn with_value(value: String) -> Record {
    Record { value: Some(value), ..Record::default() }
}

#[test]
fn an_event_id_or_type_beyond_256_bytes_is_none_and_types_beyond_20_are_other() -> Result<()> {
    let incident = Incident::new("long-fields", 0)?;
    let record = |name: String| Record {
        headers: vec![("type".into(), name.clone())],
        ..with_value(json!({ "id": name }).to_string())
    };
    let names = ["n".repeat(256), "n".repeat(257)].into_iter().chain((0..20).map(|number| number.to_string()));
    shared().driver().produce(Produce::to(incident.name).records(names.map(record).collect()))?;
    let plan = incident.ask(HOLDS, &format!("plan {}", incident.contract("run", 22, json!({}))?))?;
    let types = &plan["event_types"];
    assert_eq!([&types["n".repeat(256)], &types["unknown"], &types["other"], &plan["without_event_id"]], [1, 1, 2, 1]);
    assert_eq!(types.as_object().map(|types| types.len()), Some(20 + 1));
    Ok(())
}

#[test]
fn a_schema_registry_is_held_to_its_limits() -> Result<()> {
    let incident = Incident::new("many-schemas", 0)?;
    let framed =
        |id: u32| with_value(String::from_iter([0, 0, 0, id / 128, id % 128].map(|byte| char::from(byte as u8))));
    shared().driver().produce(Produce::to(incident.name).records((0..1001).map(framed).collect()))?;
    let plan = |url: &str, records: u64| {
        incident.configure(json!({ "/clusters/main/schema_registry": { "url": url } }))?;
        anyhow::Ok(incident.command(&format!("plan {}", incident.contract("run", records, json!({}))?)))
    };

    let mut mute = Mute::start()?;
    let url = format!("http://{}", mute.address);
    let prompt = Server::start(|_| (200, json!({ "schema": "{}", "schemaType": "JSON" }).to_string()))?;
    assert!(says(256, &mut plan(&prompt.url, 1001)?, BAD_USAGE, "more than 1000 schemas"));
    let (code, said) = gives_up(&mut plan(&url, 1000)?, seconds(10), || Ok(mute.count() > 0))?;
    assert!(code == COULD_NOT_RUN && said.contains("timed out"));

    for (more, code, too_long, too_many) in [(0, HOLDS, "", ""), (1, COULD_NOT_RUN, "4 MiB", "can't be followed")] {
        let answer = json!({ "schema": "{}", "schemaType": "JSON" }).to_string();
        let large = Server::start(move |_| (200, " ".repeat((4 << 20) + more - answer.len()) + &answer))?;
        assert!(says(256, &mut plan(&large.url, 1)?, code, too_long));
        let chained = Server::start(move |index| {
            let schema = json!({ "type": "fixed", "name": format!("link{index}"), "size": 1 }).to_string();
            let next = (index < 100 + more).then(|| json!({ "subject": "link", "version": index }));
            (200, json!({ "schema": schema, "references": Vec::from_iter(next) }).to_string())
        })?;
        assert!(says(256, &mut plan(&chained.url, 1)?, code, too_many));
    }
    Ok(())
}

#[test]
fn a_decision_beyond_16_kib_in_a_topic_is_rejected_and_20_rejections_are_printed() -> Result<()> {
    let (incident, topic) = (Incident::new("long-decisions", 2)?, "long-decisions.log");
    incident.start("run", 2, json!({}))?;
    let padded = |offset: u64| {
        let decision = incident.decision("run", offset, "APPLIED", 0).to_string();
        with_value(format!(
            "{}{}}}",
            &decision[..decision.len() - 1],
            " ".repeat((16 << 10) + offset as usize - decision.len())
        ))
    };
    shared().driver().create_topic(Topic::new(topic, 1))?;
    shared()
        .driver()
        .produce(Produce::to(topic).records([padded(0)].into_iter().chain(vec![padded(1); 21]).collect()))?;
    let run = incident.run(&format!("ingest --topic {topic} -o json"))?;
    let objects = run.objects()?;
    assert_eq!([&objects[21]["accepted"], &objects[21]["rejected"]], [1, 21]);
    assert_eq!((run.code, run.stderr.matches(&format!("error: {topic}")).count()), (BAD_USAGE, 20));
    assert!(objects[..21].iter().all(|one| one["type"] == "rejection"));
    Ok(())
}

#[test]
fn a_drill_whose_records_lie_beyond_2400_offsets_disagrees() -> Result<()> {
    let (proxy, kafka, mut command) = (proxy()?, shared().driver(), kvouch());
    let gate = Gate::before(&proxy, api::INIT_PRODUCER_ID, |_| true);
    command.args([
        "recovery",
        "drill",
        "--execute",
        "-o",
        "json",
        "--timeout",
        "10m",
        "-b",
        &proxy.address().to_string(),
    ]);
    let drill = Background::start(&mut command)?;
    gate.wait_for(1)?;
    let topic = wait_for("its topic is listed", || {
        Ok(kafka.topics()?.into_keys().find(|name| name.starts_with("kvouch-drill-")))
    })?;
    // Each of the three runs writes 24 offsets to a partition, so the last one's last copy is one too far.
    kafka.produce(Produce::to(&topic).partition(0).records(vec![event(0); 2400 - 3 * 24 + 1]))?;
    gate.open();
    let (code, said) = drill.finish()?;
    let views = said.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut runs = Vec::from_iter(
        views.filter(|view| view["view"].is_string() && view["agrees"] == false).map(|view| view["run"].clone()),
    );
    runs.dedup();
    assert_eq!((code, runs.len()), (VIOLATION, 1));
    Ok(())
}
