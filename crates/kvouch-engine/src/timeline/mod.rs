//! Recordings of what a monitor saw, one JSON line for each group and sample, and their replay through the rules.

mod backtest;
mod error;
mod line;
mod reader;
mod recorder;

pub use backtest::{Backtest, Tally};
pub use error::{LineError, TimelineError};
pub use reader::{Entry, Reader};
pub use recorder::Recorder;
