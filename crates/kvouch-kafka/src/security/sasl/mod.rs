//! SASL authentication: which mechanism the settings ask for, and logging in with it.
//!
//! No free text from a broker or a server is ever shown, since it may echo a secret in any encoding.

mod aws;
mod exchange;
mod http;
mod jaas;
mod mechanism;
mod oauth;
mod options;
mod password;
mod renewal;

use std::time::Duration;

use self::aws::Iam;
use self::exchange::Exchange;
use self::mechanism::{AWS_MSK_IAM, OAUTHBEARER};
use self::oauth::OAuth;
use self::options::{MODULE, Options, Setting};
use self::password::Login;
use crate::Address;
use crate::error::Result;
use crate::properties::{Properties, PropertyError};
use crate::wire::Connection;

const HANDLER_KEYS: [&str; 2] = ["sasl.login.callback.handler.class", "sasl.client.callback.handler.class"];
const IAM_BEARER_HANDLER: &str = "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";

/// The Java classes whose work we do ourselves.
const LOGIN_MODULES: [&str; 4] = [
    "org.apache.kafka.common.security.plain.PlainLoginModule",
    "org.apache.kafka.common.security.scram.ScramLoginModule",
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule",
    "software.amazon.msk.auth.iam.IAMLoginModule",
];
const PASSWORD_HANDLERS: [&str; 2] = [
    "org.apache.kafka.common.security.authenticator.SaslClientCallbackHandler",
    "org.apache.kafka.common.security.authenticator.AbstractLogin$DefaultLoginCallbackHandler",
];
const BEARER_HANDLERS: [&str; 5] = [
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
    "org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler",
    "org.apache.kafka.common.security.oauthbearer.internals.OAuthBearerSaslClientCallbackHandler",
    "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler",
    IAM_BEARER_HANDLER,
];
const IAM_HANDLERS: [&str; 1] = ["software.amazon.msk.auth.iam.IAMClientCallbackHandler"];

pub(crate) struct Sasl {
    mechanism: &'static str,
    proof: Proof,
}

enum Proof {
    Password(Login),
    Token(OAuth),
    Signature(Iam),
}

pub(crate) struct Session {
    /// Such as "SCRAM-SHA-512 as alice".
    pub description: String,
    /// How long the broker will honour the session.
    pub lifetime: Option<Duration>,
}

impl Sasl {
    /// Takes every SASL setting out of `properties`. A setting that is neither honoured nor harmless is an error.
    pub fn from_properties(properties: &mut Properties) -> std::result::Result<Self, PropertyError> {
        let mut options = Options::from_properties(properties)?;
        let mechanism = mechanism::parse(options.take(&["sasl.mechanism", "sasl.mechanisms"]))?;
        // Java takes either password module for either mechanism.
        let (modules, known_handlers): (&[&str], &[&str]) = match mechanism {
            OAUTHBEARER => (&LOGIN_MODULES[2..3], &BEARER_HANDLERS),
            AWS_MSK_IAM => (&LOGIN_MODULES[3..], &IAM_HANDLERS),
            _ => (&LOGIN_MODULES[..2], &PASSWORD_HANDLERS),
        };
        let handlers: Vec<Setting> = HANDLER_KEYS.iter().filter_map(|key| options.take(&[key])).collect();
        options.take(&[MODULE]).iter().try_for_each(|module| check_class(module, modules, mechanism))?;
        handlers.iter().try_for_each(|handler| check_class(handler, known_handlers, mechanism))?;

        let signs =
            mechanism == AWS_MSK_IAM || handlers.iter().any(|handler| handler.value.ends_with(IAM_BEARER_HANDLER));
        let proof = match mechanism {
            _ if signs => Proof::Signature(Iam::from_options(&mut options)?),
            OAUTHBEARER => Proof::Token(OAuth::from_options(&mut options)?),
            _ => Proof::Password(Login::from_options(&mut options, mechanism)?),
        };
        options.finish(mechanism)?;
        Ok(Self { mechanism, proof })
    }

    pub async fn authenticate(&self, connection: &Connection, address: &Address) -> Result<Session> {
        let mut exchange = Exchange::start(connection, self.mechanism).await?;
        let identity = match &self.proof {
            Proof::Password(login) => login.log_in(&mut exchange).await?,
            Proof::Token(oauth) => oauth.log_in(&mut exchange).await?,
            Proof::Signature(iam) => iam.log_in(&mut exchange, &address.host).await?,
        };
        let description = format!("{} {identity}", self.mechanism);
        tracing::debug!("logged in to {} by {description}", connection.peer);
        Ok(Session { description, lifetime: exchange.lifetime })
    }
}

fn check_class(class: &Setting, known: &[&str], mechanism: &str) -> std::result::Result<(), PropertyError> {
    // Connectors and cloud runtimes move Kafka's classes under a prefix of their own.
    if known
        .iter()
        .any(|name| class.value.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')))
    {
        return Ok(());
    }
    let cause = if class.value.ends_with("Krb5LoginModule") {
        "kvouch does not support Kerberos (GSSAPI)".into()
    } else {
        format!("kvouch can't run Java code, and does not know this class for {mechanism}")
    };
    Err(class.error(cause).with_hint(format!("with {mechanism} it stands in for: {}", known.join(" "))))
}
