//! The command line and the config.

mod config;
mod usage;
