//! Chooses one source of AWS credentials at the start, so that a failure never changes who we are.

use aws_config::web_identity_token::StaticConfiguration;
use aws_credential_types::Credentials;

use super::profile::{self, Profile};
use super::region::is_region;
use super::source::{NO_CREDENTIALS_HINT, Role, Source};
use crate::properties::PropertyError;
use crate::security::sasl::options::Options;

const SESSION_NAME: &str = "kvouch";

/// Also returns the configured region.
pub(super) fn choose(options: &mut Options) -> Result<(Source, Option<String>), PropertyError> {
    // We never fall back from a named source, which is what `false` asks for.
    options.take(&["jaas:awsAddDefaultProviders"]);
    let in_jaas = options.value(&["jaas:awsProfileName"]);
    let name = in_jaas.clone().or(variable("AWS_PROFILE")).unwrap_or("default".into());
    let in_profile = || Some(profile::load_all().ok()?.get_profile(&name)?.get("region")?.to_owned());
    let region = variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION")).or_else(in_profile);
    let sts_region = options.value(&["jaas:awsStsRegion"]);
    if region.iter().chain(&sts_region).any(|region| !is_region(region)) {
        return Err(PropertyError::new("the AWS region is malformed").with_hint("write it as in eu-west-1"));
    }
    let role = options.value(&["jaas:awsRoleArn"]).map(|arn| Role {
        arn,
        session: options.value(&["jaas:awsRoleSessionName"]).unwrap_or(SESSION_NAME.into()),
        external_id: options.value(&["jaas:awsRoleExternalId"]),
        region: sts_region,
    });
    let base = match role.as_ref().and_then(|_| options.take(&["jaas:awsRoleAccessKeyId"])) {
        Some(id) => {
            let secret = options.value(&["jaas:awsRoleSecretAccessKey"]);
            let secret = secret.ok_or_else(|| id.error("awsRoleSecretAccessKey is not set"))?;
            keys(id.value, secret, options.value(&["jaas:awsRoleSessionToken"]), "sasl.jaas.config")
        }
        None if in_jaas.is_some() => Source::Profile(Profile::require(&profile::load_all()?, &name)?),
        None => by_default(&name)?,
    };
    match role {
        Some(role) => Ok((Source::Assumed(role, base.into()), region)),
        None => Ok((base, region)),
    }
}

/// In the order of AWS's Java SDK, which Kafka's clients use. The Rust SDK puts profiles before a web identity.
fn by_default(profile_name: &str) -> Result<Source, PropertyError> {
    match (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")) {
        (Some(id), Some(secret)) => return Ok(keys(id, secret, variable("AWS_SESSION_TOKEN"), "the environment")),
        (None, None) => {}
        _ => {
            let message = "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set";
            return Err(PropertyError::new(message).with_hint("set both"));
        }
    }
    if let (Some(file), Some(role_arn)) = (variable("AWS_WEB_IDENTITY_TOKEN_FILE"), variable("AWS_ROLE_ARN")) {
        let session_name = variable("AWS_ROLE_SESSION_NAME").unwrap_or(SESSION_NAME.into());
        return Ok(Source::WebIdentity(StaticConfiguration {
            web_identity_token_file: file.into(),
            role_arn,
            session_name,
        }));
    }
    let profiles = profile::load_all()?;
    if profile_name != "default" {
        Profile::require(&profiles, profile_name).map(Source::Profile)
    } else if let Some(profile) = Profile::find(&profiles, profile_name)? {
        Ok(Source::Profile(profile))
    } else if variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
        .or(variable("AWS_CONTAINER_CREDENTIALS_FULL_URI"))
        .is_some()
    {
        Ok(Source::Container)
    } else if variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        let message = "found no AWS credentials, and AWS_EC2_METADATA_DISABLED rules out the instance's own";
        Err(PropertyError::new(message).with_hint(NO_CREDENTIALS_HINT))
    } else {
        Ok(Source::Instance)
    }
}

fn keys(id: String, secret: String, token: Option<String>, place: &'static str) -> Source {
    Source::Keys(Credentials::new(id, secret, token, None, "kvouch"), place)
}

/// A blank variable counts as unset.
fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}
