//! Connects over TCP, with room for a whole reply where the system allows that.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpSocket, TcpStream, lookup_host};

use crate::Address;

/// The most that a scan asks for at once. A broker sends with less work if it need not wait for our window.
const REPLY_BYTES: u32 = 4 << 20;

/// How long one of a name's addresses has to itself, as in RFC 8305. One that drops packets would take the whole time-out.
const HEAD_START: Duration = Duration::from_millis(250);

pub(crate) async fn connect(address: &Address) -> io::Result<TcpStream> {
    connect_to_any(lookup_host((address.host.as_str(), address.port)).await?).await
}

/// Tries each address, and fails as the last one did.
async fn connect_to_any(mut addresses: impl Iterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let (mut failure, mut attempts) = (io::Error::other("the name has no address"), FuturesUnordered::new());
    loop {
        attempts.extend(addresses.next().map(|to| async move { with_room(to, REPLY_BYTES)?.connect(to).await }));
        match tokio::time::timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => {
                // Without this a request is only slower, so a failure is no reason to give up.
                stream.set_nodelay(true).ok();
                return Ok(stream);
            }
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

/// Naming a size ends the kernel's own tuning, which does better than a size that `net.core.rmem_max` has cut down.
fn with_room(to: SocketAddr, bytes: u32) -> io::Result<TcpSocket> {
    let new = || if to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let socket = new()?;
    // Linux doubles what it grants, for its bookkeeping.
    let granted = socket.set_recv_buffer_size(bytes).and_then(|()| socket.recv_buffer_size());
    if granted.is_ok_and(|size| size / 2 >= bytes) { Ok(socket) } else { new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A listener whose queue is full drops the packets of further clients.
    #[test]
    fn an_address_that_drops_packets_does_not_keep_the_next_from_being_tried() {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let [full, open] = [0, 8].map(|queue| {
                let socket = TcpSocket::new_v4().unwrap();
                socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
                socket.listen(queue).unwrap()
            });
            let addresses = [&full, &open].map(|listener| listener.local_addr().unwrap());
            let _queued = TcpStream::connect(addresses[0]).await.unwrap();
            assert_eq!(connect_to_any(addresses.into_iter()).await.unwrap().peer_addr().unwrap(), addresses[1]);
        });
    }

    #[test]
    fn a_buffer_is_sized_in_full_or_left_to_the_kernel() {
        let size = |bytes| with_room(([127, 0, 0, 1], 0).into(), bytes).unwrap().recv_buffer_size().unwrap();
        assert_eq!(size(100_000), 200_000);
        assert_eq!(size(1 << 30), TcpSocket::new_v4().unwrap().recv_buffer_size().unwrap());
    }
}
