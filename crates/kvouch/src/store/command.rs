//! `kvouch store`.

use std::io::Write;

use clap::{Args, Subcommand};
use kvouch_engine::Clock;
use kvouch_engine::recovery::Secret;
use kvouch_store::Store;
use schemars::JsonSchema;
use serde::Serialize;

use crate::console::{Console, Format};
use crate::display::printable;
use crate::exit::{Exit, Failure};
use crate::flags::store::StoreArgs;
use crate::recovery::config::RecoveryConfig;

#[derive(Debug, Args)]
pub struct CopyArgs {
    #[command(subcommand)]
    command: StoreCommand,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(Subcommand)]
enum StoreCommand {
    /// Copy the store into an empty PostgreSQL database, or a new SQLite file. Stop its server first
    Copy {
        #[arg(env = "KVOUCH_STORE_TO", hide_env_values = true, value_name = "PATH|URL")]
        to: String,
    },
    /// Write the store as of one moment to a new SQLite file, also while its servers run
    Backup { file: String },
}

/// A URL may hold a password.
impl std::fmt::Debug for StoreCommand {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("StoreCommand")
    }
}

/// A copy or backup of a store.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "StoreCopy")]
pub struct CopiedJson<'a> {
    r#type: &'static str,
    from: &'a str,
    to: &'a str,
    /// How many were copied.
    rows: u64,
}

impl CopyArgs {
    pub async fn run(self, config: &RecoveryConfig, console: &mut Console) -> Result<Exit, Failure> {
        let location = self.store.location(&config.base);
        let source = Store::open_existing(&location).await?;
        let (target, rows) = match &self.command {
            StoreCommand::Backup { file } if file.contains("://") => {
                return Err(Failure::bad_input("a backup is a file").hint("use `kvouch store copy` to fill a database"));
            }
            StoreCommand::Backup { file } => source.back_up_to(file).await?,
            StoreCommand::Copy { to } => source.copy_to(to).await?,
        };
        let from = source.name();
        match console.format {
            Format::Json => console.json_lines([CopiedJson { r#type: "store_copy", from, to: &target, rows }])?,
            Format::Table => console
                .write(|out| writeln!(out, "copied {rows} rows from {} to {}", printable(from), printable(&target)))?,
        }
        if matches!(self.command, StoreCommand::Copy { .. }) && source.has_a_server(Clock::default().now()).await? {
            console.warn(&format!("a server has used {from} just now: what it stores from here on is not in the copy"));
        }
        if let Secret::Kept(file) = config.secret(&location)?
            && file.exists()
        {
            console.warn(&format!(
                "recovery runs also need the secret in {}, which is not copied: give it as `key_hash_secret`",
                file.display()
            ));
        }
        Ok(Exit::Holds)
    }
}
