//! Reads one reply, without trusting its length.

use std::time::Duration;

use bytes::BufMut;
use kvouch_core::words;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use crate::error::{Error, ErrorKind, Result};

/// Above the 100 MiB that a broker accepts by default, so that any batch can be fetched.
pub(super) const LARGEST_REPLY: usize = 128 << 20;
/// Memory beyond this is taken only as bytes really arrive.
const FIRST_ALLOCATION: usize = 16 << 20;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) async fn read_length(stream: &mut (impl AsyncRead + Unpin), peer: &str, largest: usize) -> Result<usize> {
    let broken = |error: std::io::Error| {
        // The TLS layer has already put a refusal into words.
        if let Some(explained) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
            return explained.clone();
        }
        let how = if error.kind() == std::io::ErrorKind::UnexpectedEof { String::new() } else { format!(": {error}") };
        Error::new(ErrorKind::Unreachable, format!("{peer} closed the connection without answering{how}"))
    };
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix).await.map_err(broken)?;
    let length = u32::from_be_bytes(prefix) as usize;
    if !(4..=largest).contains(&length) {
        return Err(not_kafka(prefix, peer, largest));
    }
    Ok(length)
}

/// Appends this many bytes, and returns whether they all came.
pub(super) async fn read_more(stream: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>, bytes: usize) -> bool {
    let end = buffer.len() + bytes;
    while buffer.len() < end {
        let missing = end - buffer.len();
        buffer.reserve_exact(missing.min(buffer.len().max(FIRST_ALLOCATION)));
        if !matches!(stream.read_buf(&mut (&mut *buffer).limit(missing)).await, Ok(1..)) {
            return false;
        }
    }
    true
}

pub(super) fn cut_off(peer: &str, read: usize, length: usize) -> Error {
    Error::new(ErrorKind::Unreachable, format!("the reply from {peer} was cut off after {read} of {length} bytes"))
}

pub(crate) fn timed_out(peer: &str, timeout: Duration) -> Error {
    Error::new(ErrorKind::TimedOut, format!("{peer} did not answer within {}", words::duration(timeout.as_secs_f64())))
        .with_hint("check that a Kafka broker is running there, or raise --timeout")
}

fn not_kafka(prefix: [u8; 4], peer: &str, largest: usize) -> Error {
    match prefix {
        [b'H', b'T', b'T', b'P'] | [b'<', ..] => {
            Error::new(ErrorKind::Protocol, format!("{peer} speaks HTTP, not Kafka"))
                .with_hint("give the port of a broker's listener, often 9092")
        }
        [0x15 | 0x16, 0x03, ..] => Error::security(
            format!("{peer} expects TLS, and we spoke plain text"),
            "set security.protocol to SSL or SASL_SSL",
        ),
        _ => {
            let length = i32::from_be_bytes(prefix);
            let message =
                format!("the reply from {peer} claims a length of {length} bytes, and the limit is {largest}");
            Error::new(ErrorKind::Protocol, message).with_hint("check that this is the port of a Kafka broker")
        }
    }
}
