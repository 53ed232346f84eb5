//! The whole config, put together from every feature's section.

pub mod config;
pub mod config_command;
pub mod schema_command;
