//! What instances that share their work need of PostgreSQL.

use std::time::Instant;

use anyhow::Result;
use kvouch_store::{Duty, Locks, RandomId, Reply, Store};
use kvouch_testbed::{Postgres, SteadyClock, Topic, wait_until};
use serde_json::{Value, json};

use super::rigging::{is_asleep, seconds, stall};
use crate::harness::{Scene, shared};
use crate::serve::server::Server;

fn flags(postgres: &Postgres, name: &str) -> String {
    format!("-b {} -g {name} -t {name} --share {name} --store {}", shared().bootstrap(), postgres.url())
}

#[test]
fn a_snapshot_that_takes_10_seconds_to_store_turns_unknown_on_the_others() -> Result<()> {
    let (name, postgres) = (Scene::backlog("slow-snapshot", 10, 3)?.name, Postgres::start()?);
    let start = || {
        let (clock, config) = (SteadyClock::running()?, "key_hash_secret: the same for all");
        let mut server = Server::prepare(config, &flags(&postgres, name), clock.env())?;
        server.launch().map(|()| (server, clock))
    };
    let ((sweeper, its_clock), (other, others_clock)) = (start()?, start()?);
    other.until("lag", &[], |lag| lag["total_lag"] == 7)?;
    postgres.sql(&stall("INSERT ON kvouch_snapshot"))?;
    wait_until("it stores one", || is_asleep(&postgres))?;
    its_clock.stop()?;
    its_clock.pass(seconds(10))?;
    wait_until("it gives up", || Ok(sweeper.log().contains("snapshots can't be shared")))?;
    others_clock.step(seconds(15))?;
    other.until("lag", &[], |lag| lag["total_lag"].is_null() && lag["status"] == "unknown").map(drop)
}

#[test]
fn duties_stay_unknown_while_postgresql_has_no_room_for_their_locks() -> Result<()> {
    let (name, mut postgres) = ("no-locks-left", Postgres::start()?);
    for setting in ["max_locks_per_transaction = 10", "max_connections = 10"] {
        postgres.sql(&format!("ALTER SYSTEM SET {setting}"))?;
    }
    postgres.stop()?;
    postgres.resume()?;
    shared().driver().create_topic(Topic::new(name, 1))?;
    let topics = Vec::from_iter((0..20).map(|number| format!("absent-{number}")));
    let audits = Vec::from_iter(topics.iter().map(|topic| json!({ "topic": topic, "receipts": { "topic": name } })));
    let config = json!({ "audits": audits, "key_hash_secret": "the same for all" });
    let mut server = Server::prepare(&config.to_string(), &flags(&postgres, name), Vec::new())?;

    // A server can't start on a full table, so its audits are kept from it until the table has been filled.
    let runtime = tokio::runtime::Runtime::new()?;
    let mut hoard = runtime.block_on(async { Store::open(&postgres.url()).await?.locks().await })?;
    let audits = Vec::from_iter(topics.iter().map(|topic| Duty::Audit("default".into(), topic.as_str().into())));
    for duty in &audits {
        assert!(runtime.block_on(hoard.try_take(duty))?);
    }
    server.spawn()?;
    // A session that is silent for long loses its locks.
    wait_until("it has begun", || {
        Ok(runtime.block_on(hoard.lock_table()).map(|_| server.log().contains("taken up"))?)
    })?;
    let mut others = (0u32..).map(|number| Duty::Sweep(number.to_string().into()));
    let mut fill = |hoard: &mut Locks| others.find_map(|duty| runtime.block_on(hoard.try_take(&duty)).err());
    for duty in &audits {
        assert!(fill(&mut hoard).is_some_and(|error| error.to_string().contains("out of shared memory")));
        assert!(runtime.block_on(hoard.release(duty))?);
    }
    wait_until("it says so", || Ok(fill(&mut hoard).is_some() && server.log().contains("out of shared memory")))?;

    let untouched = || {
        let is_untouched =
            |audit: &&Value| audit["verdict"] == "inconclusive" && audit["problem"] == "the first round is under way";
        anyhow::Ok(server.api("audits", &[])?["items"].as_array().into_iter().flatten().filter(is_untouched).count())
    };
    assert!(untouched()? > 0);
    drop(hoard);
    wait_until("all are taken up", || Ok(untouched()? == 0))
}

#[test]
fn an_instance_that_is_silent_for_10_seconds_is_neither_asked_nor_awaited() -> Result<()> {
    let postgres = Postgres::start()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let (store, reader) = (runtime.block_on(Store::open(&postgres.url()))?, RandomId::random());
    let began = Instant::now();
    runtime.block_on(store.register_reader(reader, vec![("main".into(), "orders".into(), vec![1, 0])]))?;
    let scan = runtime.block_on(store.request_scan(reader, Vec::new()))?;
    wait_until("it is given up", || Ok(runtime.block_on(store.scan_reply(scan))? == Reply::Never))?;
    assert!(began.elapsed() >= seconds(10));

    runtime.block_on(store.requested_scans(reader))?;
    postgres.sql("UPDATE kvouch_runner SET heard_millis = heard_millis - 10001")?;
    assert_eq!(runtime.block_on(store.readers("main", "orders"))?, []);
    assert_eq!(runtime.block_on(store.scan_reply(scan))?, Reply::Never);
    Ok(())
}
