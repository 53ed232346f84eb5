//! Tells a listener without TLS from a broker that is restarting or slow.
//!
//! A plain listener takes the start of a handshake for the length of a huge request, and hangs up or waits for the rest.
//! So it is asked for its versions in plain text, which gives nothing away. The answer only chooses an error's words.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Long enough that a healthy TLS listener is not bothered, since it would log a failed handshake.
const WAIT: Duration = Duration::from_secs(3);
/// ApiVersions v0: a length, the key, the version, a correlation id, and no client id.
const REQUEST: &[u8] = b"\0\0\0\x0a\0\x12\0\0tls?\xff\xff";

pub(super) async fn answers(socket: Option<SocketAddr>) -> bool {
    let ask = async {
        let mut stream = TcpStream::connect(socket?).await.ok()?;
        stream.write_all(REQUEST).await.ok()?;
        let mut start = [0; 8];
        stream.read_exact(&mut start).await.ok()?;
        Some(start.ends_with(b"tls?"))
    };
    tokio::time::timeout(WAIT, ask).await == Ok(Some(true))
}

/// Ends only if the handshake is overdue and the listener speaks plain text.
pub(super) async fn explains_silence(socket: Option<SocketAddr>) {
    tokio::time::sleep(WAIT).await;
    if !answers(socket).await {
        std::future::pending().await
    }
}
