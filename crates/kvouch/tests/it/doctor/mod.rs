//! `kvouch doctor`.

mod checkup;
