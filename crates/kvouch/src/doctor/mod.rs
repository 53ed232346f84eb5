//! What can be reached, and which features work with the rights given.

pub mod command;
pub mod view;
