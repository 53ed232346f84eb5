//! The store: its copies, and its formats.

mod copies;
mod formats;
