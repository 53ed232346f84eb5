//! `kvouch diff`.

mod clients;
mod compaction;
mod content;
mod coverage;
mod cut_over;
mod faults;
mod mirror_maker;
mod usage;
