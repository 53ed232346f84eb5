//! `kvouch replicas`.

mod kafka3_stuck_transactions;
mod kafka3_watermarks;
