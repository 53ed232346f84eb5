//! Addresses at which no sound broker answers. Each gives a clear error in time, exit 4 and no panic.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::{Fault, Port, Proxy, api};

use crate::harness::{COULD_NOT_RUN, HOLDS, Scene, lag, shared};

/// Returns the message.
fn fails_in_time(address: SocketAddr) -> Result<String> {
    let run = lag(address, "--timeout 2s")?;
    let message = run.error(COULD_NOT_RUN);
    assert!(message.contains(&address.to_string()), "the error names the address");
    // Far enough above 2 s for a busy machine, and below the default of 10 s.
    assert!(run.took < Duration::from_secs(9), "it took {:?}", run.took);
    Ok(message.to_owned())
}

/// Spoils the handshake, and then the first request after a sound handshake.
fn fails_behind(fault: Fault) -> Result<()> {
    for api_key in [api::API_VERSIONS, api::METADATA] {
        let proxy = Proxy::start(shared().node(1).address())?;
        proxy.spoil(api_key, fault);
        fails_in_time(proxy.address())?;
        assert!(proxy.take_counts().contains_key(&api_key), "the fault was met");
    }
    Ok(())
}

#[test]
fn a_closed_port_gives_a_clear_error() -> Result<()> {
    let closed = Port::reserve()?;
    assert!(fails_in_time(closed.address())?.to_lowercase().contains("refused"));
    Ok(())
}

#[test]
fn a_port_that_speaks_http_gives_a_clear_error() -> Result<()> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let address = server.local_addr()?;
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = client.read(&mut [0; 1024]);
            let _ = client.write_all(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    });
    assert!(fails_in_time(address)?.contains("HTTP"));
    Ok(())
}

#[test]
fn a_reply_that_is_cut_off_gives_a_clear_error() -> Result<()> {
    fails_behind(Fault::CutOff)
}

#[test]
fn a_reply_that_claims_an_absurd_length_gives_a_clear_error() -> Result<()> {
    fails_behind(Fault::AbsurdLength)
}

#[test]
fn a_broker_that_never_answers_gives_a_clear_error() -> Result<()> {
    fails_behind(Fault::Silence)
}

#[test]
fn one_sound_address_among_several_is_enough() -> Result<()> {
    Scene::backlog("second-address", 10, 3)?;
    let closed = Port::reserve()?;
    let run = lag(format!("{},{}", closed.address(), shared().bootstrap()), "--group second-address")?;
    assert_eq!(run.only(HOLDS).total_lag, Some(7));
    Ok(())
}
