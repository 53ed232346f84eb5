//! Where a cluster is, and how to connect to it.

use std::time::Duration;

use crate::Address;
use crate::properties::{Properties, PropertyError, is_security};
use crate::security::Security;

const BOOTSTRAP_KEYS: [&str; 2] = ["bootstrap.servers", "metadata.broker.list"];

#[derive(Debug)]
pub struct Settings {
    pub bootstrap: Vec<Address>,
    /// How long a broker has to connect, and to answer each request.
    pub timeout: Duration,
    /// What the user should know of these settings.
    pub warnings: Vec<String>,
    pub(crate) client_id: String,
    pub(crate) security: Security,
}

impl Settings {
    /// Reads every key and certificate, and connects to nothing. Settings for producers, consumers and tuning are passed
    /// over, so that an application's own file can be used.
    pub fn from_properties(mut properties: Properties) -> Result<Self, PropertyError> {
        let is_used = |name: &str| is_security(name) || BOOTSTRAP_KEYS.contains(&name) || name == "client.id";
        properties.check_encoding(|name| is_used(name) || name == "https.ca.location")?;
        properties.resolve_references(is_used)?;
        let bootstrap = properties.take(&BOOTSTRAP_KEYS).filter(|one| !one.value().is_empty());
        let bootstrap =
            bootstrap.map(|one| Address::parse_list(one.value()).map_err(|error| one.error(error))).transpose()?;
        let mut warnings = Vec::new();
        Ok(Self {
            bootstrap: bootstrap.unwrap_or_default(),
            timeout: Duration::from_secs(10),
            client_id: properties.take(&["client.id"]).map_or_else(|| "kvouch".into(), |one| one.value().into()),
            security: Security::from_properties(&mut properties, &mut warnings)?,
            warnings,
        })
    }
}
