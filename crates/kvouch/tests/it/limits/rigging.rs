//! What brings kvouch to a limit: a tighter cap, peers that never answer or are held up, and a clock that leaps.

use std::fs::{self, File};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use kvouch_testbed::{CAP_MEBIBYTES, Postgres, Process, Proxy, Scratch, SteadyClock, wait_until};
use serde_json::{Value, json};

use crate::harness::{run, shared};
use crate::recovery::incident::Incident;

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn within(mebibytes: u32, command: &mut Command) -> &mut Command {
    command.env(CAP_MEBIBYTES, mebibytes.to_string())
}

/// Whether it ends with `code`, and says `what`.
pub fn says(mebibytes: u32, command: &mut Command, code: i32, what: &str) -> bool {
    run(within(mebibytes, command))
        .is_ok_and(|run| run.code == code && (run.stdout + &run.stderr).replace(',', "").contains(what))
}

pub fn length(list: &Value) -> usize {
    list.as_array().map_or(0, Vec::len)
}

pub fn position(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|some| some == text.as_bytes())
}

/// All that kvouch asks of the shared broker goes through it.
pub fn proxy() -> Result<Proxy> {
    Proxy::in_place_of(shared().node(1).address())
}

/// From now on, each request with this API key takes so long by the clock.
pub fn slow_down(proxy: &Proxy, api_key: i16, clock: &SteadyClock, each: Duration) {
    let clock = clock.clone();
    proxy.tap(api_key, move |_, _| clock.step(each).expect("the clock's file is there"));
}

/// A trigger that keeps such a statement waiting for good.
pub fn stall(event: &str) -> String {
    format!(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
         CREATE TRIGGER stall BEFORE {event} EXECUTE FUNCTION stall()"
    )
}

pub fn is_asleep(postgres: &Postgres) -> Result<bool> {
    Ok(!postgres.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")?.trim().is_empty())
}

impl Incident {
    pub fn go_through(&self, proxy: &Proxy) -> Result<()> {
        let cluster = json!({ "bootstrap_servers": proxy.address().to_string(), "timeout": "10m" });
        self.configure(json!({ "/clusters/main": cluster }))
    }
}

/// A command that runs while the test goes on.
pub struct Background(Process, Scratch);

impl Background {
    pub fn start(command: &mut Command) -> Result<Self> {
        let scratch = Scratch::new()?;
        let output = File::create(scratch.path().join("output"))?;
        Ok(Self(scratch.spawn(command.stdout(output.try_clone()?).stderr(output))?, scratch))
    }

    /// Its exit code, and all that it has printed.
    pub fn finish(mut self) -> Result<(i32, String)> {
        let (status, said) = (self.0.wait(), fs::read_to_string(self.1.path().join("output"))?);
        println!("{said}");
        Ok((status?.code().context("a signal ended kvouch")?, said))
    }
}

/// Checks that `command` ends `span` after it has asked, and no sooner.
pub fn gives_up(
    command: &mut Command,
    span: Duration,
    has_asked: impl FnMut() -> Result<bool>,
) -> Result<(i32, String)> {
    let clock = SteadyClock::stopped()?;
    let mut waiting = Background::start(command.envs(clock.env()))?;
    wait_until("it has asked", has_asked)?;
    clock.lasts(span, || Ok(waiting.0.ended()?.is_some()))?;
    waiting.finish()
}

/// A port that takes connections, and says nothing unless the test does.
pub struct Mute {
    listener: TcpListener,
    pub address: SocketAddr,
    pub callers: Vec<TcpStream>,
}

impl Mute {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        Ok(Self { address: listener.local_addr()?, listener, callers: Vec::new() })
    }

    /// Those that it has not hung up on.
    pub fn count(&mut self) -> usize {
        self.callers.extend(self.listener.incoming().map_while(Result::ok));
        self.callers.len()
    }

    pub fn hang_up(&mut self) {
        // Closing would take effect only later, while another test's child has the socket between fork and exec.
        self.callers.drain(..).for_each(|caller| _ = caller.shutdown(Shutdown::Both));
    }

    pub fn wait_for(&mut self, callers: usize) -> Result<()> {
        wait_until(&format!("{callers} have called"), || Ok(self.count() >= callers))
    }
}

/// Holds up a proxy's requests until it is opened, and keeps them.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<Passage>, Condvar)>);

#[derive(Default)]
struct Passage {
    is_open: bool,
    requests: Vec<Vec<u8>>,
}

impl Gate {
    pub fn before(proxy: &Proxy, api_key: i16, applies: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Self {
        let gate = Self::default();
        let inner = gate.0.clone();
        proxy.tap(api_key, move |request, _| {
            if applies(request) {
                let mut passage = inner.0.lock().unwrap();
                passage.requests.push(request.into());
                drop(inner.1.wait_while(passage, |passage| !passage.is_open));
            }
        });
        gate
    }

    pub fn requests(&self) -> Vec<Vec<u8>> {
        self.0.0.lock().unwrap().requests.clone()
    }

    pub fn wait_for(&self, requests: usize) -> Result<()> {
        wait_until(&format!("{requests} requests have come"), || Ok(self.requests().len() >= requests))
    }

    pub fn open(&self) {
        self.0.0.lock().unwrap().is_open = true;
        self.0.1.notify_all();
    }
}
