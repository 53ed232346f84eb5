//! How connections are encrypted and authenticated. A setting that we can't honour is an error.
//! Only keys that no Kafka client reads are dropped, in `keys`.

mod keys;
mod sasl;
mod tls;

pub(crate) use sasl::Sasl;
pub(crate) use tls::Tls;

use crate::properties::{Properties, Property, PropertyError, is_sasl, is_security, is_tls};

#[derive(Default)]
pub(crate) struct Security {
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
}

impl std::fmt::Debug for Security {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.protocol())
    }
}

impl Security {
    /// Takes every security setting out of `properties`, and adds to `warnings` those that have no effect.
    pub fn from_properties(properties: &mut Properties, warnings: &mut Vec<String>) -> Result<Self, PropertyError> {
        keys::drop_unread(properties)?;
        let protocol = properties.take(&["security.protocol"]);
        let (encrypts, authenticates) = match protocol.as_ref().map(|one| (one, one.value().to_ascii_uppercase())) {
            None => (false, false),
            Some((property, name)) => match name.as_str() {
                "PLAINTEXT" => (false, false),
                "SSL" => (true, false),
                "SASL_PLAINTEXT" => (false, true),
                "SASL_SSL" => (true, true),
                _ => return Err(property.error("write PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")),
            },
        };
        // SASL goes first, since it may take TLS settings for an identity provider.
        let sasl = authenticates.then(|| Sasl::from_properties(properties)).transpose()?;
        let security = Self { tls: encrypts.then(|| Tls::from_properties(properties)).transpose()?, sasl };

        // Templates list every setting, most of them blank.
        let is_set = |property: &Property| !property.value().is_empty();
        let idle = properties.take_if(|name| (is_tls(name) && !encrypts) || (is_sasl(name) && !authenticates));
        let idle: Vec<Property> = idle.into_iter().filter(is_set).collect();
        match (idle.first(), protocol) {
            (Some(first), None) => {
                let error = first.error("security.protocol is not set, so this would have no effect");
                return Err(error.with_hint(
                    "set security.protocol to SSL, SASL_PLAINTEXT or SASL_SSL; or to PLAINTEXT if you mean that",
                ));
            }
            (Some(_), Some(_)) => {
                let names = kvouch_core::words::list(idle.iter().map(|property| &property.name));
                warnings.push(format!("security.protocol is {}, which makes no use of {names}", security.protocol()));
            }
            (None, _) => {}
        }
        match properties.take_if(is_security).into_iter().find(is_set) {
            Some(unknown) => Err(unknown.error("kvouch can't honour this security setting").with_hint("remove it")),
            None => Ok(security),
        }
    }

    pub fn protocol(&self) -> &'static str {
        match (&self.tls, &self.sasl) {
            (None, None) => "PLAINTEXT",
            (Some(_), None) => "SSL",
            (None, Some(_)) => "SASL_PLAINTEXT",
            (Some(_), Some(_)) => "SASL_SSL",
        }
    }
}
