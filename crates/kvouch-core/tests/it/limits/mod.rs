//! The rules at the limits of `docs/limits.md`, each in a process whose memory and processor time are capped.

mod audits;
mod copies;
mod lag;
mod recoveries;
mod rounds;
