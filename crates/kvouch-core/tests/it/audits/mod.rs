//! Audits of logs and receipts that are held in memory.

mod cases;
mod client;
mod continuous;
mod simulation;
mod vectors;
mod world;
