//! `kvouch reconcile`, and the config's `checks`.

pub mod args;
mod command;
pub mod config;
mod connector;
pub mod json;
pub mod metrics;
pub mod routes;
mod suggestion;
mod view;

pub use self::command::check_named;
pub use self::view::{Subject, show_topic};
