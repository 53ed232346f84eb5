//! Input past a limit is refused, by a process whose memory and processor time are capped.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use anyhow::Result;
use kvouch_testbed::{Commit, Fault, Port, Produce, Proxy, Scratch, Topic, api, prerequisites, wait_until};
use serde_json::json;

use crate::harness::{BAD_USAGE, COULD_NOT_RUN, Copies, Files, HOLDS, INCONCLUSIVE, kvouch, lag_command, run, shared};
use crate::recovery::incident::{Incident, changed};
use crate::serve::server::get;

const CPU_SECONDS: u32 = 60;

/// The same command, with this many mebibytes of data at most.
fn capped(mebibytes: u32, command: &Command) -> Command {
    let mut sh = Command::new("/bin/sh");
    sh.arg("-c").arg(format!("ulimit -d {} && ulimit -t {CPU_SECONDS} && exec \"$0\" \"$@\"", mebibytes << 10));
    sh.arg(command.get_program()).args(command.get_args());
    sh.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // Each thread's stack counts as data, so the cap would otherwise depend on the number of cores.
    sh.env("TOKIO_WORKER_THREADS", "2").current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    sh
}

/// Whether it ends with `code`, and says `what`.
fn says(mebibytes: u32, command: &Command, code: i32, what: &str) -> bool {
    run(&mut capped(mebibytes, command))
        .is_ok_and(|run| run.code == code && (run.stdout + &run.stderr).replace(',', "").contains(what))
}

#[test]
fn endless_input_is_refused_within_a_cap_on_memory_and_time() -> Result<()> {
    let (files, closed) = (Files::new()?, Port::reserve()?);
    let cases = [
        // mebibytes of data, command, what the error names
        (256, "config check /dev/zero", "4 MiB"),
        (256, "recovery plan /dev/zero", "4 MiB"),
        (256, "lag -F /dev/zero", "4 MiB"),
        (256, "lag -X security.protocol=SSL -X ssl.ca.location=/dev/zero", "4 MiB"),
        (256, "serve --tls-cert /dev/zero --tls-key /dev/zero", "4 MiB"),
        (256, "lag --sla 101years", "100 years"),
        (256, &format!("lag --group {}", "g".repeat(1025)), "1024 bytes"),
        (256, &format!("serve --share {}", "s".repeat(101)), "100"),
        (512, "backtest /dev/zero", "64 MiB"),
        (512, "recovery plan --from-findings /dev/zero contract.yaml", "256 MiB"),
        (1024, "recovery verify /dev/zero", "512 MiB"),
    ];
    let is_wrong = |(mebibytes, words, limit): &(u32, &str, &str)| {
        let mut command = kvouch();
        command.args(words.split(' ')).env("KVOUCH_BOOTSTRAP_SERVER", closed.address().to_string());
        !says(*mebibytes, command.current_dir(files.path("")), BAD_USAGE, limit)
    };
    assert_eq!(Vec::from_iter(cases.into_iter().filter(is_wrong)), []);
    Ok(())
}

#[test]
fn what_a_broker_sends_is_kept_within_a_cap() -> Result<()> {
    let proxy = Proxy::start(shared().node(1).address())?;
    proxy.spoil(api::METADATA, Fault::AbsurdLength);
    assert!(says(256, &lag_command(proxy.address(), "--timeout 2s"), COULD_NOT_RUN, &proxy.address().to_string()));

    let diff = |copies: &Copies| {
        let mut command = kvouch();
        command.args(["diff", "-t", &copies.source, "-b", &shared().bootstrap()]);
        command
    };
    let joined = Copies::shaped("capped-join", |name| Topic::new(name, 1), |name| Topic::new(name, 2))?;
    let records = Produce::to_each(&[joined.source.clone(), joined.target.clone()]).count(270_000).size(8);
    shared().driver().produce(records.codec("lz4"))?;
    assert!(says(256, &diff(&joined), HOLDS, "270000"));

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
    assert!(says(512, &diff(&packed), INCONCLUSIVE, "134217728 bytes"));
    Ok(())
}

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
    let _server = scratch.spawn(capped(256, serve.current_dir(scratch.path())).stderr(log))?;
    let audits = || get(&format!("http://{address}/api/v1/audits"), &[]);
    wait_until("it says so", || Ok(audits().is_ok_and(|(_, said)| said.contains("more than 100 groups"))))
}

#[test]
fn a_recovery_keeps_to_its_limits_within_a_cap() -> Result<()> {
    let incident = Incident::new("past-limits", 3)?;
    let says = |words: &str, code: i32, what: &str| says(256, &incident.command(words), code, what);
    // Twice the cap, and without a line's end after its beginning.
    let endless = |name: &str, beginning: &str| -> Result<()> {
        Ok(File::options().append(true).open(incident.files.write(name, beginning)?)?.set_len(512 << 20)?)
    };
    endless("headless.csv", "")?;
    endless("unquoted.csv", "sku,amount\n\"")?;
    let side = |file: &str| json!({ "key": "sku", "expected": { "file": file }, "actual": { "file": file } });
    incident.configure(json!({
        "selectors": { "unquoted": { "file": "unquoted.csv" } },
        "checks": { "headless": side("headless.csv"), "unquoted": side("unquoted.csv") },
    }))?;

    let contracts = [
        (json!({ "/source/offsets/0/to": 1_000_000_000 }), "1000000000"),
        (json!({ "/id": "i".repeat(129) }), "1 to 128"),
        (json!({ "/run_type": "t".repeat(129) }), "1 to 128"),
        (json!({ "/reason": "r".repeat(1025) }), "1 to 1024 bytes"),
        (json!({ "/business_scope": { "key_type": "sku", "selector": "unquoted" } }), "16 MiB"),
    ];
    for (changes, limit) in contracts {
        assert!(says(&format!("plan {}", incident.contract("refused", 3, changes)?), BAD_USAGE, limit), "{limit}");
    }

    incident.start("run", 3, json!({ "/reconciliation/checks": ["headless", "unquoted"] }))?;
    endless("endless.jsonl", "kafka_recovery_decision={")?;
    assert!(says("ingest endless.jsonl", BAD_USAGE, "256 KiB"));
    for (field, limit) in [("owner", 256), ("consumerGroup", 1024)] {
        let decision = changed(incident.decision("run", 0, "APPLIED", 0), json!({ field: "x".repeat(limit + 1) }));
        incident.files.write("long.jsonl", decision.to_string())?;
        assert!(says("ingest long.jsonl", BAD_USAGE, &format!("{limit} bytes")), "{field}");
    }
    incident.apply("run", 0..3)?;
    assert!(says("verdict run -o json", INCONCLUSIVE, "headless.csv: "));
    assert!(says("verdict run -o json", INCONCLUSIVE, "unquoted.csv: line 2 is longer than 16 MiB"));
    assert!(says(&format!("assign run --all --owner {}", "o".repeat(1025)), BAD_USAGE, "1 to 1024 bytes"));

    incident.start("plain", 3, json!({}))?;
    incident.apply("plain", 0..3)?;
    incident.ask(HOLDS, "close plain --evidence evidence.json")?;
    assert!(says("verify evidence.json --public-key /dev/zero", BAD_USAGE, "/dev/zero"));
    Ok(())
}

#[test]
fn a_server_refuses_large_requests_and_outlasts_idle_connections_within_a_cap() -> Result<()> {
    let (scratch, closed, port) = (Scratch::new()?, Port::reserve()?, Port::reserve()?);
    let mut serve = kvouch();
    serve.args(["serve", "-b", &closed.address().to_string(), "--listen", &port.address().to_string()]);
    let log = File::create(scratch.path().join("log"))?;
    let _server = scratch.spawn(capped(256, serve.current_dir(scratch.path())).stderr(log))?;
    let status = |path: &str| get(&format!("http://{}{path}", port.address()), &[]).map(|(status, _)| status);
    wait_until("it is ready", || Ok(status("/readyz").is_ok_and(|status| status == 200)))?;

    assert_eq!([status("/api/v1/lag?limit=1000")?, status("/api/v1/lag?limit=1001")?], [200, 400]);
    let post = "POST /api/v1/decisions HTTP/1.1\r\nHost: 127.0.0.1\r\n";
    let chunk = format!("10000\r\n{}\r\n", "x".repeat(1 << 16));
    for (beginning, piece) in
        [(format!("{post}X-Long: "), "x".repeat(1 << 16)), (format!("{post}Transfer-Encoding: chunked\r\n\r\n"), chunk)]
    {
        let mut stream = TcpStream::connect(port.address())?;
        stream.write_all(beginning.as_bytes())?;
        let taken = (0..8192).take_while(|_| stream.write_all(piece.as_bytes()).is_ok()).count();
        assert!(taken < 1024, "it has read 64 MiB of {beginning:?}");
    }

    let idle = (0..300).map(|_| TcpStream::connect(port.address())).collect::<Result<Vec<_>, _>>()?;
    let mut waiting = TcpStream::connect(port.address())?;
    waiting.write_all(b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")?;
    drop(idle);
    let mut answer = [0; 12];
    waiting.read_exact(&mut answer)?;
    assert_eq!(&answer, b"HTTP/1.1 200");
    Ok(())
}
