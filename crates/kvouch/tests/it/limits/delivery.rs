//! The time that a notification's receiver has, and the pauses between tries.

use std::io::{BufRead, BufReader, Write};

use anyhow::Result;
use kvouch_testbed::{SteadyClock, wait_until};
use serde_json::json;

use super::rigging::{Mute, seconds};
use crate::serve::server::Server;

#[test]
fn a_delivery_has_10_seconds_and_is_tried_again_after_1_to_10_or_as_asked_up_to_an_hour() -> Result<()> {
    let (mut receiver, broker, clock) = (Mute::start()?, Mute::start()?, SteadyClock::stopped()?);
    let config = json!({ "notify": [{ "webhook": format!("http://{}", receiver.address) }] });
    let mut server =
        Server::prepare(&config.to_string(), &format!("-b {} --timeout 24h", broker.address), clock.env())?;
    let store = server.scratch.path().join("kvouch.db");
    tokio::runtime::Runtime::new()?.block_on(kvouch_store::Store::open(&store.to_string_lossy()))?;
    let waiting = "INSERT INTO kvouch_outbox (id, receiver, at_millis, json) VALUES ('', CAST('webhook' AS BLOB), unixepoch() * 1000, ?)";
    let at = jiff::Timestamp::now();
    let alert = json!({ "cluster": "default", "at": at, "since": at, "alert": "cluster_unreachable", "severity": "page", "outcome": "recovered", "reason": "" });
    rusqlite::Connection::open(store)?.execute(waiting, [alert.to_string()])?;
    server.spawn()?;
    let failures = || server.log().matches("a notification was").count();

    receiver.wait_for(1)?;
    clock.lasts(seconds(10), || Ok(failures() == 1))?;
    let timeline = [
        // the pause before a try, its answer
        (1, "500 Oops"),
        (2, "500 Oops"),
        (4, "500 Oops"),
        (8, "500 Oops"),
        (10, "500 Oops"),
        (10, "429 Wait\r\nRetry-After: 3601"),
        (60, "400 Bad"),
        (10, "413 Large"),
        (10, "422 Wrong"),
    ];
    for (failed, (pause, answer)) in (1..).zip(timeline.into_iter().chain([(10, "400 Bad"); 357])) {
        clock.lasts(seconds(pause), || Ok(receiver.count() > failed))?;
        let mut caller = &receiver.callers[failed];
        BufReader::new(caller).skip_until(b'}')?;
        write!(caller, "HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")?;
        wait_until("it has failed again", || Ok(failures() > failed))?;
    }
    assert!(
        server
            .log()
            .lines()
            .rfind(|line| line.contains("a notification was"))
            .is_some_and(|last| last.contains("given up"))
    );
    Ok(())
}
