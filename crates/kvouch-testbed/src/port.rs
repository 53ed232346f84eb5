//! Loopback ports that stay free until the process meant for them binds them.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use anyhow::{Context, Result};

use crate::cache::cache_dir;

/// Below the ranges from which Linux and macOS pick the ports of outgoing connections. Binding port 0 and letting go
/// would leave seconds in which any connection could take the port from a starting JVM.
const CANDIDATES: Range<u16> = 21_000..22_000;

/// A free port, which no other testbed of this user hands out while this value lives.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        Self::first_free(CANDIDATES)?.with_context(|| format!("no port in {CANDIDATES:?} is free"))
    }

    pub fn exactly(number: u16) -> Result<Self> {
        Self::first_free([number])?.with_context(|| format!("port {number} is in use"))
    }

    fn first_free(numbers: impl IntoIterator<Item = u16>) -> Result<Option<Self>> {
        let locks = cache_dir()?.join("ports");
        fs::create_dir_all(&locks)?;
        for number in numbers {
            let lock = File::create(locks.join(number.to_string()))?;
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            if lock.try_lock().is_ok() && is_free(address) {
                return Ok(Some(Self { address, _lock: lock }));
            }
        }
        Ok(None)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

fn is_free(address: SocketAddr) -> bool {
    TcpListener::bind(address).is_ok()
}
