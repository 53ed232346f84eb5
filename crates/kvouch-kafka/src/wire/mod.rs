//! One connection to one broker: framing, versions and pipelining.

mod connection;
mod frame;
mod incoming;
mod request;
pub(crate) mod socket;

pub(crate) use connection::Connection;
pub(crate) use frame::{Stream, timed_out};
pub(crate) use incoming::Incoming;
pub(crate) use request::{Request, text, unsigned_varint};
