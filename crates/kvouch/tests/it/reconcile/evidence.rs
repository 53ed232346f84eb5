//! `--evidence` and `--report`, and `kvouch verify`.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::{COLUMNS, Database, ONE, Sink, TWO, keyed};
use crate::harness::Scene;

fn openssl(sink: &Sink<'_>, words: &str) -> Result<String> {
    let output = Command::new("openssl").current_dir(sink.files.path("")).args(words.split(' ')).output()?;
    assert!(output.status.success(), "{words}");
    Ok(String::from_utf8(output.stdout)?)
}

#[test]
fn each_check_signs_its_result_and_a_change_to_that_shows() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("kept_check", &database, COLUMNS, &[ONE, TWO], "(1, 10)")?;
    Scene::new("kept_check-copy", 3)?.kafka.produce(keyed("kept_check-copy", &[ONE, TWO]))?;
    let _receipts = Scene::new("kept_check-receipts", 1)?;
    openssl(&sink, "genpkey -algorithm ed25519 -out key.pem")?;
    openssl(&sink, "pkey -in key.pem -pubout -out public.pem")?;
    sink.files.write("kvouch.yaml", "recovery: {signing_key: key.pem}")?;
    let commands = [
        ("reconcile", format!("-g kept_check --table kept_check --database {}", database.url()), "different"),
        ("diff", "--target-topic kept_check-copy".into(), "equal"),
        ("audit", "--receipts-topic kept_check-receipts".into(), "inconclusive"),
    ];
    for (command, flags, verdict) in commands {
        let words = format!(
            "{command} -t kept_check {flags} --config kvouch.yaml --evidence {command}.json --report {command}.html"
        );
        sink.kvouch(&words)?;
        let said = sink.kvouch(&format!("verify {command}.json --public-key public.pem -o json"))?.objects()?.remove(0);
        assert_eq!(
            [&said["valid"], &said["signer_trusted"], &said["verdict"]],
            [&json!(true), &json!(true), &json!(verdict)]
        );
        assert!(
            fs::read_to_string(sink.files.path(&format!("{command}.html")))?
                .contains(&format!("{command}: {verdict}</title>"))
        );
        assert!(sink.kvouch(&words)?.error(2).contains("never replaced"));
    }

    let mut file: Value = serde_json::from_slice(&fs::read(sink.files.path("reconcile.json"))?)?;
    assert_eq!(
        (&file["evidence"]["findings"][0]["from"], &file["evidence"]["found"]),
        (&json!(1), &json!({ "missing": 1 }))
    );
    (file["evidence"]["verdict"], file["evidence"]["summaries"][0]["verdict"]) = (json!("equal"), json!("equal"));
    file.sort_all_objects();
    sink.files.write("content", file["evidence"].to_string())?;
    file["sha256"] = openssl(&sink, "dgst -sha256 -r content")?[..64].into();
    sink.files.write("forged.json", file.to_string())?;
    let flaws = &sink.kvouch("verify forged.json --public-key public.pem -o json")?.objects()?[0]["flaws"];
    let expected =
        ["it has been changed since it was signed: its signature does not fit", "it passes in spite of its findings"];
    assert_eq!(flaws, &json!(expected));
    Ok(())
}
