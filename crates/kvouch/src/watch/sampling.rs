//! How long and how often a command looks at a cluster.

use std::time::Duration;

use clap::Args;
use kvouch_core::span::{parse_duration, parse_positive_duration};
use tokio::time::Instant;

use crate::exit::Failure;
use crate::signals::Stop;

const WATCH_INTERVAL: Duration = Duration::from_secs(5);
/// A sample is cut into this many polls, so that the steps between commits can be timed.
const POLLS_IN_A_SAMPLE: u32 = 20;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Debug, Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// Watch for this long before answering; 0s is one sweep [default: 10s where there is a deadline, else --stall-after or 0s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "watch")]
    sample: Option<Duration>,
    /// Keep watching, and tell when alerts fire and resolve
    #[arg(short, long)]
    pub watch: bool,
    /// The time between sweeps [default: 5s with --watch, else a twentieth of --sample]
    #[arg(long, env = "KVOUCH_POLL_INTERVAL", value_name = "DURATION", value_parser = parse_positive_duration)]
    poll_interval: Option<Duration>,
}

pub struct Sampler {
    /// None for a watch.
    sample: Option<Duration>,
    interval: Duration,
    first: Instant,
    last: Instant,
    stop: Stop,
}

impl SamplingArgs {
    pub fn start(&self, default_sample: Duration) -> Result<Sampler, Failure> {
        let sample = (!self.watch).then(|| self.sample.unwrap_or(default_sample));
        let default = sample
            .map_or(WATCH_INTERVAL, |sample| (sample / POLLS_IN_A_SAMPLE).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL));
        let now = Instant::now();
        Ok(Sampler {
            sample,
            interval: self.poll_interval.unwrap_or(default),
            first: now,
            last: now,
            stop: Stop::listen()?,
        })
    }
}

impl Sampler {
    /// How long the sample takes. None for a watch or a single sweep.
    pub fn sample(&self) -> Option<Duration> {
        self.sample.filter(|sample| !sample.is_zero())
    }

    /// Does the first poll, from whose end a sample is timed. None if the user stops us first.
    pub async fn first<T>(&mut self, poll: impl Future<Output = T>) -> Option<T> {
        let found = self.stop.unless_stopped(poll).await;
        (self.first, self.last) = (Instant::now(), Instant::now());
        found
    }

    /// Does the next poll when it is due. None when the sample is over, or the user stops us.
    pub async fn next<T>(&mut self, poll: impl Future<Output = T>) -> Option<T> {
        let end = self.sample.map(|sample| self.first + sample);
        if end.is_some_and(|end| self.last >= end) {
            return None;
        }
        let due = self.last + self.interval;
        self.last = end.map_or(due, |end| due.min(end)).max(Instant::now());
        self.stop.unless_stopped(tokio::time::sleep_until(self.last)).await?;
        self.stop.unless_stopped(poll).await
    }
}
