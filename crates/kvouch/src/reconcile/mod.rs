//! `kvouch reconcile`, and the config's `checks`.

pub mod args;
mod command;
pub mod config;
pub mod json;
mod suggestion;
mod view;
