//! What a scan fetches and unpacks, and how long it waits.

use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use kvouch_testbed::{Fault, Produce, Proxy, Scratch, SteadyClock, Topic, api, prerequisites};
use serde_json::json;

use super::rigging::{Background, Gate, position, proxy, says, seconds, slow_down};
use crate::harness::{COULD_NOT_RUN, Copies, Files, HOLDS, INCONCLUSIVE, diff, kvouch, lag_command, shared};
use crate::recovery::incident::Incident;

#[test]
fn what_a_broker_sends_is_kept_within_a_cap() -> Result<()> {
    let proxy = Proxy::start(shared().node(1).address())?;
    proxy.spoil(api::METADATA, Fault::AbsurdLength);
    assert!(says(256, &mut lag_command(proxy.address(), "--timeout 2s"), COULD_NOT_RUN, &proxy.address().to_string()));

    let diff = |copies: &Copies| {
        let mut command = kvouch();
        command.args(["diff", "-t", &copies.source, "-b", &shared().bootstrap()]);
        command
    };
    let joined = Copies::shaped("capped-join", |name| Topic::new(name, 1), |name| Topic::new(name, 2))?;
    let records = Produce::to_each(&[joined.source.clone(), joined.target.clone()]).count(270_000).size(8);
    shared().driver().produce(records.codec("lz4"))?;
    assert!(says(256, &mut diff(&joined), HOLDS, "270000"));

    // One batch of a few kilobytes, which unpacks to 140 MiB.
    prerequisites::KCAT.ensure()?;
    let (packed, files, mut kcat) = (Copies::new("capped-batch")?, Files::new()?, Command::new("kcat"));
    kcat.args(["-P", "-b", &shared().bootstrap(), "-t", &packed.source, "-z", "zstd"]);
    for setting in ["message.max.bytes=200000000", "batch.size=200000000", "batch.num.messages=140", "linger.ms=60000"]
    {
        kcat.args(["-X", setting]);
    }
    kcat.args(vec![files.write("value", vec![0; 1 << 20])?; 140]);
    assert!(Scratch::new()?.output(&mut kcat)?.status.success());
    assert!(says(512, &mut diff(&packed), INCONCLUSIVE, "134217728 bytes"));
    Ok(())
}

#[test]
fn a_batch_in_an_older_format_is_unread() -> Result<()> {
    let (copies, proxy) = (Copies::new("old-format")?, proxy()?);
    copies.write(0..1)?;
    copies.copy(0..1)?;
    proxy.tap(api::FETCH, |_, reply| {
        // A batch begins with its offset, its length, its leader's epoch and its format.
        let is_batch = |bytes: &[u8]| bytes[..11] == [0; 11] && bytes[11] > 60 && bytes[12..] == [0, 0, 0, 0, 2];
        reply.windows(17).position(is_batch).into_iter().for_each(|batch| reply[batch + 16] = 1);
    });
    let found = diff(proxy.address(), "--topic old-format")?;
    assert!(found.code == INCONCLUSIVE && found.summary.to_string().contains("message format v1"));
    assert!(!found.findings.is_empty() && found.findings.iter().all(|finding| finding["kind"] == "unknown"));
    Ok(())
}

/// The most bytes that a fetch asks for.
fn asked_bytes(request: &[u8]) -> usize {
    let (version, after_client) = (request[7], position(request, "kvouch").unwrap() + "kvouch".len());
    let at = after_client + usize::from(version >= 12) + if version < 15 { 12 } else { 8 };
    u32::from_be_bytes(*request[at..].first_chunk().unwrap()) as usize
}

#[test]
fn a_scan_has_twice_as_many_fetches_under_way_as_cores_for_16_mib_together() -> Result<()> {
    let (incident, proxy, clock) = (Incident::new("wide-scan", 0)?, proxy()?, SteadyClock::running()?);
    // Each partition seems large enough for a fetch of its own, and there are more than fetches.
    shared().driver().create_topic(Topic::new("wide-scan-records", 13))?;
    shared().driver().produce(Produce::to("wide-scan-records").count(13 * 4200).size(1))?;
    incident.go_through(&proxy)?;
    let offsets = Vec::from_iter((0..13).map(|partition| json!({ "partition": partition, "from": 0, "to": 4199 })));
    let file = incident.contract(
        "wide",
        13 * 4200,
        json!({ "source": { "topic": "wide-scan-records", "offsets": offsets } }),
    )?;
    let gate = Gate::before(&proxy, api::FETCH, |_| true);
    let plan = Background::start(incident.command(&format!("plan {file}")).envs(clock.env()))?;

    let fetches = (2 * std::thread::available_parallelism()?.get()).clamp(4, 12);
    // The proxy sees one request a connection.
    gate.wait_for(fetches.min(8))?;
    clock.settle()?;
    assert_eq!(
        Vec::from_iter(gate.requests().iter().map(|one| asked_bytes(one))),
        vec![(16 << 20) / fetches; fetches.min(8)]
    );
    gate.open();
    assert_eq!(plan.finish()?.0, HOLDS);
    Ok(())
}

#[test]
fn a_scan_waits_three_time_outs_for_a_leader() -> Result<()> {
    let (copies, proxy, clock) = (Copies::new("no-leader-for-long")?, proxy()?, SteadyClock::running()?);
    copies.write(0..3)?;
    proxy.spoil(api::FETCH, Fault::CutOff);
    slow_down(&proxy, api::FETCH, &clock, seconds(3));
    let (mut command, began) = (kvouch(), Instant::now());
    command.args(["diff", "-o", "json", "-t", &copies.source, "-b", &proxy.address().to_string()]);
    assert!(says(256, command.envs(clock.env()), INCONCLUSIVE, r#""kind":"unknown""#));
    // The wait begins after a first three tries, and may end during the last three.
    assert!(clock.ahead()? + began.elapsed() >= seconds(9 + 30) && clock.ahead()? <= seconds(9 + 30 + 9));
    Ok(())
}
