//! IAM access control for Amazon MSK, as the mechanism AWS_MSK_IAM or inside OAUTHBEARER.

mod choice;
mod http;
mod profile;
mod region;
mod sign;
mod source;

use std::sync::Arc;
use std::time::SystemTime;

use aws_credential_types::Credentials;

use self::region::region_in;
use self::source::Source;
use super::exchange::Exchange;
use super::mechanism::AWS_MSK_IAM;
use super::options::Options;
use super::renewal::CredentialCache;
use crate::error::{Error, Result};
use crate::properties::PropertyError;

/// Phrases in MSK's refusals, and what to do about each.
const REFUSALS: [(&str, &str); 5] = [
    ("access denied", "allow kafka-cluster:Connect on this cluster in the identity's IAM policy"),
    ("too many connects", "MSK limits the rate of new IAM connections: try again, or poll less often"),
    ("signature expired", "check this machine's clock"),
    ("hostname verification failed", "connect by the broker's own host name, not by an alias or a tunnel"),
    ("session too short", "renew the AWS credentials"),
];

pub(super) struct Iam {
    source: Arc<Source>,
    /// For a broker whose name does not give one.
    region: Option<String>,
    credentials: CredentialCache<Credentials>,
}

impl Iam {
    pub fn from_options(options: &mut Options) -> std::result::Result<Self, PropertyError> {
        options.take(&["jaas:awsDebugCreds", "jaas:awsMaxRetries", "jaas:awsMaxBackOffTimeMs"]);
        let (source, region) = choice::choose(options)?;
        Ok(Self { source: source.into(), region, credentials: CredentialCache::new() })
    }

    pub async fn log_in(&self, exchange: &mut Exchange<'_>, host: &str) -> Result<String> {
        let peer = exchange.peer();
        let region = region_in(host).or(self.region.as_deref()).ok_or_else(|| {
            Error::security(format!("cannot tell the AWS region of {peer} from its name"), "set AWS_REGION")
        })?;
        let fetch = || {
            let (source, region) = (self.source.clone(), region.to_owned());
            async move { source.lease(&region).await }
        };
        let credentials = self.credentials.get(fetch).await?;
        let refused = |words: &str| refusal(peer, &self.source, words);
        let outcome = if exchange.mechanism == AWS_MSK_IAM {
            let payload = sign::payload(&credentials, host, region, SystemTime::now())?;
            exchange.send(payload.to_string().into(), refused).await.map(drop)
        } else {
            exchange.send_bearer(&sign::bearer_token(&credentials, region, SystemTime::now())?, &[], refused).await
        };
        if outcome.is_err() {
            self.credentials.renew_soon().await;
        }
        outcome.map(|()| format!("with AWS credentials from {}", self.source))
    }
}

fn refusal(peer: &str, source: &Source, words: &str) -> Error {
    let message = format!("{peer} refused the AWS credentials from {source}");
    match REFUSALS.iter().find(|(phrase, _)| words.to_lowercase().contains(phrase)) {
        Some((phrase, hint)) => Error::security(format!("{message}: {phrase}"), *hint),
        None => {
            Error::security(message, "check that they are current, and that their policy allows kafka-cluster:Connect")
        }
    }
}
