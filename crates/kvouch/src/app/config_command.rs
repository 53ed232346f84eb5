//! `kvouch config`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use kvouch_core::words::counted;
use kvouch_kafka::Settings;
use schemars::JsonSchema;
use serde::Serialize;

use super::config::Config;
use crate::console::{Console, Format};
use crate::display::printable;
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;
use crate::http::tls::tls_acceptor;
use crate::notify::config::{receivers, route_warnings};

#[derive(Debug, Subcommand)]
pub enum ConfigCommand {
    /// Check a config file, without connecting to anything
    Check {
        /// [default: the file given with --config, else kvouch.yaml]
        file: Option<PathBuf>,
    },
    /// Print the config file's JSON Schema, for editors
    Schema,
}

/// A config file that is valid.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ConfigCheck")]
pub struct CheckJson<'a> {
    r#type: &'static str,
    /// Its path.
    file: &'a str,
    /// How many it has.
    clusters: usize,
    /// How many it has.
    slas: usize,
    warnings: &'a [String],
}

impl ConfigCommand {
    pub fn run(self, connect: &ConnectArgs, console: &mut Console) -> Result<Exit, Failure> {
        match self {
            Self::Schema => console.write(|out| writeln!(out, "{:#}", schemars::schema_for!(Config).as_value()))?,
            Self::Check { file } => {
                check(file.as_deref().or(connect.config_path()).unwrap_or(Path::new("kvouch.yaml")), console)?
            }
        }
        Ok(Exit::Holds)
    }
}

fn check(path: &Path, console: &mut Console) -> Result<(), Failure> {
    let config = Config::load(path)?;
    let mut warnings = config.slas.warnings();
    for cluster in config.base.clusters.values() {
        warnings.extend(Settings::from_properties(cluster.properties(path)?)?.warnings);
    }
    if config.share.is_some() && config.base.store().is_some_and(|store| !store.contains("://")) {
        warnings.push("`share` needs a PostgreSQL store, and `store` is a file".into());
    }
    warnings.extend(route_warnings(&receivers(config.notify(), &config.base)?));
    config.recovery().sign_off().key()?;
    config.auth.tokens(|_| None)?;
    config
        .tls_files()
        .map(|(certificate, key)| tls_acceptor(&certificate, &key))
        .transpose()
        .map_err(Failure::bad_input)?;
    warnings.iter().for_each(|warning| console.warn(warning));
    let (file, clusters, slas) = (path.to_string_lossy(), config.base.clusters.len(), config.slas.0.len());
    match console.format {
        Format::Json => {
            console.json_lines([CheckJson { r#type: "config", file: &file, clusters, slas, warnings: &warnings }])
        }
        Format::Table => console.write(|out| {
            writeln!(
                out,
                "{} is valid: {}, {}, {}",
                printable(&file),
                counted(clusters as u64, "cluster"),
                counted(slas as u64, "SLA"),
                counted(config.notify().len() as u64, "receiver")
            )
        }),
    }
}
