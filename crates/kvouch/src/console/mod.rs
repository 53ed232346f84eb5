//! Output for a terminal or a pipe.

pub mod csv;
pub mod progress;
pub mod sample;
mod stream;
pub mod table;

pub use self::stream::{Console, Format, Output, warn};
