//! Recordings of what a monitor saw, one JSON line for each group and sample, and their replay through the rules.

mod backtest;
mod line;
mod reader;
mod recorder;

pub use backtest::{Backtest, Tally};
pub use reader::{Entry, Reader, TimelineError};
pub use recorder::Recorder;
