//! Warns of a run that no server watches.

use kvouch_core::recovery::{State, Status};

use super::view::show_status;
use crate::console::Console;
use crate::exit::Failure;

pub fn show_status_and_warn(console: &mut Console, status: &Status) -> Result<(), Failure> {
    if !status.watched && !matches!(status.state, State::Closed) {
        warn_unwatched(console, &status.run_id);
    }
    show_status(console, status)
}

pub fn warn_unwatched(console: &Console, run: &str) {
    console.warn(&format!("no server watches run {run}, so nothing will page if it is late: run `kvouch serve` on the same store and cluster"));
}
