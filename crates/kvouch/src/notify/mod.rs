//! The receivers of alerts.

pub mod command;
pub mod config;
