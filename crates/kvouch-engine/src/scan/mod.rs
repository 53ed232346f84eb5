//! Reads the offsets that the rules ask for, on this instance or on those to which Kafka has assigned them.

mod failures;
mod period_start;
mod queue;
pub(crate) mod remote;
mod replayed;
mod scanner;
mod spill_file;

pub(crate) use self::period_start::period_starts;
pub use self::queue::{ScanQueue, ScanStats};
pub use self::remote::Connection;
pub(crate) use self::replayed::replay_of;
pub use self::scanner::Scanner;
pub use self::spill_file::SpillFile;
