//! Connects over TCP, with room for a whole reply where the system allows that.

use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpSocket, TcpStream, lookup_host};

use crate::Address;

/// The most that a scan asks for at once. A broker sends with less work if it need not wait for our window.
const REPLY_BYTES: u32 = 4 << 20;

/// Tries each of the host's addresses, and fails as the last one did.
pub(crate) async fn connect(address: &Address) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no address");
    for to in lookup_host((address.host.as_str(), address.port)).await? {
        match async { with_room(to, REPLY_BYTES)?.connect(to).await }.await {
            Ok(stream) => {
                // Without this a request is only slower, so a failure is no reason to give up.
                stream.set_nodelay(true).ok();
                return Ok(stream);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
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

    #[test]
    fn a_buffer_is_sized_in_full_or_left_to_the_kernel() {
        let size = |bytes| with_room(([127, 0, 0, 1], 0).into(), bytes).unwrap().recv_buffer_size().unwrap();
        assert_eq!(size(100_000), 200_000);
        assert_eq!(size(1 << 30), TcpSocket::new_v4().unwrap().recv_buffer_size().unwrap());
    }
}
