//! The rules, played through timelines.

mod copies;
mod forecasts;
mod memory;
mod pipeline;
mod properties;
mod steps;
mod visibility;
