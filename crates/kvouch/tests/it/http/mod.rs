//! The server's connections, limits and guards.

mod compression;
mod guards;
mod limits;
