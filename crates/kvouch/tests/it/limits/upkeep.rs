//! The share of a server's time that goes to counting and to purging.

use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::{Postgres, SteadyClock, wait_until};
use serde_json::{Value, json};

use super::rigging::{Mute, is_asleep, seconds};
use crate::harness::HOLDS;
use crate::recovery::incident::Incident;
use crate::serve::server::Server;

/// A server whose clock stands still, on a store in which `held()` waits until it is let go.
struct Upkeep {
    incident: Incident,
    clock: SteadyClock,
    postgres: Postgres,
    broker: Mute,
}

impl Upkeep {
    fn new(name: &'static str) -> Result<Self> {
        let (incident, postgres) = (Incident::new(name, 1)?, Postgres::start()?);
        incident.configure(json!({ "store": postgres.url() }))?;
        postgres.sql(
            "CREATE TABLE go ();
             CREATE FUNCTION held() RETURNS boolean LANGUAGE plpgsql AS
                 'BEGIN WHILE NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN true; END'",
        )?;
        Ok(Self { incident, clock: SteadyClock::stopped()?, postgres, broker: Mute::start()? })
    }

    /// Starts the server, and has the statement that is held take so long.
    fn serve(&self, recovery: Value, held_for: Duration) -> Result<Server> {
        let cluster = json!({ "bootstrap_servers": self.broker.address.to_string(), "timeout": "24h" });
        let config = json!({ "clusters": { "main": cluster }, "store": self.postgres.url(), "recovery": recovery });
        let mut server = Server::prepare(&config.to_string(), "", self.clock.env())?;
        server.spawn()?;
        wait_until("it is held", || is_asleep(&self.postgres))?;
        self.clock.pass(held_for)?;
        self.postgres.sql("INSERT INTO go DEFAULT VALUES").map(|_| server)
    }

    fn count(&self, rows: &str) -> Result<u64> {
        Ok(self.postgres.sql(&format!("SELECT COUNT(*) FROM {rows}"))?.trim().parse()?)
    }

    /// Lets a second pass at a time, and gives the clock's reading once `holds` does.
    fn second_when(&self, what: &str, holds: impl Fn() -> Result<bool>) -> Result<u64> {
        wait_until(what, || Ok(holds()? || self.clock.pass(seconds(1)).map(|()| false)?))?;
        Ok(self.clock.ahead()?.as_secs())
    }
}

#[test]
fn a_log_whose_counting_took_3_seconds_is_counted_again_after_15() -> Result<()> {
    let upkeep = Upkeep::new("slow-counting")?;
    upkeep.incident.start("run", 1, json!({}))?;
    upkeep.incident.decide("run", &[(0, "FAILED_RETRYABLE", 0)])?;
    upkeep.postgres.sql(
        "ALTER TABLE kvouch_decision RENAME TO decisions;
         CREATE VIEW kvouch_decision AS SELECT * FROM decisions WHERE held()",
    )?;
    let server = upkeep.serve(json!({}), seconds(3))?;
    let unaccounted =
        |records: u64| Ok(server.api("recoveries", &[]).is_ok_and(|runs| runs["items"][0]["unaccounted"] == records));
    wait_until("it has counted", || unaccounted(1))?;
    upkeep.incident.apply("run", 0..1)?;
    assert!(upkeep.second_when("it has counted again", || unaccounted(0))? >= 15);
    Ok(())
}

#[test]
fn a_purge_takes_one_run_and_10_000_rows_at_a_time_and_pauses_after_each_step_and_failure() -> Result<()> {
    let upkeep = Upkeep::new("slow-purge")?;
    for run in ["large", "damaged", "small"] {
        upkeep.incident.start(run, 1, json!({}))?;
        upkeep.incident.apply(run, 0..1)?;
        upkeep.incident.ask(HOLDS, &format!("close {run}"))?;
    }
    let number = |run: &str| format!("(SELECT number FROM kvouch_run WHERE id = '{run}')");
    upkeep.postgres.sql(&format!(
        "DELETE FROM kvouch_run_part WHERE name = 'evidence' AND run = {};
         INSERT INTO kvouch_decision (run, kafka_partition, kafka_offset, digest, received_at_millis)
         SELECT {}, 0, generate_series(1, 10000), 0, 0;
         CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM held(); RETURN NULL; END';
         CREATE TRIGGER hold BEFORE DELETE ON kvouch_decision EXECUTE FUNCTION hold()",
        number("damaged"),
        number("large"),
    ))?;
    let server = upkeep.serve(json!({ "retention": "1ms" }), seconds(3))?;
    let (rows, failures) = (|| upkeep.count("kvouch_decision"), || server.log().matches("could not be purged").count());

    wait_until("a step is made", || Ok(rows()? < 10_003))?;
    upkeep.clock.settle()?;
    assert_eq!(rows()?, 3, "each run has one left");
    assert!(upkeep.second_when("it goes on", || Ok(rows()? < 3))? >= 3 + 3);
    wait_until("the sound runs are purged", || Ok(server.log().matches("a closed run was purged").count() == 2))?;
    upkeep.clock.pass(seconds(595))?;
    assert_eq!((rows()?, failures()), (1, 1));
    assert!(upkeep.second_when("it tries again", || Ok(failures() > 1))? >= 6 + 600);
    Ok(())
}
