//! Backups and copies of the store.

pub mod command;
