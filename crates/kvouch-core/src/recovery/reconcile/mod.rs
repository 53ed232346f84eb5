//! Compares two sets of rows by key, whatever they come from and in whatever order.

mod cell;
mod join;
mod pile;

pub use self::cell::{Cell, CellKind, Tolerance};
pub use self::join::{Comparison, Judge, Layout};
pub use self::pile::Pile;
