//! Input past a limit is refused.

use std::fs::File;

use anyhow::Result;
use kvouch_testbed::Port;
use serde_json::json;

use super::rigging::says;
use crate::harness::{BAD_USAGE, Files, HOLDS, INCONCLUSIVE, kvouch};
use crate::recovery::incident::{Incident, changed};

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
fn a_recovery_keeps_to_its_limits_within_a_cap() -> Result<()> {
    let incident = Incident::new("past-limits", 3)?;
    let says = |words: &str, code: i32, what: &str| says(256, &mut incident.command(words), code, what);
    // Twice the cap, and without a line's end after its beginning.
    let endless = |name: &str, beginning: &str| -> Result<()> {
        Ok(File::options().append(true).open(incident.files.write(name, beginning)?)?.set_len(512 << 20)?)
    };
    endless("headless.csv", "")?;
    endless("unquoted.csv", "sku,amount\n\"")?;
    let side = |file: &str| json!({ "key": "sku", "expected": { "file": file }, "actual": { "file": "other.csv" } });
    incident.files.write("other.csv", "sku,amount\na,1\n")?;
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
