//! Who may ask the server, and how it takes a new config. None of this needs a broker.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::Result;
use kvouch_testbed::{Port, Scratch, Signal, prerequisites, wait_until};

use crate::harness::{BAD_USAGE, COULD_NOT_RUN, Files, HOLDS, kvouch, run};
use crate::serve::server::{Server, agent, get};

const READ: &str = "read-0123456789abcdef";
const WRITE: &str = "write-0123456789abcdef";

#[test]
fn an_open_address_needs_tokens_or_an_opt_out() -> Result<()> {
    let (closed, files) = (Port::reserve()?, Files::new()?);
    let serve = |flags: &[&str], token: Option<&str>| {
        let mut command = kvouch();
        command.args(["serve", "-b", &closed.address().to_string(), "--store"]).arg(files.path("missing/kvouch.db"));
        run(command.args(flags).envs(token.map(|token| ("KVOUCH_READ_TOKEN", token))))
    };
    assert!(serve(&["--listen", "0.0.0.0:0"], None)?.error(BAD_USAGE).contains("--allow-unauthenticated"));
    assert!(serve(&["--listen", "0.0.0.0:0"], Some(""))?.error(BAD_USAGE).contains("at least 16"));
    // These pass the check, and end at the store, whose folder is missing.
    assert!(serve(&["--listen", "0.0.0.0:0"], Some(READ))?.error(COULD_NOT_RUN).contains("the store"));
    assert!(
        serve(&["--listen", "0.0.0.0:0", "--allow-unauthenticated"], None)?.error(COULD_NOT_RUN).contains("the store")
    );
    Ok(())
}

#[test]
fn tokens_guard_reads_and_writes_and_only_a_good_config_replaces_them() -> Result<()> {
    let closed = Port::reserve()?;
    let config = |read: &str| format!("auth: {{read_tokens: [{read}], write_tokens: [{WRITE}]}}");
    let mut server = Server::start(&config(READ), &format!("-b {}", closed.address()))?;
    let read = |token: &str| {
        Ok::<_, anyhow::Error>(
            agent().get(server.url("/metrics")).header("Authorization", format!("Bearer {token}")).call()?.status(),
        )
    };
    let reload = |token: &str| {
        Ok::<_, anyhow::Error>(
            agent()
                .post(server.url("/api/v1/reload"))
                .header("Authorization", format!("Bearer {token}"))
                .send_empty()?
                .status(),
        )
    };
    assert_eq!([get(&server.url("/api/v1/lag"), &[])?.0, get(&server.url("/healthz"), &[])?.0], [401, 200]);
    assert_eq!([read("wrong")?, read(READ)?, read(WRITE)?, reload(READ)?, reload(WRITE)?], [401, 200, 200, 403, 204]);

    let mut stream = TcpStream::connect(server.port.address())?;
    stream.write_all(b"POST /api/v1/reload HTTP/1.1\r\nHost: x\r\nContent-Length: 2000000\r\n\r\n")?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    assert_eq!(&status, b"HTTP/1.1 413");

    server.write_config("auht: {}")?;
    server.signal(Signal::HUP)?;
    wait_until("the bad file is logged", || Ok(server.log().contains("kvouch.yaml:1:1: unknown key `auht`")))?;
    assert_eq!([read(READ)?, read("wrong")?, reload(WRITE)?], [200, 401, 422]);
    server.write_config(&config("another-0123456789abcdef"))?;
    server.signal(Signal::HUP)?;
    wait_until("the old token is refused", || Ok(read(READ)? == 401))?;
    assert_eq!(read("another-0123456789abcdef")?, 200);
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    assert!(!server.log().contains("0123456789abcdef"));
    Ok(())
}

#[test]
fn a_server_with_a_certificate_speaks_only_tls() -> Result<()> {
    prerequisites::OPENSSL.ensure()?;
    let (scratch, closed, port) = (Scratch::new()?, Port::reserve()?, Port::reserve()?);
    let openssl = |args: &str| {
        let mut command = Command::new("openssl");
        command.args(args.split(' ')).current_dir(scratch.path());
        command
    };
    scratch.output(&mut openssl(
        "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=kvouch -days 1",
    ))?;
    std::fs::write(
        scratch.path().join("request"),
        "GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n",
    )?;
    let (broker, address) = (closed.address().to_string(), port.address().to_string());
    let args = ["serve", "-b", &broker, "--listen", &address, "--tls-cert", "cert.pem", "--tls-key", "key.pem"];
    let _server = scratch.spawn(
        kvouch().args(args).current_dir(scratch.path()).stderr(std::fs::File::create(scratch.path().join("log"))?),
    )?;

    wait_until("it answers over TLS", || {
        let mut client = openssl(&format!("s_client -quiet -verify_return_error -CAfile cert.pem -connect {address}"));
        Ok(scratch
            .output(client.stdin(std::fs::File::open(scratch.path().join("request"))?))?
            .stdout
            .starts_with(b"HTTP/1.1 200"))
    })?;
    assert!(get(&format!("http://{address}/healthz"), &[]).is_err());
    Ok(())
}

#[test]
fn without_tokens_only_the_servers_own_user_may_write_and_only_localhost_is_answered() -> Result<()> {
    let closed = Port::reserve()?;
    let server = Server::start("{}", &format!("-b {} --public-url https://kvouch.example/", closed.address()))?;
    assert_eq!(agent().post(server.url("/api/v1/reload")).send_empty()?.status(), 403);
    assert_eq!(server.post("/api/v1/reload")?.send_empty()?.status(), 204);
    let store = ["kvouch.db", "kvouch.db-wal"].map(|name| server.scratch.path().join(name));
    wait_until("the store has a log", || Ok(store[1].exists()))?;
    for file in store.into_iter().chain([server.token_file()]) {
        assert_eq!(file.metadata()?.permissions().mode() & 0o777, 0o600, "{file:?}");
    }
    let status = |host: &str| anyhow::Ok(agent().get(server.url("/api/v1/lag")).header("Host", host).call()?.status());
    assert_eq!(
        [status("localhost:1")?, status("[::1]")?, status("kvouch.example")?, status("other.example")?],
        [200, 200, 200, 403]
    );
    Ok(())
}

#[test]
fn public_metrics_open_nothing_else() -> Result<()> {
    let closed = Port::reserve()?;
    let server = Server::start(
        &format!("auth: {{ read_tokens: {READ} }}"),
        &format!("-b {} --public-metrics", closed.address()),
    )?;
    let status = |path: &str| anyhow::Ok(get(&server.url(path), &[])?.0);
    assert_eq!([status("/metrics")?, status("/api/v1/recoveries")?, status("/api/v1/lag")?], [200, 401, 401]);
    Ok(())
}
