//! Compares two sets of rows by key, whatever they come from and in whatever order.

mod cell;
mod hash_partitions;
mod join;

pub use self::cell::{BadTolerance, Cell, CellKind, Tolerance};
pub use self::hash_partitions::HashPartitions;
pub use self::join::{ColumnError, Comparer, Comparison, Layout};
