//! A server's replay goes on when its server is replaced, and no other replay does.

use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::{Postgres, Signal, SteadyClock, wait_until};
use serde_json::{Value, json};

use super::kills::expect_each_once;
use super::{Incident, ends, to, wait_for_copies};
use crate::harness::{HOLDS, shared};
use crate::serve::server::Server;

const STEP: Duration = Duration::from_secs(10);
/// Twice the silence after which a replay counts as abandoned.
const STEPS: usize = 6;

/// Each server has its own folder and port, and a steady clock that the test moves.
fn serve(incident: &Incident, store: &Value) -> Result<(Server, SteadyClock)> {
    let (config, clock) =
        (incident.config(json!({ "store": store, "/clusters/main/timeout": "10m" })), SteadyClock::running()?);
    let mut server = Server::prepare(&config.to_string(), &format!("-g none -t {}", incident.name), clock.env())?;
    server.launch().map(|()| (server, clock))
}

fn replay_on(server: &Server, run: &str, allow: &[&str]) -> Result<()> {
    let request = json!({ "by": "asker", "execute": true, "allow": allow }).to_string();
    let mut answer = server.post(&format!("/api/v1/recoveries/{run}/replay"))?.send(request)?;
    assert_eq!(serde_json::from_str::<Value>(&answer.body_mut().read_to_string()?)?["ready"], true);
    Ok(())
}

fn sent(topic: &str) -> Result<u64> {
    Ok(ends(shared(), topic)?[0])
}

#[test]
fn a_servers_replay_goes_on_under_its_successor_with_the_same_allowances() -> Result<()> {
    let ((incident, repair), postgres) = (Incident::with_repair("replay-succeeded", 400)?, Postgres::start()?);
    let store = json!(postgres.url());
    incident.configure(json!({ "store": store }))?;
    incident.start("run", 400, to(&repair, json!({ "records_per_second": 20 })))?;
    shared().driver().commit("succeeded-bystander", &repair, &[(0, 0)])?;
    let (mut first, _clock) = serve(&incident, &store)?;
    replay_on(&first, "run", &["other_groups"])?;
    wait_until("a part is sent", || Ok(sent(&repair)? > 0))?;
    assert_eq!(first.end(Signal::TERM)?, Some(HOLDS));
    assert!(sent(&repair)? < 400);
    // After so long the preflight is made again, and finds the other group.
    postgres.sql(r#"UPDATE kvouch_replay SET document = jsonb_set(document::jsonb, '{progress,updated_at}', '"2020-01-01T00:00:00Z"')"#)?;

    let (second, clock) = serve(&incident, &store)?;
    wait_until("the replay is finished", || {
        clock.step(Duration::from_secs(1))?;
        Ok(incident.ask(HOLDS, "status run")?["replay"]["state"] == "finished")
    })?;
    assert!(second.log().contains("a replay was resumed"));
    assert_eq!(postgres.sql("SELECT driver FROM kvouch_replay")?.trim(), "2", "it was claimed once by each server");
    expect_each_once(shared(), incident.name, &repair)
}

#[test]
fn a_server_leaves_alone_a_replay_that_is_alive_stopped_or_a_commands() -> Result<()> {
    let (incident, repair) = Incident::with_repair("replay-left-alone", 40_000)?;
    let store = incident.files.path("kvouch.db");
    for (from, run) in (0..).step_by(10_000).zip(["abandoned", "alive", "interrupted", "stopped"]) {
        let mut changes = to(&repair, json!({ "records_per_second": 10 }));
        changes["/source/offsets"] = json!([{ "partition": 0, "from": from, "to": from + 9_999 }]);
        incident.start(run, 10_000, changes)?;
    }
    let (mut first, _clock) = serve(&incident, &json!(store))?;
    ["abandoned", "interrupted", "stopped"].iter().try_for_each(|run| replay_on(&first, run, &[]))?;
    first.end(Signal::KILL)?;
    // A person takes one replay over, and ends the command. Another run is stopped, and resumed without --execute.
    let before = sent(&repair)?;
    let mut command = incident.in_background("replay interrupted --execute")?;
    wait_for_copies(&mut command, shared(), &repair, before + 10)?;
    command.signal(Signal::TERM)?;
    command.wait()?;
    incident.ask(HOLDS, "stop stopped")?;
    incident.ask(HOLDS, "resume stopped")?;

    let (second, clock) = serve(&incident, &json!(store))?;
    replay_on(&second, "alive", &[])?;
    let republished = || anyhow::Ok(incident.ask(HOLDS, "status alive")?["replay"]["republished"].as_u64());
    let step = || {
        let before = republished()?;
        wait_until("the live replay has saved its progress", || Ok(republished()? > before))?;
        clock.step(STEP)
    };
    wait_until("the abandoned replay is resumed", || step().map(|()| second.log().contains("a replay was resumed")))?;
    (0..STEPS).try_for_each(|_| step())?;
    let sql =
        "SELECT group_concat(id || ' ' || driver, ', ' ORDER BY id) FROM kvouch_replay JOIN kvouch_run ON run = number";
    let claims: String = rusqlite::Connection::open(store)?.query_row(sql, [], |row| row.get(0))?;
    assert_eq!(claims, "abandoned 2, alive 1, interrupted 2, stopped 1");
    Ok(())
}
