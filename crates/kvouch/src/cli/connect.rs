//! The flags that say which cluster to talk to.

use std::time::Duration;

use clap::Args;
use kvouch_core::span::parse_positive_duration;
use kvouch_kafka::{Address, Settings};

use crate::exit::Failure;

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub struct ConnectArgs {
    /// One broker or more, with commas between
    #[arg(short, long, global = true, env = "KVOUCH_BOOTSTRAP_SERVER", value_name = "HOST:PORT")]
    bootstrap_server: Vec<String>,
    /// How long a broker has to answer [default: 10s]
    #[arg(long, global = true, env = "KVOUCH_TIMEOUT", value_name = "DURATION", value_parser = parse_positive_duration)]
    timeout: Option<Duration>,
}

/// A cluster, and what the output calls it.
pub struct Target {
    pub name: String,
    pub settings: Settings,
}

impl ConnectArgs {
    pub fn target(&self) -> Result<Target, Failure> {
        if self.bootstrap_server.is_empty() {
            return Err(Failure::bad_input("no cluster was named").hint("give a broker with -b HOST:PORT"));
        }
        let bootstrap = Address::parse_list(&self.bootstrap_server.join(",")).map_err(Failure::bad_input)?;
        let timeout = self.timeout.unwrap_or(Settings::DEFAULT_TIMEOUT);
        Ok(Target { name: "default".into(), settings: Settings { timeout, ..Settings::new(bootstrap) } })
    }
}
