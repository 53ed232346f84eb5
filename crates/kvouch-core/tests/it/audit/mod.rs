//! Audits of logs and receipts that are held in memory.

mod cases;
mod client;
pub mod continuous;
mod simulation;
mod vectors;
pub mod world;
