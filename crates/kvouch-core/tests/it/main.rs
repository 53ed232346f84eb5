//! The rules, played through timelines.

mod forecasts;
mod pipeline;
mod properties;
mod steps;
mod visibility;
