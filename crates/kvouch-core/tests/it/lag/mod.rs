//! The lag rules, on written and on simulated timelines.

mod checkpoints;
mod forecasts;
mod properties;
pub mod simulation;
mod timelines;
