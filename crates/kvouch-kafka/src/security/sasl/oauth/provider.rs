//! OAuth's client credentials grant (RFC 6749, 4.4).

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use reqwest::Method;
use serde_json::Value;

use super::token::Token;
use crate::error::Result;
use crate::properties::PropertyError;
use crate::security::sasl::http::{Endpoint, parse_url};
use crate::security::sasl::options::{Options, Setting};
use crate::security::sasl::renewal::Lease;

/// In the spellings of Kafka 4.1, librdkafka, earlier Kafka and Strimzi.
const ID: [&str; 4] = [
    "sasl.oauthbearer.client.credentials.client.id",
    "sasl.oauthbearer.client.id",
    "jaas:clientId",
    "jaas:oauth.client.id",
];
const SECRET: [&str; 4] = [
    "sasl.oauthbearer.client.credentials.client.secret",
    "sasl.oauthbearer.client.secret",
    "jaas:clientSecret",
    "jaas:oauth.client.secret",
];
const CA: [&str; 3] = ["https.ca.location", "jaas:ssl.truststore.location", "jaas:oauth.ssl.truststore.location"];
/// For a token that does not say when it ends.
const ASSUMED_LIFE: Duration = Duration::from_secs(60);

pub(super) struct Provider {
    endpoint: Endpoint,
    id: String,
    secret: String,
    form: Vec<(&'static str, String)>,
    longest_life: Option<Duration>,
}

impl Provider {
    pub fn from_options(url: &Setting, options: &mut Options) -> std::result::Result<Self, PropertyError> {
        let address = parse_url(&url.value).map_err(|cause| url.error(cause))?;
        if let Some(inline) = options.take(&["https.ca.pem"]) {
            return Err(inline.error("kvouch can't honour this").with_hint("name a PEM file in https.ca.location"));
        }
        // The type of a store is told from its content.
        options.take(&["jaas:ssl.truststore.type", "jaas:oauth.ssl.truststore.type"]);
        let ca = options.take(&CA).filter(|ca| ca.value != "probe").and_then(Setting::into_property);
        let encodes = options.take(&["sasl.oauthbearer.header.urlencode"]).map(|one| one.flag()).transpose()?;
        let mut required = |names: [&str; 4], what: &str| match options.value(&names) {
            Some(value) if encodes == Some(true) => Ok(form_urlencoded::byte_serialize(value.as_bytes()).collect()),
            Some(value) => Ok(value),
            None => Err(url
                .error(format!("kvouch gets tokens by client credentials only, and the {what} is not set"))
                .with_hint(format!("set {}", names[0]))),
        };
        let (id, secret) = (required(ID, "client id")?, required(SECRET, "client secret")?);
        let mut form = vec![("grant_type", "client_credentials".to_owned())];
        form.extend(
            options.value(&["sasl.oauthbearer.scope", "jaas:scope", "jaas:oauth.scope"]).map(|one| ("scope", one)),
        );
        form.extend(options.value(&["jaas:oauth.audience"]).map(|one| ("audience", one)));
        let longest_life = options.take(&["jaas:oauth.max.token.expiry.seconds"]).map(|setting| {
            setting.value.parse().map(Duration::from_secs).map_err(|_| setting.error("write a number of seconds"))
        });
        let endpoint = Endpoint::new("the token endpoint", address, ca.as_ref())?;
        Ok(Self { endpoint, id, secret, form, longest_life: longest_life.transpose()? })
    }

    pub fn name(&self) -> &str {
        &self.endpoint.name
    }

    pub async fn fetch(self: Arc<Self>) -> Result<Lease<Token>> {
        let Self { endpoint, id, secret, form, longest_life } = &*self;
        let request = endpoint.request(Method::POST, endpoint.url.clone()).header("accept", "application/json");
        let reply = endpoint.send(request.basic_auth(id, Some(secret)).form(form)).await?;
        let body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
        if !reply.status.is_success() {
            let hint = "check the client id, the client secret and the scope";
            return Err(endpoint.refusal(&reply, body["error"].as_str(), &[secret], hint));
        }
        let token = body["access_token"].as_str().and_then(Token::new);
        let token = token.ok_or_else(|| endpoint.malformed("holds no access token"))?;
        // Some providers send the number as a string.
        let stated = body["expires_in"].as_u64().or_else(|| body["expires_in"].as_str()?.parse().ok());
        let claimed =
            token.expiry().and_then(|end| SystemTime::try_from(end).ok()?.duration_since(SystemTime::now()).ok());
        let life = [stated.map(Duration::from_secs), claimed, *longest_life].into_iter().flatten().min();
        tracing::debug!("got a token from {}", endpoint.name);
        Ok(Lease::new(token, life.unwrap_or(ASSUMED_LIFE)))
    }
}
