//! The flag that says where the store is.

use clap::Args;

use crate::config::BaseConfig;

#[derive(Args)]
pub struct StoreArgs {
    /// A SQLite file, or a postgres:// URL [default: kvouch.db]
    #[arg(long, global = true, env = "KVOUCH_STORE", hide_env_values = true, value_name = "PATH|URL")]
    store: Option<String>,
}

/// A URL may hold a password.
impl std::fmt::Debug for StoreArgs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("StoreArgs")
    }
}

impl StoreArgs {
    /// None if the store is a file that is not there, and no flag names it.
    pub fn existing(&self, config: &BaseConfig) -> Option<String> {
        let exists = |location: &String| location.contains("://") || std::path::Path::new(location).exists();
        self.store
            .clone()
            .or([self.location(config), config.beside(USUAL_STORE).display().to_string()].into_iter().find(exists))
    }

    pub fn location(&self, config: &BaseConfig) -> String {
        self.store.clone().or_else(|| config.store()).unwrap_or_else(|| USUAL_STORE.into())
    }
}

/// The store of a command that is given none.
pub const USUAL_STORE: &str = "kvouch.db";
