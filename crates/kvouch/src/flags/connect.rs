//! The flags that say which cluster to talk to, and where the config is.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use kvouch_core::span::parse_positive_duration;
use kvouch_core::words;
use kvouch_kafka::{Address, Properties, Settings};

use crate::config::{BaseConfig, ClusterConfig, UNNAMED_CLUSTER};
use crate::console::warn;
use crate::exit::Failure;

const NO_BROKER: &str = "give a broker with -b HOST:PORT, or a --config that lists one";

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Cluster")]
pub struct ConnectArgs {
    /// One broker or more, with commas between
    #[arg(short, long, global = true, env = "KVOUCH_BOOTSTRAP_SERVER", value_name = "HOST:PORT")]
    bootstrap_server: Vec<String>,
    /// A client.properties, in Java's or librdkafka's spelling
    #[arg(short = 'F', long, global = true, env = "KVOUCH_COMMAND_CONFIG", value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// One client property, which beats the file's; may be repeated
    #[arg(short = 'X', global = true, value_name = "KEY=VALUE")]
    property: Vec<String>,
    /// A kvouch.yaml; flags and KVOUCH_* variables beat it
    #[arg(long, global = true, env = "KVOUCH_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which of the config's clusters
    #[arg(long, global = true, env = "KVOUCH_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    /// How long a broker has to answer [default: 10s]
    #[arg(long, global = true, env = "KVOUCH_TIMEOUT", value_name = "DURATION", value_parser = parse_positive_duration)]
    timeout: Option<Duration>,
}

/// The flags for a second cluster. It takes no setting from the first's, whose credentials must not be sent to it.
pub struct OtherCluster {
    /// The prefix of its flags, such as "target" in `--target-bootstrap-server`.
    pub role: &'static str,
    pub bootstrap_server: Vec<String>,
    pub command_config: Option<PathBuf>,
    pub property: Vec<String>,
    pub cluster: Option<String>,
}

impl OtherCluster {
    pub fn is_given(&self) -> bool {
        self.command_config.is_some()
            || !self.property.is_empty()
            || !self.bootstrap_server.is_empty()
            || self.cluster.is_some()
    }
}

/// A cluster, and what the output calls it.
pub struct Target {
    pub name: String,
    pub settings: Settings,
}

impl Target {
    /// Fails if `-b` is none of the config's clusters. It may be one of them under another address, and `what` would be lost.
    pub fn require_configured(&self, config: &BaseConfig, what: &str) -> Result<(), Failure> {
        if config.clusters.is_empty() || config.clusters.contains_key(&self.name) {
            return Ok(());
        }
        Err(Failure::bad_input(format!("no cluster of the config lists that broker, so its {what} would not apply"))
            .hint(format!(
                "add --cluster with one of {}; for another cluster, leave out the config",
                words::list_all(config.clusters.keys())
            )))
    }
}

impl ConnectArgs {
    pub fn config_path(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    pub fn cluster_name(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    /// Every cluster of the config, unless the flags choose one.
    pub fn targets(&self, config: &BaseConfig) -> Result<Vec<Target>, Failure> {
        if self.names_a_cluster() || config.clusters.len() < 2 {
            return Ok(vec![self.target(config)?]);
        }
        // One cluster's credentials must not be sent to another.
        if self.command_config.is_some() || !self.property.is_empty() {
            return Err(Failure::bad_input("-F and -X are for one cluster, and the config has several")
                .hint("use each cluster's properties_file"));
        }
        config.clusters.iter().map(|(name, cluster)| self.settings_for(config, name, Some(cluster), None)).collect()
    }

    pub fn target(&self, config: &BaseConfig) -> Result<Target, Failure> {
        let given = self.addresses()?;
        let (name, cluster) = self.choose(config, given.as_deref())?;
        self.settings_for(config, name, cluster, given)
    }

    /// The cluster that a contract names or, if it names none, the one that the flags choose.
    pub fn named(&self, config: &BaseConfig, name: Option<&str>) -> Result<Target, Failure> {
        let Some(name) = name else { return self.target(config) };
        if let Some(flagged) = self.cluster_name().filter(|flagged| *flagged != name) {
            return Err(Failure::bad_input(format!("--cluster is {flagged}, and the contract's cluster is {name}")));
        }
        if !config.clusters.is_empty() && !config.clusters.contains_key(name) {
            return Err(Failure::bad_input(format!("there is no cluster {name:?}"))
                .hint(format!("the config has {}", words::list_all(config.clusters.keys()))));
        }
        self.settings_for(config, name, config.clusters.get(name), self.addresses()?)
    }

    /// The flags with which another command reaches one of the `targets`, from any folder. -X may hold a secret.
    pub fn flags_for(&self, config: &BaseConfig, name: &str) -> Result<Vec<String>, Failure> {
        let absolute = |path: &PathBuf| std::path::absolute(path).as_ref().unwrap_or(path).display().to_string();
        let listed = |addresses: Vec<Address>| addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(",");
        let flags = [
            ("--config", self.config.as_ref().map(absolute)),
            ("--cluster", (self.cluster.is_some() || config.clusters.contains_key(name)).then(|| name.into())),
            ("-b", self.addresses()?.map(listed)),
            ("-F", self.command_config.as_ref().map(absolute)),
        ];
        Ok(flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten().collect())
    }

    pub fn names_a_cluster(&self) -> bool {
        self.cluster.is_some() || !self.bootstrap_server.is_empty()
    }

    /// One of the config's clusters, as if `--cluster` had named it.
    pub fn with_flags(&self, config: &BaseConfig, name: &str) -> Result<Target, Failure> {
        self.settings_for(config, name, config.clusters.get(name), None)
    }

    /// One of the config's clusters, without the flags that are meant for another.
    pub fn configured(&self, config: &BaseConfig, name: &str) -> Result<Target, Failure> {
        Self { timeout: self.timeout, ..Self::default() }.with_flags(config, name)
    }

    /// Returns None if the flags name no second cluster.
    pub fn other(&self, config: &BaseConfig, flags: OtherCluster) -> Result<Option<Target>, Failure> {
        if !flags.is_given() {
            return Ok(None);
        }
        let OtherCluster { role, bootstrap_server, command_config, property, cluster } = flags;
        let other = Self { bootstrap_server, command_config, property, cluster, config: None, timeout: self.timeout };
        let given = other.addresses()?;
        let (name, cluster) = match config.clusters.iter().find(|(_, cluster)| cluster.lists_any(given.as_deref())) {
            _ if other.cluster.is_some() => other.choose(config, None)?,
            Some((name, cluster)) => (name.as_str(), Some(cluster)),
            None => (role, None),
        };
        let target = other.settings_for(config, name, cluster, given);
        target.map(Some).map_err(|failure| {
            failure
                .about(&format!("the {role}"))
                .hint_instead(NO_BROKER, &format!("give a broker with --{role}-bootstrap-server"))
        })
    }

    fn addresses(&self) -> Result<Option<Vec<Address>>, Failure> {
        let list = (!self.bootstrap_server.is_empty()).then(|| Address::parse_list(&self.bootstrap_server.join(",")));
        list.transpose().map_err(Failure::bad_input)
    }

    fn settings_for(
        &self,
        config: &BaseConfig,
        name: &str,
        cluster: Option<&ClusterConfig>,
        given: Option<Vec<Address>>,
    ) -> Result<Target, Failure> {
        let mut properties = cluster.map(|cluster| cluster.properties(&config.path)).transpose()?.unwrap_or_default();
        self.add_properties(&mut properties)?;
        let mut settings = Settings::from_properties(properties)?;
        settings.bootstrap = given.unwrap_or(settings.bootstrap);
        if settings.bootstrap.is_empty() {
            return Err(Failure::bad_input("no cluster was named").hint(NO_BROKER));
        }
        settings.timeout = self.timeout.or(cluster.and_then(ClusterConfig::timeout)).unwrap_or(settings.timeout);
        settings.warnings.iter().for_each(|warning| warn(warning));
        Ok(Target { name: name.into(), settings })
    }

    fn add_properties(&self, properties: &mut Properties) -> Result<(), Failure> {
        if let Some(path) = &self.command_config {
            properties.add_file(path)?;
        }
        for property in &self.property {
            // The text is not quoted back, since it may be a password.
            let (name, value) = property
                .split_once('=')
                .filter(|(name, _)| name.trim().chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)))
                .ok_or_else(|| Failure::bad_input("-X takes KEY=VALUE"))?;
            properties.add(name, value, "-X".into(), None);
        }
        Ok(())
    }

    /// Without `--cluster`: the config's only cluster, or the one that lists a broker that was given.
    fn choose<'a>(
        &'a self,
        config: &'a BaseConfig,
        given: Option<&[Address]>,
    ) -> Result<(&'a str, Option<&'a ClusterConfig>), Failure> {
        let known = || format!("the config has {}", words::list_all(config.clusters.keys()));
        if let Some(name) = self.cluster_name() {
            return match config.clusters.get(name) {
                None if !config.clusters.is_empty() => {
                    Err(Failure::bad_input(format!("there is no cluster {name:?}")).hint(known()))
                }
                cluster => Ok((name, cluster)),
            };
        }
        match config.clusters.iter().find(|(_, cluster)| config.clusters.len() == 1 || cluster.lists_any(given)) {
            Some((name, cluster)) => Ok((name, Some(cluster))),
            None if given.is_some() || config.clusters.is_empty() => Ok((UNNAMED_CLUSTER, None)),
            None => Err(Failure::bad_input("choose a cluster with --cluster").hint(known())),
        }
    }
}
