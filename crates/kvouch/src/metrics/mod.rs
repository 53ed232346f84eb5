//! What every feature's series share.

pub mod config;
pub mod shown;
pub mod text;
