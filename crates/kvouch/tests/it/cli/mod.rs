//! The command line, the config and the manual.

mod config;
mod reference;
mod usage;
