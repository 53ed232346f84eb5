//! `kvouch lag`.

mod ages;
mod alerts;
mod bursts;
mod coverage;
mod deadlines;
mod groups;
mod kafka4;
pub mod offsets;
mod output;
mod record_deadlines;
mod retention;
mod selection;
mod transactions;
mod watch;
