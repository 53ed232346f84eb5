//! Comparisons of logs that are held in memory.

mod continuous;
mod logs;
mod properties;
mod retention;
