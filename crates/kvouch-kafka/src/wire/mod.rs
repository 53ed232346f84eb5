//! One connection to one broker: framing, versions and pipelining.

mod connection;
mod frame;
mod incoming;
mod open;
mod request;
mod socket;

pub(crate) use connection::{Connection, Stream};
pub(crate) use incoming::Incoming;
pub(crate) use open::open;
pub(crate) use request::{Request, text, unsigned_varint};
