//! Approvers and signatures. OpenSSL makes the keys, the digests and the forgeries.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kvouch_testbed::prerequisites;
use serde_json::{Value, json};

use super::incident::{Incident, changed};
use crate::harness::{BAD_USAGE, HOLDS, VIOLATION, kvouch, run};
use crate::serve::server::Server;

fn openssl(incident: &Incident, words: &str) -> Result<String> {
    prerequisites::OPENSSL.ensure()?;
    let done = run(Command::new("openssl").args(words.split_whitespace()).current_dir(incident.files.path("")))?;
    ensure!(done.code == 0, "openssl {words} failed");
    Ok(done.stdout)
}

/// Writes `NAME.pem`, `NAME.pub` and `NAME.der`, and returns the fingerprint.
pub fn make_key(incident: &Incident, name: &str) -> Result<String> {
    openssl(incident, &format!("genpkey -algorithm ed25519 -out {name}.pem"))?;
    openssl(incident, &format!("pkey -in {name}.pem -pubout -out {name}.pub"))?;
    openssl(incident, &format!("pkey -in {name}.pem -pubout -outform DER -out {name}.der"))?;
    sha256(incident, &format!("{name}.der"))
}

fn sha256(incident: &Incident, file: &str) -> Result<String> {
    Ok(openssl(incident, &format!("dgst -sha256 -r {file}"))?[..64].into())
}

fn read(incident: &Incident, file: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(incident.files.path(file))?)?)
}

/// Gives it the digest that fits it, and writes the bytes that are signed to `message`.
fn digested(incident: &Incident, file: Value) -> Result<Value> {
    incident.files.write("canonical", file["evidence"].to_string())?;
    let digest = sha256(incident, "canonical")?;
    incident.files.write("message", format!("kvouch-evidence 1 {digest}"))?;
    Ok(changed(file, json!({ "sha256": digest })))
}

fn ready(name: &'static str) -> Result<Incident> {
    let incident = Incident::new(name, 3)?;
    incident.start("run", 3, json!({}))?;
    incident.apply("run", 0..3).map(|_| incident)
}

#[test]
fn altered_evidence_is_rejected_although_its_digest_fits() -> Result<()> {
    let incident = ready("signed")?;
    let (ours, theirs) = (make_key(&incident, "ours")?, make_key(&incident, "theirs")?);
    incident.configure(json!({ "recovery": { "signing_key": "ours.pem" } }))?;
    incident.ask(HOLDS, "verdict run --evidence open.json")?;
    incident.ask(HOLDS, "close run --approver lead --evidence closed.json --report report.html")?;
    incident.ask(HOLDS, "verdict run --evidence again.json")?;
    let file = read(&incident, "closed.json")?;
    assert_eq!(file, read(&incident, "again.json")?);
    let report = fs::read_to_string(incident.files.path("report.html"))?;
    assert!(report.contains("<dt>Approved by</dt><dd>lead</dd>") && report.contains(&ours));

    assert_eq!(digested(&incident, file.clone())?, file);
    let base64 = |name| Ok::<_, anyhow::Error>(BASE64_STANDARD.encode(fs::read(incident.files.path(name))?));
    assert_eq!(file["signature"]["public_key"], base64("ours.der")?);
    incident.files.write("signature", BASE64_STANDARD.decode(file["signature"]["value"].as_str().unwrap_or("-"))?)?;
    openssl(&incident, "pkeyutl -verify -pubin -inkey ours.pub -rawin -in message -sigfile signature")?;

    let altered = digested(&incident, changed(file.clone(), json!({ "/evidence/acts/2/by": "director" })))?;
    openssl(&incident, "pkeyutl -sign -inkey theirs.pem -rawin -in message -out signature")?;
    let signed_again = changed(altered.clone(), json!({ "/signature/value": base64("signature")? }));
    let with_their_key = changed(signed_again.clone(), json!({ "/signature/public_key": base64("theirs.der")? }));
    let mut stripped = altered.clone();
    stripped.as_object_mut().map(|file| file.remove("signature"));
    let forgeries = [
        (changed(file.clone(), json!({ "/evidence/acts/2/by": "director" })), "SHA-256 differs"),
        (altered, "signature does not fit"),
        (signed_again, "signature does not fit"),
        (changed(file.clone(), json!({ "/signature/value": "not Base64" })), "signature does not fit"),
        (changed(file.clone(), json!({ "version": 0 })), "signature does not fit"),
        (stripped, "has no signature"),
        (read(&incident, "open.json")?, "has no signature"),
        (with_their_key, "not with the trusted key"),
    ];
    for trust in ["--public-key ours.pub", ""] {
        let said = incident.ask(HOLDS, &format!("verify closed.json {trust}"))?;
        assert_eq!(
            json!([said["closed_by"], said["approved_by"], said["signed_with"], said["signer_trusted"]]),
            json!(["tester", "lead", ours, true])
        );
        for (forgery, flaw) in &forgeries {
            incident.files.write("forged.json", forgery.to_string())?;
            let said = incident.ask(VIOLATION, &format!("verify forged.json {trust}"))?;
            assert!(said["flaws"].to_string().contains(flaw), "{flaw}");
            assert_eq!(
                json!([said["verdict"], said["approved_by"], said["signer_trusted"]]),
                json!([null, null, false])
            );
        }
    }
    incident.ask(VIOLATION, "verify closed.json --public-key theirs.pub")?;
    assert!(incident.run("verify closed.json --public-key ours.pem")?.error(BAD_USAGE).contains("public key"));
    incident.files.write("twice.json", file.to_string().replacen(r#""by":"#, r#""by":"director","by":"#, 1))?;
    assert!(incident.run("verify twice.json")?.error(BAD_USAGE).contains(r#""by" comes twice"#));

    // With no key to trust, the last forgery can't be told from the real thing, and the output must say so.
    let untrusting = run(kvouch().args(["recovery", "verify"]).arg(incident.files.path("forged.json")))?;
    assert!(
        untrusting.code == HOLDS && untrusting.stdout.contains("NOT CHECKED") && untrusting.stdout.contains(&theirs)
    );
    assert_eq!(incident.ask(HOLDS, "verify forged.json --no-key")?["signer_trusted"], false);
    incident.files.write("forged.json", forgeries[1].0.to_string())?;
    incident.ask(VIOLATION, "verify forged.json --no-key")?;
    assert!(incident.run("verify open.json --no-key")?.stdout.contains("not signed"));
    Ok(())
}

#[test]
fn a_close_without_its_key_or_a_second_person_leaves_the_run_open() -> Result<()> {
    let incident = ready("unsigned")?;
    make_key(&incident, "good")?;
    openssl(&incident, "genpkey -algorithm ed448 -out ed448.pem")?;
    openssl(&incident, "genpkey -algorithm ed25519 -aes256 -pass pass:word -out locked.pem")?;
    let good = fs::read_to_string(incident.files.path("good.pem"))?;
    incident.files.write("cut.pem", &good[..60])?;
    let stays_open = |words: &str, why: &str| {
        let refused = incident.run(words)?;
        assert!(refused.error(BAD_USAGE).contains(why) && !refused.stderr.contains(&good[28..50]), "{why}");
        assert_eq!(incident.ask(HOLDS, "status run")?["state"], "active");
        anyhow::Ok(())
    };
    for key in ["absent.pem", "good.pub", "ed448.pem", "locked.pem", "cut.pem"] {
        incident.configure(json!({ "recovery": { "signing_key": key } }))?;
        stays_open("close run", key)?;
        stays_open("close run --unproven", key)?;
        assert_eq!(run(kvouch().args(["config", "check"]).arg(incident.files.path("kvouch.yaml")))?.code, BAD_USAGE);
    }
    incident.files.write("windows.pem", format!("\u{feff}{}\r\n", good.replace('\n', "\r\n")))?;
    incident.configure(json!({ "recovery": { "signing_key": "windows.pem", "require_approver": true } }))?;
    stays_open("close run", "--approver")?;
    stays_open("close run --approver Tester", "somebody else")?;
    stays_open("close run --approver=", "the approver must be text")?;

    let unwritten = incident.run("close run --approver lead --evidence absent/evidence.json")?;
    assert!(unwritten.code == BAD_USAGE && unwritten.stderr.contains("the run is closed"));
    // As after a kill between the close and the seal.
    incident.sqlite("kvouch.db", "UPDATE kvouch_run SET document = json_set(document, '$.sealed', NULL)")?;
    assert_eq!(incident.run("purge --older-than 1ms --execute -o json")?.stdout, "");
    incident.configure(json!({}))?;
    assert!(incident.run("verdict run")?.error(VIOLATION).contains("yet to be signed"));
    incident.configure(json!({ "recovery": { "signing_key": "windows.pem", "require_approver": true } }))?;
    assert!(incident.run("close run --approver other")?.error(VIOLATION).contains("without that approver"));
    incident.ask(HOLDS, "close run --evidence evidence.json")?;
    assert_eq!(incident.ask(HOLDS, "verify evidence.json --public-key good.pub")?["approved_by"], "lead");
    Ok(())
}

#[test]
fn a_server_asks_for_the_approver_and_signs_with_its_own_key() -> Result<()> {
    let mut incident = ready("signed-served")?;
    let key = make_key(&incident, "server")?;
    let config = incident.config(json!({
        "store": incident.files.path("kvouch.db"),
        "recovery": { "signing_key": incident.files.path("server.pem"), "require_approver": true },
        "auth": { "named_tokens": Value::from_iter(["tester", "operator", "lead"].map(|name| (name, format!("{name}-0123456789abcdef")))) },
    }));
    let server = Server::start(&config.to_string(), "-t signed-served")?;
    incident.flags = format!("--server {}", server.url(""));
    let as_holder =
        |name: &str, words: &str| run(incident.command(words).env("KVOUCH_TOKEN", format!("{name}-0123456789abcdef")));
    assert!(as_holder("operator", "close run")?.error(BAD_USAGE).contains("require_approver"));
    assert!(
        as_holder("operator", "close run --approver lead")?
            .error(BAD_USAGE)
            .contains("no token called lead has approved")
    );
    assert!(as_holder("tester", "approve run --by lead")?.error(BAD_USAGE).contains("tester has started run run"));
    assert_eq!(as_holder("lead", "approve run")?.code, HOLDS);
    assert!(as_holder("lead", "close run")?.error(BAD_USAGE).contains("somebody else"));
    // An approval is for the run as it stood.
    assert_eq!(as_holder("operator", "waive run --gap raced --note why")?.code, HOLDS);
    assert!(as_holder("operator", "close run")?.error(BAD_USAGE).contains("require_approver"));
    assert_eq!(as_holder("lead", "approve run")?.code, HOLDS);
    assert_eq!(as_holder("operator", "close run --by director --evidence evidence.json")?.code, HOLDS);
    let said = incident.run("verify evidence.json --public-key server.pub")?;
    assert!(
        said.code == HOLDS
            && said.stdout.contains("closed by operator and approved by lead, by their tokens")
            && said.stdout.contains(&key)
    );
    assert!(incident.run("purge")?.error(BAD_USAGE).contains("--server"));
    Ok(())
}

#[test]
fn what_the_config_asked_of_a_close_at_the_start_holds_without_that_config() -> Result<()> {
    let incident = Incident::new("sign-off-frozen", 1)?;
    make_key(&incident, "key")?;
    let strict = json!({ "recovery": { "signing_key": "key.pem", "require_approver": true } });
    incident.configure(strict.clone())?;
    incident.start("run", 1, json!({}))?;
    incident.apply("run", 0..1)?;
    incident.configure(json!({}))?;
    assert!(incident.run("close run --unproven")?.error(BAD_USAGE).contains("require_approver"));
    assert!(incident.run("close run --approver lead")?.error(BAD_USAGE).contains("signing_key"));
    incident.configure(strict)?;
    assert!(incident.run("close run --by lead --approver tester")?.error(BAD_USAGE).contains("has started"));
    assert_eq!(incident.ask(HOLDS, "close run --approver lead")?["state"], "closed");

    fs::remove_file(incident.files.path("key.pem"))?;
    let serve = run(kvouch().current_dir(incident.files.path("")).args(["serve", "--config", "kvouch.yaml"]))?;
    assert!(serve.error(BAD_USAGE).contains("key.pem"));
    Ok(())
}
