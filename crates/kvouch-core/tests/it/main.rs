//! The rules, played through timelines.

mod audits;
mod copies;
mod forecasts;
mod limits;
mod memory;
mod pipeline;
mod properties;
mod recoveries;
mod steps;
mod visibility;
