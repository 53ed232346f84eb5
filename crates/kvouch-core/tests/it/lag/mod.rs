//! The lag rules, on written and on simulated timelines.

mod checkpoints;
mod forecasts;
mod pages;
mod properties;
pub mod simulation;
mod timelines;
