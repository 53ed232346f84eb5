//! The server's requests and connections.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use anyhow::Result;
use jiff::Timestamp;
use kvouch_testbed::{Port, Produce, Record, Scratch, SteadyClock, Topic, api, wait_until};
use serde_json::json;

use crate::harness::{kvouch, shared};
use crate::limits::rigging::{proxy, seconds, slow_down, within};
use crate::serve::server::{Server, get};

const HEALTH: &str = "GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n";

#[test]
fn a_server_refuses_large_requests_and_outlasts_idle_connections_within_a_cap() -> Result<()> {
    let (scratch, closed, port) = (Scratch::new()?, Port::reserve()?, Port::reserve()?);
    let mut serve = kvouch();
    serve.args(["serve", "-b", &closed.address().to_string(), "--listen", &port.address().to_string()]);
    let log = File::create(scratch.path().join("log"))?;
    let _server = scratch.spawn(within(256, serve.current_dir(scratch.path())).stderr(log))?;
    let status = |path: &str| get(&format!("http://{}{path}", port.address()), &[]).map(|(status, _)| status);
    wait_until("it is ready", || Ok(status("/readyz").is_ok_and(|status| status == 200)))?;

    assert_eq!([status("/api/v1/lag?limit=1000")?, status("/api/v1/lag?limit=1001")?], [200, 400]);
    let post = "POST /api/v1/decisions HTTP/1.1\r\nHost: 127.0.0.1\r\n";
    let chunk = format!("10000\r\n{}\r\n", "x".repeat(1 << 16));
    for (beginning, piece) in
        [(format!("{post}X-Long: "), "x".repeat(1 << 16)), (format!("{post}Transfer-Encoding: chunked\r\n\r\n"), chunk)]
    {
        let mut stream = TcpStream::connect(port.address())?;
        stream.write_all(beginning.as_bytes())?;
        let taken = (0..8192).take_while(|_| stream.write_all(piece.as_bytes()).is_ok()).count();
        assert!(taken < 1024, "it has read 64 MiB of {beginning:?}");
    }

    let idle = (0..300).map(|_| TcpStream::connect(port.address())).collect::<Result<Vec<_>, _>>()?;
    let mut waiting = TcpStream::connect(port.address())?;
    waiting.write_all(b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")?;
    drop(idle);
    let mut answer = [0; 12];
    waiting.read_exact(&mut answer)?;
    assert_eq!(&answer, b"HTTP/1.1 200");
    Ok(())
}

struct Client {
    stream: TcpStream,
    heard: Vec<u8>,
}

impl Client {
    fn send(server: &Server, text: &str) -> Result<Self> {
        let mut stream = TcpStream::connect(server.port.address())?;
        stream.set_nodelay(true)?;
        stream.write_all(text.as_bytes())?;
        stream.set_nonblocking(true)?;
        Ok(Self { stream, heard: Vec::new() })
    }

    fn is_closed(&mut self) -> bool {
        !self.stream.read_to_end(&mut self.heard).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    fn answers(&mut self, status: u16) -> usize {
        self.is_closed();
        String::from_utf8_lossy(&self.heard).matches(&format!("HTTP/1.1 {status}")).count()
    }
}

#[test]
fn requests_and_connections_are_ended_at_their_sizes_and_times() -> Result<()> {
    let (clock, closed) = (SteadyClock::running()?, Port::reserve()?);
    let mut server = Server::prepare("{}", &format!("-b {} --poll-interval 1h", closed.address()), clock.env())?;
    server.launch()?;
    clock.stop()?;
    let post = |route: &str, bytes: u32| {
        Client::send(
            &server,
            &format!("POST /api/v1/{route} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {bytes}\r\n\r\n"),
        )
    };

    let mut headless = Client::send(&server, "GET /healthz HTTP/1.1\r\n")?;
    clock.lasts(seconds(30), || Ok(headless.is_closed()))?;
    let mut large = post("decisions", (1 << 20) + 1)?;
    wait_until("it is too large", || Ok(large.answers(413) == 1))?;
    for (route, limit) in [("decisions", 30), ("recoveries", 300), ("dry-runs", 300)] {
        let mut bodiless = post(route, 1 << 20)?;
        clock.lasts(seconds(limit), || Ok(bodiless.answers(408) == 1))?;
    }

    let mut busy = Client::send(&server, HEALTH)?;
    for asked in 1..=14 {
        clock.pass(seconds(20))?;
        busy.stream.write_all(HEALTH.as_bytes())?;
        wait_until("it answers", || Ok(busy.answers(200) == asked + 1))?;
    }
    clock.lasts(seconds(300 - 14 * 20), || Ok(busy.is_closed()))
}

#[test]
fn probes_and_scrapes_are_answered_among_thousands_of_idle_connections_of_which_256_stay_open() -> Result<()> {
    let (clock, closed) = (SteadyClock::running()?, Port::reserve()?);
    let mut server = Server::prepare("{}", &format!("-b {} --poll-interval 1h", closed.address()), clock.env())?;
    server.launch()?;
    // With the clock stopped, no time-out makes room.
    clock.stop()?;
    let bodiless = "POST /api/v1/recoveries HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 9\r\n\r\n";
    let mut idle = Vec::new();
    for sent in ["", "GET /healthz HTTP/1.1\r\n", bodiless, HEALTH].repeat(2) {
        let earlier = idle.len();
        for _ in 0..260 {
            idle.push(Client::send(&server, sent)?);
        }
        for path in ["/healthz", "/readyz", "/metrics"] {
            let mut probe = Client::send(&server, &HEALTH.replace("/healthz", path))?;
            wait_until(&format!("{path} is answered after {sent:?}"), || Ok(probe.answers(200) == 1))?;
        }
        wait_until("the oldest are closed", || Ok(idle[..earlier / 2].iter_mut().all(Client::is_closed)))?;
        wait_until("at most 256 are open, less those that made room for the probes", || {
            idle.retain_mut(|client| !client.is_closed());
            Ok((253..=256).contains(&idle.len()))
        })?;
    }
    Ok(())
}

#[test]
fn a_windows_records_are_read_for_15_seconds_in_5000_ranges_until_100_are_past_it() -> Result<()> {
    let (topic, kafka, proxy, clock) = ("far-apart", shared().driver(), proxy()?, SteadyClock::running()?);
    kafka.create_topics(&[Topic::new(topic, 1), Topic::new("far-apart-receipts", 1)])?;
    let began = (Timestamp::now().as_second() - 1800) / 15 * 15;
    let write = |seconds: &[i64]| {
        let record = |second: &i64| Record { timestamp_ms: Some((began + second) * 1000), ..Record::default() };
        kafka.produce(Produce::to(topic).records(seconds.iter().map(record).collect()))
    };
    // The second record of the first window follows 99 that are a minute past it, and the third many more.
    write(&[&[0][..], &[75; 99], &[1]].concat())?;
    let past = Record { value: Some("v".repeat(50_000)), timestamp_ms: Some((began + 75) * 1000), ..Record::default() };
    kafka.produce(Produce::to(topic).records(vec![past]).count(300).config("linger.ms", "0"))?;
    write(&[&[2][..], &[300, 330].repeat(5000), &[330, 315]].concat())?;
    let config = json!({ "audits": [{ "topic": topic, "receipts": { "topic": "far-apart-receipts" } }] });
    let flags = format!("-b {} -g none -t {topic} --poll-interval 1h --timeout 10m", proxy.address());
    let mut server = Server::prepare(&config.to_string(), &flags, clock.env())?;
    server.launch()?;
    server.until("audits", &[], |audit| !audit["audited_until"].is_null())?;
    clock.stop()?;
    let has = |from: i64, to: i64, status: u16, what: &str| {
        let [since, until] = [from, to].map(|second| Timestamp::from_second(began + second).unwrap().to_string());
        let answer = get(&server.url("/api/v1/records"), &[("topic", topic), ("since", &since), ("until", &until)])?;
        anyhow::ensure!(answer.0 == status && answer.1.contains(what), "{} {:.500}", answer.0, answer.1);
        Ok(())
    };

    has(0, 15, 200, "window's 2 records. The audit counted 3 records in it")?;
    has(300, 315, 200, "window's 5,000 records")?;
    has(300, 330, 400, "more than 5000 ranges")?;
    let before = clock.ahead()?;
    slow_down(&proxy, api::FETCH, &clock, seconds(5));
    has(75, 90, 503, "could not be read in 15 s")?;
    assert_eq!(clock.ahead()? - before, seconds(15));
    Ok(())
}

#[test]
fn the_records_of_more_than_1000_windows_are_refused() -> Result<()> {
    let (topic, kafka) = ("many-windows", shared().driver());
    kafka.create_topics(&[Topic::new(topic, 1), Topic::new("many-windows-receipts", 1)])?;
    let began = (Timestamp::now().as_second() - 1800) / 15 * 15;
    kafka
        .produce(Produce::to(topic).records(vec![Record { timestamp_ms: Some(began * 1000), ..Record::default() }]))?;
    let config = json!({ "audits": [{ "topic": topic, "receipts": { "topic": "many-windows-receipts" } }] });
    let server = Server::start(&config.to_string(), &format!("-b {} -g none -t {topic}", shared().bootstrap()))?;
    server.until("windows", &[("topic", topic)], |window| !window.is_null())?;
    // An audit takes over four hours to make so many.
    rusqlite::Connection::open(server.scratch.path().join("kvouch.db"))?.execute_batch(
        "BEGIN IMMEDIATE; CREATE TEMP TABLE copied AS SELECT * FROM kvouch_window;
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
         INSERT INTO kvouch_window SELECT series, start_millis - 15000 * i, lane, version, state FROM n, copied; COMMIT",
    )?;
    for (windows, status, what) in
        [(1000, 200, "The audit counted 1,000 records"), (1001, 400, "more than 1000 windows")]
    {
        let [since, until] =
            [windows, 0].map(|back| Timestamp::from_second(began + 15 - 15 * back).unwrap().to_string());
        let answer = get(&server.url("/api/v1/records"), &[("topic", topic), ("since", &since), ("until", &until)])?;
        assert!(answer.0 == status && answer.1.contains(what), "{answer:?}");
    }
    Ok(())
}
