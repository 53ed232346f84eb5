//! The flags that several commands of `kvouch recovery` share.

use clap::Args;
use kvouch_core::recovery::Actor;

use crate::flags::store::StoreArgs;

#[derive(Debug, Args)]
#[command(next_help_heading = "Where runs are kept")]
pub struct BackendArgs {
    #[command(flatten)]
    pub store: StoreArgs,
    /// Ask a running `kvouch serve`, in place of opening the store. The token is in KVOUCH_TOKEN, or in the file that a server on this machine has made
    #[arg(long, global = true, env = "KVOUCH_SERVER", hide_env_values = true, value_name = "URL")]
    pub server: Option<String>,
    /// Who does this, for the evidence; a server takes its token's name instead [default: the user's name]
    #[arg(long, global = true, env = "KVOUCH_BY", value_name = "NAME")]
    by: Option<String>,
}

impl BackendArgs {
    pub fn by(&self) -> Actor {
        let variable = |name| std::env::var(name).ok().filter(|name| !name.trim().is_empty());
        self.by
            .clone()
            .or_else(|| variable("USER"))
            .or_else(|| variable("LOGNAME"))
            .as_deref()
            .unwrap_or("unknown")
            .into()
    }
}

#[derive(Debug, Args)]
pub struct ActionArgs {
    pub run: String,
    /// For the evidence
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
}
