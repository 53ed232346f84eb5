//! IAM access control for Amazon MSK, as the mechanism AWS_MSK_IAM or inside OAUTHBEARER.

mod environment;
mod metadata;
mod profile;
mod sign;
mod source;
mod sts;

use std::sync::Arc;
use std::time::SystemTime;

use aws_credential_types::Credentials;

use self::environment::Environment;
use self::source::Source;
use super::exchange::Exchange;
use super::options::Options;
use super::renewal::Renewed;
use super::{AWS_MSK_IAM, failure};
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
    environment: Arc<Environment>,
    source: Arc<Source>,
    /// For a broker whose name does not give one.
    region: Option<String>,
    credentials: Renewed<Credentials>,
}

impl Iam {
    pub fn from_options(options: &mut Options) -> std::result::Result<Self, PropertyError> {
        options.take(&["jaas:awsDebugCreds", "jaas:awsMaxRetries", "jaas:awsMaxBackOffTimeMs"]);
        let environment = Environment::of_process();
        let (source, region) = source::choose(options, &environment)?;
        Ok(Self { environment: environment.into(), source: source.into(), region, credentials: Renewed::new() })
    }

    pub async fn log_in(&self, exchange: &mut Exchange<'_>, host: &str) -> Result<String> {
        let peer = exchange.peer();
        let region = region_in(host)
            .or(self.region.as_deref())
            .ok_or_else(|| failure(format!("cannot tell the AWS region of {peer} from its name"), "set AWS_REGION"))?;
        let fetch = || {
            let (source, environment, region) = (self.source.clone(), self.environment.clone(), region.to_owned());
            async move { source.lease(&environment, &region).await }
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
            self.credentials.doubt().await;
        }
        outcome.map(|()| format!("with AWS credentials from {}", self.source))
    }
}

fn refusal(peer: &str, source: &Source, words: &str) -> Error {
    let message = format!("{peer} refused the AWS credentials from {source}");
    match REFUSALS.iter().find(|(phrase, _)| words.to_lowercase().contains(phrase)) {
        Some((phrase, hint)) => failure(format!("{message}: {phrase}"), *hint),
        None => failure(message, "check that they are current, and that their policy allows kafka-cluster:Connect"),
    }
}

fn region_in(host: &str) -> Option<&str> {
    let host = host.trim_end_matches('.');
    let rest =
        [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"].iter().find_map(|suffix| host.strip_suffix(suffix))?;
    // A load balancer's name may have the region before its last label.
    rest.rsplit('.').take(2).find(|label| is_region(label))
}

/// A region becomes part of a host name, so it must be no more than a label.
fn is_region(text: &str) -> bool {
    let is_label = text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    is_label && text.matches('-').count() >= 2 && text.ends_with(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_read_from_a_brokers_name() {
        for (host, region) in [
            ("b-1.demo.abc123.c2.kafka.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("boot-x.c1.kafka-serverless.us-gov-west-1.amazonaws.com.", Some("us-gov-west-1")),
            ("b-2.demo.c3.kafka.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("kafka.eu-west-1.example.com", None),
            ("s3.amazonaws.com", None),
        ] {
            assert_eq!(region_in(host), region, "{host}");
        }
    }
}
