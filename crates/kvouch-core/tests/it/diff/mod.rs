//! Comparisons of logs that are held in memory.

pub mod continuous;
pub mod logs;
mod properties;
mod replays;
mod retention;
