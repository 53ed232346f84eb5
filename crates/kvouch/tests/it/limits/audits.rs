//! What an audit holds and reads at once, and how many are made at once.

use std::fs::File;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use kvouch_core::audit::receipt::{self, Entry, PRODUCER, REPORT, Receipt, VERSION};
use kvouch_testbed::{Commit, Port, Produce, Scratch, Topic, api, prerequisites, wait_until};
use serde_json::{Map, Value, json};

use super::rigging::{Gate, position, proxy, says, within};
use crate::harness::{COULD_NOT_RUN, Copies, Files, kvouch, shared};
use crate::serve::server::{Server, get};

#[test]
fn an_audit_of_too_many_groups_says_so_within_a_cap() -> Result<()> {
    let (scratch, port, topic) = (Scratch::new()?, Port::reserve()?, "crowded");
    shared().driver().create_topics(&[Topic::new(topic, 1), Topic::new("crowded-receipts", 1)])?;
    let commit = |number| Commit { group: format!("crowd-{number}"), topic: topic.into(), partition: 0, offset: 0 };
    shared().driver().commit_all(&Vec::from_iter((0..101).map(commit)))?;
    let audit = json!({ "topic": topic, "groups": ["crowd-*"], "receipts": { "topic": "crowded-receipts" } });
    std::fs::write(
        scratch.path().join("kvouch.yaml"),
        json!({ "audits": [audit], "poll_interval": "1s" }).to_string(),
    )?;
    let (mut serve, address) = (kvouch(), port.address().to_string());
    serve.args(["serve", "--config", "kvouch.yaml", "-t", topic, "-b", &shared().bootstrap(), "--listen", &address]);
    let log = File::create(scratch.path().join("log"))?;
    let _server = scratch.spawn(within(256, serve.current_dir(scratch.path())).stderr(log))?;
    let audits = || get(&format!("http://{address}/api/v1/audits"), &[]);
    wait_until("it says so", || Ok(audits().is_ok_and(|(_, said)| said.contains("more than 100 groups"))))
}

#[test]
fn an_audit_of_more_than_two_million_runs_asks_for_a_shorter_period() -> Result<()> {
    prerequisites::KCAT.ensure()?;
    let (topic, receipts, files, mut kcat) = ("scattered", "scattered-receipts", Files::new()?, Command::new("kcat"));
    shared().driver().create_topics(&[Topic::new(topic, 1), Topic::new(receipts, 1)])?;
    kcat.args(["-P", "-b", &shared().bootstrap(), "-t", receipts]);
    for (session, runs) in (0..).zip([400_000, 400_000, 400_000, 400_000, 400_001]) {
        let entries = vec![Entry { count: runs as u64, runs: vec![1; 2 * runs], ..Entry::default() }];
        let topics = vec![receipt::Topic { name: topic.into(), entries, ..Default::default() }];
        let receipt = Receipt {
            version: VERSION,
            session: vec![session; 16],
            kind: REPORT,
            role: PRODUCER,
            topics,
            ..Receipt::default()
        };
        kcat.arg(files.write(&session.to_string(), receipt.to_bytes())?);
    }
    assert!(Scratch::new()?.output(&mut kcat)?.status.success());
    let mut audit = kvouch();
    audit.args(["audit", "-t", topic, "--receipts-topic", receipts, "-b", &shared().bootstrap()]);
    let what = "more than 2000000 runs of offsets in the receipts to hold\nhint:  audit a shorter period";
    assert!(says(256, &mut audit, COULD_NOT_RUN, what));
    Ok(())
}

#[test]
fn a_round_reads_20_000_receipts_or_16_mib_of_them_and_the_next_follows_at_once() -> Result<()> {
    for (topic, count, size, in_a_round) in [("many-slips", 20_001, 1, 20_000), ("large-slips", 18, 1_000_000, 17)] {
        let (receipts, proxy) = (format!("receipts-{count}"), proxy()?);
        shared().driver().create_topics(&[Topic::new(topic, 1), Topic::new(&receipts, 1)])?;
        shared().driver().produce(Produce::to(&receipts).count(count).size(size).config("linger.ms", "0"))?;
        let has_read = Arc::new(AtomicBool::new(false));
        let noted = has_read.clone();
        proxy.tap(api::FETCH, move |_, _| noted.store(true, SeqCst));
        let is_next_round = move |request: &[u8]| has_read.load(SeqCst) && position(request, topic).is_some();
        let gate = Gate::before(&proxy, api::METADATA, is_next_round);

        let config = json!({ "audits": [{ "topic": topic, "receipts": { "topic": receipts } }] });
        let flags = format!("-b {} -g none -t {receipts} --poll-interval 1h --timeout 10m", proxy.address());
        let server = Server::start(&config.to_string(), &flags)?;
        let first = server.until("audits", &[], |audit| audit["receipts"]["read"] != 0)?;
        assert_eq!([&first["receipts"]["read"], &first["verdict"]], [&json!(in_a_round), &json!("inconclusive")]);
        assert!(first["problem"].to_string().contains("catching up"));
        gate.open();
        server.until("audits", &[], |audit| audit["receipts"]["read"] == count && audit["problem"].is_null())?;
    }
    Ok(())
}

#[test]
fn four_rounds_and_one_first_comparison_are_made_at_once() -> Result<()> {
    let (copies, proxy) = (Copies::new("in-turn-copied")?, proxy()?);
    let [rounds, comparisons] = ["in-turn-audited", "in-turn-copied"]
        .map(|topic| Gate::before(&proxy, api::METADATA, move |request| position(request, topic).is_some()));
    shared().driver().create_topics(&[Topic::new("in-turn-audited", 1), Topic::new("in-turn-receipts", 1)])?;
    // Under a name of its own each has its own connections, so that the proxy sees them all.
    let names = ["a", "b", "c", "d", "e"];
    let cluster = json!({ "bootstrap_servers": proxy.address().to_string(), "timeout": "10m" });
    let clusters = Map::from_iter(names.into_iter().chain(["f", "g"]).map(|name| (name.into(), cluster.clone())));
    let audit =
        |name| json!({ "cluster": name, "topic": "in-turn-audited", "receipts": { "topic": "in-turn-receipts" } });
    let end = |name: &str, topic: &str| json!({ "cluster": name, "topic": topic });
    let mirror = |name| json!({ "source": end(name, &copies.source), "target": end(name, &copies.target) });
    let config = json!({ "clusters": clusters, "audits": names.map(audit), "mirrors": [mirror("f"), mirror("g")] });
    let server = Server::start(&config.to_string(), "-g none -t in-turn-receipts")?;
    let each = |route: &str, key: &str| {
        anyhow::Ok(Vec::from_iter(
            server.api(route, &[])?["items"].as_array().into_iter().flatten().map(|one| one[key].clone()),
        ))
    };

    rounds.wait_for(4)?;
    comparisons.wait_for(1)?;
    server.sweeps(0)?;
    assert_eq!([rounds.requests().len(), comparisons.requests().len()], [4, 1]);
    assert_eq!(
        (each("audits", "verdict")?, each("mirrors", "status")?),
        (vec![json!("inconclusive"); 5], vec![json!("unknown"); 2])
    );
    [rounds, comparisons].iter().for_each(Gate::open);
    wait_until("each has had its turn", || {
        Ok(each("audits", "problem")?.iter().all(Value::is_null) && each("mirrors", "status")? == ["caught_up"; 2])
    })
}
