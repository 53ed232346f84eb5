//! The SASL settings and the options inside `sasl.jaas.config`, as one list in which the later wins.

use std::fmt::Display;

use super::jaas;
use crate::properties::{Properties, Property, PropertyError, is_sasl};

const JAAS: &str = "sasl.jaas.config";
/// The name under which the class in `sasl.jaas.config` is listed. Its options are listed as `jaas:NAME`.
pub(super) const MODULE: &str = "jaas module";

/// Tuning, a broker's own settings, and settings that only act together with one that we refuse.
const HARMLESS_PREFIXES: [&str; 5] = [
    "sasl.login.refresh.",
    "sasl.kerberos.",
    "sasl.oauthbearer.jwks.",
    "sasl.oauthbearer.expected.",
    "sasl.oauthbearer.assertion.claim.",
];
const HARMLESS: [&str; 5] = [
    "sasl.oauthbearer.assertion.algorithm",
    "sasl.oauthbearer.clock.skew.seconds",
    "sasl.oauthbearer.scope.claim.name",
    "sasl.oauthbearer.sub.claim.name",
    "jaas:serviceName",
];
/// Settings that are harmless at these values, whatever the mechanism.
const DEFAULTS: [(&str, &[&str]); 8] = [
    ("enable.sasl.oauthbearer.unsecure.jwt", &["false"]),
    ("sasl.oauthbearer.method", &["default", "oidc"]),
    ("sasl.oauthbearer.grant.type", &["client_credentials"]),
    ("sasl.oauthbearer.header.urlencode", &["false"]),
    ("sasl.oauthbearer.metadata.authentication.type", &["none"]),
    (
        "sasl.oauthbearer.jwt.validator.class",
        &[
            "org.apache.kafka.common.security.oauthbearer.DefaultJwtValidator",
            "org.apache.kafka.common.security.oauthbearer.ClientJwtValidator",
        ],
    ),
    (
        "sasl.oauthbearer.jwt.retriever.class",
        &[
            "org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever",
            "org.apache.kafka.common.security.oauthbearer.ClientCredentialsJwtRetriever",
            "org.apache.kafka.common.security.oauthbearer.FileJwtRetriever",
        ],
    ),
    (
        "sasl.login.class",
        &[
            "org.apache.kafka.common.security.authenticator.DefaultLogin",
            "org.apache.kafka.common.security.oauthbearer.internals.OAuthBearerRefreshingLogin",
        ],
    ),
];

/// A setting has no `Debug`, since any value may be a secret.
pub(super) struct Setting {
    pub name: String,
    pub value: String,
    source: Property,
}

impl Setting {
    pub fn error(&self, cause: impl Display) -> PropertyError {
        match self.name.strip_prefix("jaas:") {
            Some(option) => self.source.error(format!("option {option}: {cause}")),
            None => self.source.error(cause),
        }
    }

    /// Why a secret may not have been read as its author meant it.
    pub fn misreading(&self) -> Option<&'static str> {
        const NOT_ASCII: &str = "it has a letter beyond ASCII, and was read as UTF-8. Java's tools read such a file as \
            Latin-1, so one of them may have set another password; a \\uXXXX escape means the same to both";
        self.source.backslash_rule.or((!self.value.is_ascii()).then_some(NOT_ASCII))
    }

    pub fn flag(&self) -> Result<bool, PropertyError> {
        self.value.to_ascii_lowercase().parse().map_err(|_| self.error("write true or false"))
    }

    /// For code that takes a [`Property`].
    pub fn into_property(self) -> Option<Property> {
        let Some(option) = self.name.strip_prefix("jaas:") else { return Some(self.source) };
        let mut alone = Properties::default();
        alone.add(option, &self.value, format!("{:?}", self.source), None);
        alone.take_if(|_| true).pop()
    }
}

pub(super) struct Options(Vec<Setting>);

impl Options {
    pub fn from_properties(properties: &mut Properties) -> Result<Self, PropertyError> {
        let mut settings: Vec<Setting> = Vec::new();
        for source in properties.take_effective(|name| is_sasl(name) || name.starts_with("https.ca.")) {
            if source.name != JAAS {
                settings.push(Setting { name: source.name.clone(), value: source.value().into(), source });
                continue;
            }
            let entry = jaas::parse(source.value()).map_err(|cause| {
                source.error(cause).with_hint(r#"write it as: CLASS required name="value" name="value";"#)
            })?;
            let options = entry.options.into_iter().map(|(name, value)| (format!("jaas:{name}"), value));
            let all = [(MODULE.into(), entry.module)].into_iter().chain(options).filter(|(_, value)| !value.is_empty());
            settings.extend(all.map(|(name, value)| Setting { name, value, source: source.clone() }));
        }
        Ok(Self(settings))
    }

    /// Removes a setting under all its `names`, and returns the one that counts. It is never blank.
    pub fn take(&mut self, names: &[&str]) -> Option<Setting> {
        self.take_if(|name| names.contains(&name)).pop()
    }

    pub fn value(&mut self, names: &[&str]) -> Option<String> {
        self.take(names).map(|setting| setting.value)
    }

    pub fn take_if(&mut self, wanted: impl Fn(&str) -> bool) -> Vec<Setting> {
        self.0.extract_if(.., |setting| wanted(&setting.name)).collect()
    }

    /// Whatever nobody took must be harmless.
    pub fn finish(&self, mechanism: &str) -> Result<(), PropertyError> {
        match self.0.iter().find(|setting| !is_harmless(setting)) {
            Some(setting) => Err(setting
                .error(format!("kvouch can't honour this security setting with {mechanism}"))
                .with_hint("check its spelling, or remove it; docs/reference/connections.md lists the settings of each mechanism")),
            None => Ok(()),
        }
    }
}

fn is_harmless(Setting { name, value, .. }: &Setting) -> bool {
    let at_default =
        |(key, values): &(&str, &[&str])| key == name && values.iter().any(|one| one.eq_ignore_ascii_case(value));
    HARMLESS.contains(&name.as_str())
        || HARMLESS_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || (name.starts_with("sasl.login.") && name.ends_with(".ms"))
        || name.starts_with("https.ca.")
        || DEFAULTS.iter().any(at_default)
}
