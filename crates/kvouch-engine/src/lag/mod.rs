//! Will the backlog be done before its deadline? Sweeps a cluster's groups, and runs what it finds through the rules.

mod deadlines;
mod lookups;
mod options;
mod reader;
mod resets;
mod times;
mod watcher;

pub use self::options::LagOptions;
pub use self::reader::{GroupReader, GroupSweep, Samples};
pub use self::watcher::{Evaluation, LagWatcher};
