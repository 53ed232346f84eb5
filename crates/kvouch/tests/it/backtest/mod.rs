//! `kvouch backtest`, and its recordings.

mod recording;
mod replay;
