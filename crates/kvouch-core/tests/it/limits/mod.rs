//! The rules at the limits of `docs/reference/limits.md`, each in a process whose memory and processor time are capped.

mod audit;
mod continuous_audit;
mod diff;
mod lag;
mod recoveries;
