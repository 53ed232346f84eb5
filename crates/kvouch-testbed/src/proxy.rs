//! A TCP proxy in front of a real broker, which counts requests and spoils replies on demand.
//!
//! It relays one request and its reply at a time, as a broker serves them. So it suits neither TLS nor `acks=0`.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;

/// The numbers by which Kafka's protocol names its requests.
pub mod api {
    pub const PRODUCE: i16 = 0;
    pub const FETCH: i16 = 1;
    pub const LIST_OFFSETS: i16 = 2;
    pub const METADATA: i16 = 3;
    pub const OFFSET_FETCH: i16 = 9;
    pub const FIND_COORDINATOR: i16 = 10;
    pub const DESCRIBE_GROUPS: i16 = 15;
    pub const LIST_GROUPS: i16 = 16;
    pub const API_VERSIONS: i16 = 18;
    pub const INIT_PRODUCER_ID: i16 = 22;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Sends half of the reply, then closes the connection.
    CutOff,
    /// Sends the reply under a length of 2 GiB, and keeps the connection open.
    AbsurdLength,
    /// Takes the request and never answers.
    Silence,
    /// Holds the request back for so long.
    Delay(Duration),
    /// Has another broker answer.
    AnswerFrom(SocketAddr),
}

/// Is shown a request and its reply, each with its length in front. It may change the reply, or hold it up.
type Tap = Arc<dyn Fn(&[u8], &mut Vec<u8>) + Send + Sync>;

#[derive(Default)]
struct State {
    connections: usize,
    taps: Vec<(i16, Tap)>,
    requests: BTreeMap<i16, usize>,
    /// By API key; the key `None` stands for every request.
    faults: BTreeMap<Option<i16>, Fault>,
    closed: bool,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lock().faults.fmt(f)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a request, and says how to spoil it.
    fn admit(&self, api_key: i16) -> Option<Fault> {
        let mut state = self.lock();
        *state.requests.entry(api_key).or_default() += 1;
        state.faults.get(&Some(api_key)).or(state.faults.get(&None)).copied()
    }
}

#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    state: Shared,
}

impl Proxy {
    /// A client leaves this proxy once it has read the broker's metadata, unless the broker advertises the proxy: see
    /// [`ClusterBuilder::proxied`](crate::ClusterBuilder::proxied).
    pub fn start(broker: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self { address: listener.local_addr()?, state: Shared::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.lock().closed) {
                let state = state.clone();
                state.lock().connections += 1;
                // An error means that one side hung up, and dropping the sockets tells the other.
                thread::spawn(move || relay(client, broker, &state));
            }
        });
        Ok(proxy)
    }

    /// One that no client leaves, since it puts its own port into the broker's metadata.
    pub fn in_place_of(broker: SocketAddr) -> Result<Self> {
        let proxy = Self::start(broker)?;
        let wire = |at: SocketAddr| [at.ip().to_string().as_bytes(), &i32::from(at.port()).to_be_bytes()].concat();
        let (theirs, ours) = (wire(broker), wire(proxy.address));
        proxy.tap(api::METADATA, move |_, reply| {
            if let Some(at) = reply.windows(theirs.len()).position(|bytes| bytes == theirs) {
                reply.splice(at..at + theirs.len(), ours.iter().copied());
            }
        });
        Ok(proxy)
    }

    /// Shows `tap` each request with this API key, and its reply before that is passed on.
    pub fn tap(&self, api_key: i16, tap: impl Fn(&[u8], &mut Vec<u8>) + Send + Sync + 'static) {
        self.state.lock().taps.push((api_key, Arc::new(tap)));
    }

    /// How many have been made so far.
    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Spoils every request with this API key.
    pub fn spoil(&self, api_key: i16, fault: Fault) {
        self.state.lock().faults.insert(Some(api_key), fault);
    }

    pub fn spoil_all(&self, fault: Fault) {
        self.state.lock().faults.insert(None, fault);
    }

    pub fn heal(&self) {
        self.state.lock().faults.clear();
    }

    /// The number of requests by API key since the last call.
    pub fn take_counts(&self) -> BTreeMap<i16, usize> {
        std::mem::take(&mut self.state.lock().requests)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().closed = true;
        // Wakes the thread that waits in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

fn relay(mut client: TcpStream, broker: SocketAddr, state: &Shared) -> io::Result<()> {
    let mut upstream = TcpStream::connect(broker)?;
    client.set_nodelay(true)?;
    upstream.set_nodelay(true)?;
    loop {
        let request = read_frame(&mut client)?;
        let [_, _, _, _, high, low, ..] = request[..] else { return Err(io::ErrorKind::InvalidData.into()) };
        let api_key = i16::from_be_bytes([high, low]);
        let exchange = |broker: &mut TcpStream, request: &[u8]| {
            let (mut reply, taps) = (exchange(broker, request)?, state.lock().taps.clone());
            taps.iter().filter(|(key, _)| *key == api_key).for_each(|(_, tap)| tap(request, &mut reply));
            io::Result::Ok(reply)
        };
        match state.admit(api_key) {
            None => client.write_all(&exchange(&mut upstream, &request)?)?,
            Some(Fault::AnswerFrom(other)) => {
                client.write_all(&exchange(&mut TcpStream::connect(other)?, &request)?)?;
            }
            Some(Fault::Delay(delay)) => {
                thread::sleep(delay);
                client.write_all(&exchange(&mut upstream, &request)?)?;
            }
            Some(Fault::CutOff) => {
                let reply = exchange(&mut upstream, &request)?;
                return client.write_all(&reply[..reply.len() / 2]);
            }
            Some(Fault::AbsurdLength) => {
                let mut reply = exchange(&mut upstream, &request)?;
                reply[..4].copy_from_slice(&i32::MAX.to_be_bytes());
                client.write_all(&reply)?;
                return ignore_until_closed(client);
            }
            Some(Fault::Silence) => return ignore_until_closed(client),
        }
    }
}

fn exchange(broker: &mut TcpStream, request: &[u8]) -> io::Result<Vec<u8>> {
    broker.write_all(request)?;
    read_frame(broker)
}

/// A whole frame, with its length in front.
fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix)?;
    let length = u64::from(u32::from_be_bytes(prefix));
    let mut frame = prefix.to_vec();
    if (stream.take(length).read_to_end(&mut frame)? as u64) < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(frame)
}

fn ignore_until_closed(mut client: TcpStream) -> io::Result<()> {
    io::copy(&mut client, &mut io::sink()).map(drop)
}
