//! What a person sees, and what comes of a slip of the finger.

use std::time::SystemTime;

use anyhow::{Context, Result};

use super::pipeline::{Pipeline, finish};
use crate::harness::{HOLDS, HOUR, INCONCLUSIVE, MINUTE, VIOLATION, kvouch, run};

#[test]
fn the_table_fits_a_screen_and_csv_has_every_finding() -> Result<()> {
    let pipeline = Pipeline::new("audit-table")?;
    // Every record has a window of its own, and 50 are skipped one by one.
    pipeline.write(pipeline.records(101).timestamps(SystemTime::now() - 2 * HOUR, MINUTE))?;
    let consumer = pipeline.join(&pipeline.consumer("hasty"))?;
    let mut skipped = Vec::new();
    for _ in 0..50 {
        let next = consumer.take(1)?[0].offset + 1;
        consumer.seek(0, next + 1)?;
        skipped.push(next.to_string());
    }
    finish(consumer, 1)?;

    let table = run(&mut pipeline.command(pipeline.name, ""))?;
    assert_eq!(table.code, VIOLATION);
    assert!(table.stdout.lines().count() <= 50 && table.stdout.lines().all(|line| line.chars().count() <= 100));
    assert!(["skipped", "hasty", pipeline.name].iter().all(|word| table.stdout.contains(word)));

    let csv = run(&mut pipeline.command(pipeline.name, "-o csv"))?;
    assert_eq!(csv.code, VIOLATION);
    let mut rows = csv.stdout.lines().map(cells);
    let (header, rows) = (rows.next().context("no header")?, rows.collect::<Vec<_>>());
    assert!(rows.iter().all(|row| row.len() == header.len()));
    let column = |name: &str| -> Result<Vec<&str>> {
        let index = header.iter().position(|one| one == name).with_context(|| format!("no column {name}"))?;
        Ok(rows.iter().map(|row| row[index].as_str()).collect())
    };
    assert_eq!(column("from")?, skipped);
    assert_eq!(column("to")?, skipped);
    assert_eq!([column("kind")?, column("client_id")?], [["skipped"; 50], ["hasty"; 50]]);
    Ok(())
}

/// Splits a row at the commas outside quotes.
fn cells(row: &str) -> Vec<String> {
    let mut quoted = false;
    let ends_cell = |character| {
        quoted ^= character == '"';
        character == ',' && !quoted
    };
    row.split(ends_cell).map(String::from).collect()
}

#[test]
fn a_mistyped_name_is_never_delivered() -> Result<()> {
    let pipeline = Pipeline::new("audit-typo")?;
    pipeline.write(pipeline.records(5))?;
    pipeline.read("reader", 5)?;
    pipeline.audit("--group audit-typ*")?.expect(HOLDS, &[]);

    for groups in ["-g audit-tpyo", "-g audit-tpy*", "-g audit-typo -g audit-tpyo"] {
        let audit = pipeline.audit(groups)?;
        assert!(format!("{:?}", audit.expect_verdict(INCONCLUSIVE)).contains("audit-tpy"), "{groups}");
    }
    let mut receipts = kvouch();
    receipts.args(["audit", "-b", &pipeline.bootstrap, "-t", pipeline.name, "--receipts-topic", "audit-tpyo"]);
    for mut command in [pipeline.command("audit-tpyo", ""), receipts] {
        let run = run(&mut command)?;
        assert!(![HOLDS, VIOLATION].contains(&run.code) && (run.stdout + &run.stderr).contains("audit-tpyo"));
    }
    assert!(!pipeline.kafka.topics()?.contains_key("audit-tpyo"), "looking creates nothing");
    Ok(())
}
