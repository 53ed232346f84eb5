//! `kvouch store copy` and `backup`.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use kvouch_testbed::Postgres;
use serde_json::json;

use crate::harness::{BAD_USAGE, HOLDS, INCONCLUSIVE, Run, kvouch, run};
use crate::recovery::incident::Incident;

fn store(incident: &Incident, words: &str) -> Result<Run> {
    run(kvouch().current_dir(incident.files.path("")).args(["store", "-o", "json"]).args(words.split_whitespace()))
}

#[test]
fn a_run_goes_on_in_postgresql_and_in_a_backup_of_that() -> Result<()> {
    let (mut incident, postgres) = (Incident::new("moved", 5000)?, Postgres::start()?);
    incident.start("first", 5000, json!({}))?;
    incident.apply("first", 0..4000)?;
    std::fs::copy(incident.files.path("kvouch.db.secret"), incident.files.path("kvouch.secret"))?;

    let copied = store(&incident, &format!("copy {}", postgres.url()))?;
    assert!(copied.code == HOLDS && copied.stderr.contains("kvouch.db.secret, which is not copied"));
    assert_eq!(postgres.sql("SELECT COUNT(*), MAX(event_id) FROM kafka_recovery_decision_log")?.trim(), "4000|e-999");
    let again = store(&incident, &format!("copy {}", postgres.url()))?;
    assert!(again.error(BAD_USAGE).contains("already holds a store with data"));

    incident.flags = format!("--store {}", postgres.url());
    assert_eq!(incident.ask(INCONCLUSIVE, "verdict first")?["unaccounted"], 1000);
    incident.start("second", 3, json!({}))?;
    incident.apply("first", 4000..5000)?;
    assert_eq!(store(&incident, &format!("backup backup.db {}", incident.flags))?.code, HOLDS);
    assert!(store(&incident, "backup backup.db")?.error(BAD_USAGE).contains("never written over"));
    assert_eq!(std::fs::metadata(incident.files.path("backup.db"))?.permissions().mode() & 0o777, 0o600);
    for mistyped in ["postgres:/me:hunter2@db/kvouch", "host=db,password=hunter2"] {
        for words in [format!("copy {mistyped}"), format!("backup other.db --store {mistyped}")] {
            assert!(!store(&incident, &words)?.error(BAD_USAGE).contains("hunter2"), "{words}");
        }
    }

    incident.flags = "--store backup.db".into();
    assert_eq!(incident.ask(HOLDS, "verdict first")?["outcomes"]["applied"], 5000);
    assert_eq!(incident.ask(INCONCLUSIVE, "verdict second")?["unaccounted"], 3);
    Ok(())
}

#[test]
fn a_backup_is_of_one_moment_while_the_store_is_written() -> Result<()> {
    let (incident, is_done) = (Incident::new("backed-up", 5000)?, AtomicBool::new(false));
    incident.start("busy", 5000, json!({}))?;
    let open = |name: &str| rusqlite::Connection::open(incident.files.path(name));
    // The cohort's table is copied between these two, which each transaction keeps in step.
    let step = "BEGIN IMMEDIATE; UPDATE kvouch_run SET batches = batches + 1; INSERT INTO kvouch_watch VALUES (randomblob(9), 0); COMMIT";
    let figures = |name: &str| {
        let sql = "SELECT batches, (SELECT COUNT(*) FROM kvouch_watch) FROM kvouch_run";
        open(name)?.query_row(sql, [], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?)))
    };
    let (writer, mut seen) = (open("kvouch.db")?, Vec::new());
    std::thread::scope(|scope| {
        let is_done = &is_done;
        scope.spawn(move || while !is_done.load(Ordering::SeqCst) && writer.execute_batch(step).is_ok() {});
        let taken = ["1.db", "2.db", "3.db"].into_iter().try_for_each(|name| {
            anyhow::ensure!(store(&incident, &format!("backup {name}"))?.code == HOLDS);
            seen.push(figures(name)?);
            Ok(())
        });
        is_done.store(true, Ordering::SeqCst);
        taken
    })?;
    assert!(seen[0] < seen[2] && seen.iter().all(|(one, other)| one == other), "{seen:?}");
    Ok(())
}
