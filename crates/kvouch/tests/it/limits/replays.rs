//! What a replay holds, sends at once, waits for and names.

use std::sync::mpsc::channel;
use std::time::{Instant, SystemTime};

use anyhow::Result;
use kvouch_testbed::{Fault, Produce, Proxy, Record, SteadyClock, Topic, api};
use serde_json::{Value, json};

use super::outputs::ranges_in;
use super::rigging::{Background, Gate, length, proxy, says, seconds, slow_down, within};
use crate::harness::{BAD_USAGE, COULD_NOT_RUN, HOLDS, HOUR, VIOLATION, shared};
use crate::recovery::incident::Incident;
use crate::serve::server::Server;

/// The lengths of the requests that produce, as far as they have come.
fn lengths(proxy: &Proxy) -> impl Fn() -> Vec<usize> + use<> {
    let (note, noted) = channel();
    proxy.tap(api::PRODUCE, move |request, _| _ = note.send(request.len()));
    move || noted.try_iter().collect()
}

fn to(topic: &str) -> Value {
    json!({ "replay": { "to": { "topic": topic } } })
}

fn dead_letter(topic: String) -> Record {
    let place = [
        ("__connect.errors.topic", topic),
        ("__connect.errors.partition", "0".into()),
        ("__connect.errors.offset", "0".into()),
    ];
    Record { headers: place.map(|(name, value)| (name.into(), value)).into(), ..Record::default() }
}

#[test]
fn reading_waits_for_a_slow_target_and_a_round_has_about_8_mib() -> Result<()> {
    let (incident, proxy, clock) = (Incident::new("heavy-replay", 0)?, proxy()?, SteadyClock::running()?);
    let (source, target, kafka) = ("heavy-replay.source", "heavy-replay.repair", shared().driver());
    // The records take more than the cap, and next to nothing on the broker.
    kafka.create_topics(&[Topic::new(source, 16), Topic::new(target, 16).config("compression.type", "zstd")])?;
    kafka.produce(Produce::to(source).count(16 * 50).size(320_000).codec("zstd").config("linger.ms", "0"))?;
    incident.configure(json!({ "topics": {} }))?;
    let offsets = Vec::from_iter((0..16).map(|partition| json!({ "partition": partition, "from": 0, "to": 49 })));
    let mut changes = to(target);
    changes["source"] = json!({ "topic": source, "offsets": offsets });
    incident.start("run", 16 * 50, changes)?;
    incident.go_through(&proxy)?;

    let (lengths, gate) = (lengths(&proxy), Gate::before(&proxy, api::INIT_PRODUCER_ID, |_| true));
    let replay = Background::start(within(224, incident.command("replay run --execute -o json").envs(clock.env())))?;
    gate.wait_for(1)?;
    clock.settle()?;
    gate.open();
    let (code, said) = replay.finish()?;
    assert!(code == HOLDS && said.contains(r#""republished":800"#));
    let longest = lengths().into_iter().max().unwrap_or(0);
    assert!((1_000_000..(8 << 20) + 1_000_000).contains(&longest), "{longest}");
    Ok(())
}

#[test]
fn a_batch_has_a_million_bytes_and_a_larger_record_goes_alone() -> Result<()> {
    let (incident, target, proxy, kafka) =
        (Incident::new("full-batches", 0)?, "full-batches.repair", proxy()?, shared().driver());
    let roomy = |name| Topic::new(name, 1).config("max.message.bytes", "9000000");
    kafka.create_topics(&[roomy("full-batches.source"), roomy(target)])?;
    let records = || Produce::to("full-batches.source").config("max.request.size", "9000000");
    kafka.produce(records().count(10).size(100_000))?;
    // This record is larger than a fetch's share, too.
    kafka.produce(records().size(5_000_000))?;
    let mut changes = to(target);
    changes["/source/topic"] = json!("full-batches.source");
    incident.start("run", 11, changes)?;
    incident.go_through(&proxy)?;
    let lengths = lengths(&proxy);
    assert!(says(256, &mut incident.command("replay run --execute -o json"), HOLDS, r#""republished":11"#));
    assert_eq!(Vec::from_iter(lengths().iter().map(|bytes| bytes / 100_000)), [9, 1, 50]);
    Ok(())
}

#[test]
fn a_replay_waits_six_time_outs_for_a_leader_and_then_carries_on() -> Result<()> {
    let (incident, proxy, clock) = (Incident::new("leaderless-replay", 3)?, proxy()?, SteadyClock::running()?);
    incident.start("run", 3, to(incident.name))?;
    incident.configure(json!({ "/clusters/main/bootstrap_servers": proxy.address().to_string() }))?;
    proxy.spoil(api::PRODUCE, Fault::CutOff);
    slow_down(&proxy, api::PRODUCE, &clock, seconds(4));
    let began = Instant::now();
    assert!(says(256, incident.command("replay run --execute").envs(clock.env()), COULD_NOT_RUN, "broker 1"));
    // The replay may end during three more tries.
    assert!(clock.ahead()? + began.elapsed() >= seconds(60) && clock.ahead()? <= seconds(60 + 12));
    assert_eq!(incident.run("status run -o json")?.objects()?[0]["replay"]["state"], "interrupted");
    proxy.heal();
    assert_eq!(incident.ask(HOLDS, "replay run --execute")?["replay"]["republished"], 3);
    assert_eq!(shared().driver().offsets(incident.name)?[0].high_watermark, 6);
    Ok(())
}

#[test]
fn dead_letters_may_have_1000_origins_and_1000_ranges_are_named_for_a_reason() -> Result<()> {
    let incident = Incident::new("many-origins", 0)?;
    let pairs = |topics: u32| {
        (0..1001).flat_map(move |index| [dead_letter(format!("nowhere-{}", index % topics)), Record::default()])
    };
    shared().driver().produce(Produce::to(incident.name).records(pairs(1001).chain(pairs(1)).collect()))?;
    let start = |run: &str, from: u64| {
        let offsets = json!([{ "partition": 0, "from": from, "to": from + 2001 }]);
        incident.start(run, 2002, json!({ "replay": { "to": "origin" }, "/source/offsets": offsets }))
    };
    start("refused", 0)?;
    assert!(incident.run("replay refused")?.error(BAD_USAGE).contains("more than 1000 topics"));

    start("held", 2002)?;
    let named = |held: &Value| [0, 1].map(|reason| (length(&held[reason]["ranges"]), held[reason]["count"].as_u64()));
    assert_eq!(named(&incident.ask(VIOLATION, "replay held")?["held"]), [(1000, Some(1001)); 2]);
    assert_eq!(ranges_in(&incident.run("replay held")?.stdout), 2 * 8);
    assert_eq!(named(&incident.ask(VIOLATION, "replay held --execute")?["replay"]["held"]), [(1000, Some(1001)); 2]);
    Ok(())
}

#[test]
fn a_replay_stops_once_when_100_records_in_a_row_are_refused() -> Result<()> {
    let (incident, target, kafka) = (Incident::new("all-refused", 0)?, "all-refused.repair", shared().driver());
    kafka.create_topic(Topic::new(target, 1).config("message.timestamp.before.max.ms", "3600000"))?;
    kafka.produce(Produce::to(incident.name).count(201).timestamps(SystemTime::now() - 2 * HOUR, seconds(0)))?;
    let mut changes = to(target);
    changes["replay"]["timestamp"] = json!("original");
    incident.start("run", 201, changes)?;
    for (words, state, refused) in [("replay", "stopped", 100), ("resume", "finished", 201)] {
        let replay = incident.ask(VIOLATION, &format!("{words} run --execute"))?["replay"].take();
        assert_eq!([&replay["state"], &replay["held"][0]["count"]], [&json!(state), &json!(refused)]);
    }
    Ok(())
}

#[test]
fn a_status_looks_up_100_000_dead_letters_a_partition() -> Result<()> {
    let (incident, letters, kafka) = (Incident::new("many-letters", 1)?, "many-letters.dead", shared().driver());
    kafka.create_topic(Topic::new(letters, 1))?;
    let mut changes = to(incident.name);
    changes["replay"]["dead_letter_topic"] = json!(letters);
    incident.start("run", 1, changes)?;
    incident.ask(HOLDS, "replay run --execute")?;
    kafka.produce(Produce::to(letters).records(vec![dead_letter("other".into())]).count(100_001))?;
    let evidence = incident.ask(HOLDS, "status run")?["weaker_evidence"].take();
    assert!(
        evidence["back_in_dead_letter_topic"].is_null() && evidence["unknown"].to_string().contains("has 1 new record")
    );
    Ok(())
}

#[test]
fn a_server_drives_four_replays_and_refuses_the_fifth() -> Result<()> {
    let (incident, proxy) = (Incident::new("five-replays", 5)?, proxy()?);
    let gate = Gate::before(&proxy, api::PRODUCE, |_| true);
    incident.configure(json!({ "topics": {} }))?;
    shared().driver().create_topic(Topic::new("five-replays.repair", 1))?;
    for run in 0..5 {
        let mut changes = to("five-replays.repair");
        changes["/source/offsets"] = json!([{ "partition": 0, "from": run, "to": run }]);
        incident.start(&format!("run-{run}"), 1, changes)?;
    }
    let cluster = json!({ "bootstrap_servers": proxy.address().to_string(), "timeout": "10m" });
    let config =
        incident.config(json!({ "/clusters/main": cluster, "topics": {}, "store": incident.files.path("kvouch.db") }));
    let server = Server::start(&config.to_string(), "-g none -t five-replays")?;
    let order = |run: u32| {
        let request = server.post(&format!("/api/v1/recoveries/run-{run}/replay"))?;
        anyhow::Ok(request.send(json!({ "by": "tester", "execute": true }).to_string())?.status().as_u16())
    };
    assert_eq!((0..5).map(order).collect::<Result<Vec<_>>>()?, [200, 200, 200, 200, 503]);
    gate.open();
    kvouch_testbed::wait_until("there is room again", || Ok(order(4)? == 200))
}
