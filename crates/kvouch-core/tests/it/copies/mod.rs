//! Comparisons of logs that are held in memory.

mod continuous;
pub mod logs;
mod properties;
mod replays;
mod retention;
