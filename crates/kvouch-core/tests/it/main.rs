//! The rules, played through timelines.

mod forecasts;
mod memory;
mod pipeline;
mod properties;
mod steps;
mod visibility;
