//! A TCP relay for any protocol, whose connections can be delayed, held up or cut.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Open,
    /// Each way.
    Delayed(Duration),
    /// Nothing passes, and neither side is told.
    Held,
    /// A connection is closed as soon as it is used.
    Cut,
}

type Shared = Arc<(Mutex<Line>, Condvar)>;

/// It listens until this process ends.
#[derive(Debug)]
pub struct Relay {
    address: SocketAddr,
    line: Shared,
}

impl Relay {
    pub fn start(server: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let relay = Self { address: listener.local_addr()?, line: Arc::new((Mutex::new(Line::Open), Condvar::new())) };
        let line = relay.line.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(join(client, server, &line))));
        Ok(relay)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn set(&self, line: Line) {
        *lock(&self.line) = line;
        self.line.1.notify_all();
    }
}

fn lock(line: &Shared) -> MutexGuard<'_, Line> {
    line.0.lock().unwrap_or_else(PoisonError::into_inner)
}

fn join(client: TcpStream, server: SocketAddr, line: &Shared) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        to.set_nodelay(true)?;
        let line = line.clone();
        thread::spawn(move || {
            pass(&mut from, &mut to, &line).ok();
            [from, to].map(|stream| stream.shutdown(Shutdown::Both))
        });
    }
    Ok(())
}

fn pass(from: &mut TcpStream, to: &mut TcpStream, line: &Shared) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer)?;
        let now = *line.1.wait_while(lock(line), |line| *line == Line::Held).unwrap_or_else(PoisonError::into_inner);
        match now {
            _ if length == 0 => return Ok(()),
            Line::Cut => return Ok(()),
            Line::Delayed(delay) => thread::sleep(delay),
            Line::Open | Line::Held => {}
        }
        to.write_all(&buffer[..length])?;
    }
}
