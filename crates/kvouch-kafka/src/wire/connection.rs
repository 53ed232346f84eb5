//! A pipelined connection: requests go out without waiting, and replies come back in the same order.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use kacrab_protocol::frame::{RequestFrameSpec, decode_response_envelope, encode_request_frame};
use kacrab_protocol::generated::ApiKey;
use kvouch_core::words;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Request;
use super::frame::{LARGEST_REPLY, Stream, cut_off, read_length, read_more, timed_out};
use super::incoming::{Failure, Incoming, Reader};
use crate::error::{Error, ErrorKind, Result};

const MOST_IN_FLIGHT: usize = 32;
/// A broker's first reply is a short list of versions. Anything long is some other protocol.
const LARGEST_FIRST_REPLY: usize = 1 << 20;

enum Reply {
    Whole(oneshot::Sender<Bytes>),
    Streamed(oneshot::Sender<Incoming>),
}

pub(crate) struct Connection {
    /// Names the other end in messages.
    pub peer: Arc<str>,
    /// The versions of each request that the broker takes, by key.
    pub versions: HashMap<i16, (i16, i16)>,
    /// How the connection is encrypted and authenticated, in words.
    pub security: Vec<String>,
    /// A broker closes a connection whose SASL session has ended, so it is replaced before that.
    pub renew_at: Option<Instant>,
    client_id: String,
    timeout: Duration,
    outbox: mpsc::Sender<(BytesMut, Reply)>,
    in_flight: Semaphore,
    next_id: AtomicI32,
    throttled_until: Mutex<Instant>,
    failure: Failure,
    /// Dropping this ends the reader and the writer, which closes the socket.
    _tasks: JoinSet<()>,
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>, peer: Arc<str>, client_id: &str, timeout: Duration) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let (outbox, requests) = mpsc::channel(MOST_IN_FLIGHT);
        let (sent, awaited) = mpsc::channel(MOST_IN_FLIGHT);
        let failure = Failure::default();
        let mut tasks = JoinSet::new();
        tasks.spawn(write_requests(writer, requests, sent));
        tasks.spawn(read_replies(reader, awaited, peer.clone(), timeout, failure.clone()));
        Self {
            peer,
            versions: HashMap::default(),
            security: Vec::new(),
            renew_at: None,
            client_id: client_id.into(),
            timeout,
            outbox,
            in_flight: Semaphore::new(MOST_IN_FLIGHT),
            next_id: AtomicI32::new(0),
            throttled_until: Mutex::new(Instant::now()),
            failure,
            _tasks: tasks,
        }
    }

    pub fn is_usable(&self) -> bool {
        self.failure.get().is_none() && self.renew_at.is_none_or(|at| Instant::now() < at)
    }

    /// The highest version that both sides know.
    pub fn version<R: Request>(&self) -> Result<i16> {
        let shared = |&(lowest, highest): &(i16, i16)| {
            Some(highest.min(*R::VERSIONS.end())).filter(|version| *version >= lowest.max(*R::VERSIONS.start()))
        };
        self.versions.get(&(R::KEY as i16)).and_then(shared).ok_or_else(|| {
            let message = format!("{} does not offer {:?} v{} or later", self.peer, R::KEY, R::VERSIONS.start());
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// Sends the request that `build` makes for the negotiated version.
    pub async fn call<R: Request>(&self, build: impl FnOnce(i16) -> R) -> Result<R::Response> {
        self.call_at(self.version::<R>()?, build).await
    }

    pub async fn call_at<R: Request>(&self, version: i16, build: impl FnOnce(i16) -> R) -> Result<R::Response> {
        let (id, frame) =
            self.send(R::KEY, version, |buffer| build(version).encode(buffer, version), Reply::Whole).await?;
        self.decode::<R>(frame, id, version)
    }

    /// Sends a request, and returns its correlation id and a reply of which nothing has been read.
    pub async fn begin<R: Request>(&self, request: R, version: i16) -> Result<(i32, Incoming)> {
        self.send(R::KEY, version, move |buffer| request.encode(buffer, version), Reply::Streamed).await
    }

    pub fn decode<R: Request>(&self, frame: Bytes, correlation_id: i32, version: i16) -> Result<R::Response> {
        let mut body = self.body_of(frame, correlation_id, R::KEY, version)?;
        let response = R::decode(&mut body, version).map_err(|error| self.malformed(R::KEY, &error))?;
        // A throttled client is expected to keep quiet for the time that the broker names.
        if let Ok(millis @ 1..) = u64::try_from(R::throttle_millis(&response)) {
            tracing::debug!("{} throttles us for {millis} ms", self.peer);
            *self.throttled_until.lock() = Instant::now() + Duration::from_millis(millis);
        }
        Ok(response)
    }

    /// Sends one request, and returns the body of its reply.
    pub async fn exchange(
        &self,
        api_key: ApiKey,
        api_version: i16,
        write: impl FnOnce(&mut BytesMut) -> kacrab_protocol::Result<()>,
    ) -> Result<Bytes> {
        let (id, frame) = self.send(api_key, api_version, write, Reply::Whole).await?;
        self.body_of(frame, id, api_key, api_version)
    }

    async fn send<T>(
        &self,
        api_key: ApiKey,
        api_version: i16,
        write: impl FnOnce(&mut BytesMut) -> kacrab_protocol::Result<()>,
        wanted: fn(oneshot::Sender<T>) -> Reply,
    ) -> Result<(i32, T)> {
        let _slot = self.in_flight.acquire().await;
        self.wait_out_throttling().await?;
        let correlation_id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let spec =
            RequestFrameSpec { api_key, api_version, correlation_id, client_id: &self.client_id, capacity_hint: 256 };
        let frame = encode_request_frame(spec, write).map_err(|error| {
            Error::new(ErrorKind::Other, format!("could not encode {api_key:?} v{api_version}: {error}"))
        })?;
        let (reply, replied) = oneshot::channel();
        let started = Instant::now();
        let round_trip = async {
            self.outbox.send((frame, wanted(reply))).await.ok()?;
            replied.await.ok()
        };
        let answer = match tokio::time::timeout(self.timeout, round_trip).await {
            Ok(Some(answer)) => answer,
            Ok(None) => return Err(self.fail(ErrorKind::Unreachable, format!("{} closed the connection", self.peer))),
            Err(_) => return Err(self.failure.get_or_init(|| timed_out(&self.peer, self.timeout)).clone()),
        };
        tracing::trace!("{api_key:?} v{api_version}: {} answered in {:?}", self.peer, started.elapsed());
        Ok((correlation_id, answer))
    }

    fn body_of(&self, frame: Bytes, correlation_id: i32, api_key: ApiKey, api_version: i16) -> Result<Bytes> {
        let envelope =
            decode_response_envelope(api_key, api_version, frame).map_err(|error| self.malformed(api_key, &error))?;
        if envelope.correlation_id != correlation_id {
            return Err(self.malformed(api_key, &"it answers another request"));
        }
        Ok(envelope.body)
    }

    pub fn malformed(&self, key: ApiKey, why: &dyn std::fmt::Display) -> Error {
        self.fail(ErrorKind::Protocol, format!("the reply from {} to {key:?} is malformed: {why}", self.peer))
    }

    /// The first failure is the cause, and all that wait on the connection are told of it.
    fn fail(&self, kind: ErrorKind, message: String) -> Error {
        self.failure.get_or_init(|| Error::new(kind, message)).clone()
    }

    async fn wait_out_throttling(&self) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        let until = *self.throttled_until.lock();
        let wait = until.saturating_duration_since(Instant::now());
        if wait > self.timeout {
            let message = format!("{} throttles this client for {}", self.peer, words::duration(wait.as_secs_f64()));
            return Err(
                Error::new(ErrorKind::Throttled, message).with_hint("raise the client's quota, or read less often")
            );
        }
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }
}

// Writing has a task of its own, so that a caller who gives up can't leave half a request on the wire.
async fn write_requests(
    mut stream: WriteHalf<Box<dyn Stream>>,
    mut requests: mpsc::Receiver<(BytesMut, Reply)>,
    sent: mpsc::Sender<Reply>,
) {
    while let Some((frame, reply)) = requests.recv().await {
        // After a failed write, the reader finds the connection closed, and says so.
        if sent.send(reply).await.is_err() || stream.write_all(&frame).await.is_err() || stream.flush().await.is_err() {
            return;
        }
    }
}

async fn read_replies(
    mut stream: Reader,
    mut awaited: mpsc::Receiver<Reply>,
    peer: Arc<str>,
    timeout: Duration,
    failure: Failure,
) {
    let (mut largest, mut reply) = (LARGEST_FIRST_REPLY, None);
    // Reading even when nothing is awaited notices at once when the broker closes an idle connection.
    let error = loop {
        let length = match read_length(&mut stream, &peer, largest).await {
            Ok(length) => length,
            Err(error) => break error,
        };
        largest = LARGEST_REPLY;
        match awaited.try_recv() {
            Ok(Reply::Whole(caller)) => {
                let mut frame = Vec::new();
                if !read_more(&mut stream, &mut frame, length).await {
                    reply = Some(caller);
                    break cut_off(&peer, frame.len(), length);
                }
                drop(caller.send(frame.into()));
            }
            Ok(Reply::Streamed(caller)) => {
                let ((give_back, given_back), failure) = (oneshot::channel(), failure.clone());
                let incoming =
                    Incoming { stream, length, left: length, give_back, peer: peer.clone(), timeout, failure };
                drop(caller.send(incoming));
                match given_back.await {
                    Ok(reader) => stream = reader,
                    Err(_) => break Error::new(ErrorKind::Unreachable, format!("a reply from {peer} was left unread")),
                }
            }
            Err(_) => break Error::new(ErrorKind::Protocol, format!("{peer} sent a reply to no request")),
        }
    };
    // Whoever waits must find the cause when it wakes.
    failure.get_or_init(|| error);
    drop(reply);
}
