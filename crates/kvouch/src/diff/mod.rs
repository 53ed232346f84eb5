//! A topic's copy: `kvouch diff`, and the mirrors that a server compares.

pub mod args;
pub mod command;
pub mod config;
pub mod json;
pub mod metrics;
pub mod routes;
mod table;
pub mod view;
