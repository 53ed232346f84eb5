//! A policy, tried on a recording.

pub mod command;
