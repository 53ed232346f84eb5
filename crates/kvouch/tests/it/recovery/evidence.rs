//! The evidence, the report, and what is left over.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use super::incident::{Incident, changed};
use crate::harness::{BAD_USAGE, HOLDS, VIOLATION, in_repository, kvouch, run};

#[test]
fn evidence_is_checked_offline_and_what_is_left_becomes_a_contract() -> Result<()> {
    let incident = Incident::new("evidenced", 10)?;
    incident.start("run", 10, json!({ "/reconciliation/checks": [] }))?;
    incident.apply("run", 0..6)?;
    incident.decide("run", &[(7, "QUARANTINED", 1), (8, "SKIPPED", 1), (9, "FAILED_RETRYABLE", 1)])?;
    let verdict =
        incident.ask(VIOLATION, "verdict run --evidence evidence.json --report report.html --leftover rest.yaml")?;
    assert!(verdict["not_examined"].to_string().contains("`state` is waived"));
    let report = fs::read_to_string(incident.files.path("report.html"))?;
    assert!(
        report.contains("a &lt;b&gt;bad&lt;/b&gt; deploy") && !report.contains("http:") && !report.contains("<script")
    );

    let file: Value = serde_json::from_slice(&fs::read(incident.files.path("evidence.json"))?)?;
    let verify = |file: &Value| {
        let run = run(kvouch()
            .args(["recovery", "verify", "-o", "json"])
            .arg(incident.files.write("given.json", file.to_string())?))?;
        Ok::<_, anyhow::Error>((run.code, run.stdout))
    };
    assert_eq!(verify(&file)?.0, HOLDS);
    let forgeries = [
        (json!({ "/evidence/contract/reason": "other" }), "SHA-256"),
        (json!({ "/evidence/verdict/verdict": "proven" }), "makes it failed"),
        (json!({ "/evidence/verdict/unaccounted": 0 }), "counts do not follow"),
        (json!({ "/evidence/records/0/offsets": { "0": "5" } }), "exactly once"),
    ];
    for (changes, flaw) in forgeries {
        let (code, said) = verify(&changed(file.clone(), changes))?;
        assert!(code == VIOLATION && said.contains(flaw), "{flaw}");
    }
    assert_eq!(verify(&verdict)?.0, BAD_USAGE);

    let rest = incident.ask(HOLDS, "start rest.yaml")?;
    assert_eq!(
        rest["unaccounted_ranges"],
        json!([{ "partition": 0, "from": 6, "to": 7 }, { "partition": 0, "from": 9, "to": 9 }])
    );
    assert_eq!((&rest["run_id"], incident.run("status -o json")?.objects()?.len()), (&json!("run-rest-1"), 2));
    Ok(())
}

#[test]
fn the_shipped_rules_pass_their_tests() -> Result<()> {
    let tested = run(std::process::Command::new("promtool")
        .args(["test", "rules"])
        .arg(in_repository("deploy/recovery-alerts.test.yml")))?;
    assert_eq!(tested.code, 0);
    Ok(())
}
