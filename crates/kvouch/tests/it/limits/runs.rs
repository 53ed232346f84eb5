//! How much may be asked of a run, and of a server at once.

use anyhow::Result;
use kvouch_testbed::{Postgres, SteadyClock};
use serde_json::json;

use super::rigging::{Background, Mute, gives_up, is_asleep, length, seconds, stall};
use crate::harness::{COULD_NOT_RUN, HOLDS, INCONCLUSIVE, VIOLATION, kvouch};
use crate::recovery::incident::Incident;
use crate::serve::server::Server;

#[test]
fn after_10_000_actions_a_run_can_only_be_closed() -> Result<()> {
    let incident = Incident::new("many-actions", 1)?;
    incident.start("run", 1, json!({}))?;
    incident.apply("run", 0..1)?;
    incident.sqlite(
        "kvouch.db",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9999)
         UPDATE kvouch_run SET document = json_set(document, '$.acts',
             json((SELECT json_group_array(json(r.document -> '$.acts[0]')) FROM n, kvouch_run r)))",
    )?;
    incident.ask(HOLDS, "stop run")?;
    assert!(incident.run("resume run")?.error(VIOLATION).contains("10,000 actions, and can only be closed"));
    assert_eq!(incident.ask(HOLDS, "close run")?["state"], "closed");
    Ok(())
}

#[test]
fn a_change_of_a_run_is_tried_20_times() -> Result<()> {
    let (incident, postgres) = (Incident::new("contended", 1)?, Postgres::start()?);
    incident.configure(json!({ "store": postgres.url() }))?;
    incident.start("run", 1, json!({}))?;
    // To kvouch, an update that is left undone has come too late.
    postgres.sql(
        "CREATE SEQUENCE tries;
         CREATE FUNCTION defeat() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN IF nextval('tries') < 40 THEN RETURN NULL; END IF; RETURN NEW; END $$;
         CREATE TRIGGER defeat BEFORE UPDATE ON kvouch_run FOR EACH ROW EXECUTE FUNCTION defeat()",
    )?;
    assert!(incident.run("stop run")?.error(COULD_NOT_RUN).contains("somebody else has changed the run"));
    assert_eq!(postgres.sql("SELECT last_value FROM tries")?.trim(), "20");
    assert_eq!(incident.ask(HOLDS, "stop run")?["state"], "stopped");
    Ok(())
}

#[test]
fn a_postgresql_store_has_10_seconds_to_connect_and_2_minutes_for_a_transaction() -> Result<()> {
    let (incident, mut mute, postgres) = (Incident::new("slow-store", 1)?, Mute::start()?, Postgres::start()?);
    let mut status = incident.command(&format!("status --store {}", Postgres::url_at(mute.address)));
    assert_eq!(gives_up(&mut status, seconds(10), || Ok(mute.count() > 0))?.0, COULD_NOT_RUN);

    incident.configure(json!({ "store": postgres.url() }))?;
    incident.start("run", 1, json!({}))?;
    postgres.sql(&stall("UPDATE ON kvouch_run"))?;
    assert_eq!(gives_up(&mut incident.command("stop run"), seconds(120), || is_asleep(&postgres))?.0, COULD_NOT_RUN);
    Ok(())
}

#[test]
fn a_search_ends_its_page_after_200_000_rows() -> Result<()> {
    let incident = Incident::new("long-log", 1)?;
    incident.start("run", 1, json!({}))?;
    incident.apply("run", 0..1)?;
    // A closed run's log is not counted again.
    incident.ask(HOLDS, "close run")?;
    incident.sqlite(
        "kvouch.db",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
         INSERT INTO kvouch_decision (run, kafka_partition, kafka_offset, digest, outcome, received_at_millis)
         SELECT 1, 0, i, 0, IIF(i < 199999, 'APPLIED', 'SKIPPED'), 0 FROM n",
    )?;
    let config = incident.config(json!({ "store": incident.files.path("kvouch.db") }));
    let server = Server::start(&config.to_string(), "-g none -t long-log")?;
    let first = server.api("recoveries/run/decisions", &[("outcome", "SKIPPED")])?;
    let cursor = first["next"].as_str().unwrap_or_default();
    let second = server.api("recoveries/run/decisions", &[("outcome", "SKIPPED"), ("cursor", cursor)])?;
    assert_eq!([&first, &second].map(|page| (length(&page["items"]), page["next"].is_null())), [(1, false), (1, true)]);
    Ok(())
}

#[test]
fn a_server_works_on_four_requests_and_on_one_verdict_of_its_own_at_once() -> Result<()> {
    let (mut incident, mut asked, mut unasked) = (Incident::new("busy-server", 1)?, Mute::start()?, Mute::start()?);
    let check = |database| json!({ "database": database, "query": "SELECT 1" });
    let changes = json!({
        "store": incident.files.path("kvouch.db"),
        "databases": { "asked": Postgres::url_at(asked.address), "unasked": Postgres::url_at(unasked.address) },
        "checks": { "asked": check("asked"), "unasked": check("unasked") },
    });
    incident.configure(changes.clone())?;
    // A server judges only runs whose records are all accounted for.
    incident.start("unfinished", 1, json!({ "/reconciliation/checks": ["asked"] }))?;
    for run in ["one", "other"] {
        incident.start(run, 1, json!({ "/reconciliation/checks": ["unasked"] }))?;
        incident.apply(run, 0..1)?;
    }
    let clock = SteadyClock::running()?;
    let mut server = Server::prepare(&incident.config(changes).to_string(), "-g none -t busy-server", clock.env())?;
    server.launch()?;
    incident.flags = format!("--server {}", server.url(""));
    let verdicts = [(); 5].map(|()| Background::start(&mut incident.command("verdict unfinished")));

    asked.wait_for(4)?;
    unasked.wait_for(1)?;
    server.sweeps(0)?;
    clock.settle()?;
    assert_eq!([asked.count(), unasked.count()], [4, 1]);
    for mut mute in [asked, unasked] {
        mute.hang_up();
        mute.wait_for(1)?;
    }
    for verdict in verdicts {
        assert_eq!(verdict?.finish()?.0, INCONCLUSIVE);
    }
    Ok(())
}

#[test]
fn a_server_has_10_seconds_to_connect_and_330_to_answer() -> Result<()> {
    // The handshake of TLS is a part of connecting.
    for (scheme, limit) in [("https", 10), ("http", 330)] {
        let (mut mute, mut status) = (Mute::start()?, kvouch());
        status.args(["recovery", "status", "--server", &format!("{scheme}://{}", mute.address)]);
        let (code, said) = gives_up(&mut status, seconds(limit), || Ok(mute.count() > 0))?;
        assert!(code == COULD_NOT_RUN && said.contains("the server did not answer"));
    }
    Ok(())
}
