//! The server's connections, limits and guards.

mod guards;
mod limits;
