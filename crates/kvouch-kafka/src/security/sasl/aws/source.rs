//! Where AWS credentials come from. One source is chosen at the start, so a failure never changes who we are.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;

use super::environment::Environment;
use super::profile::{self, Profile};
use super::sts::Role;
use super::{is_region, metadata};
use crate::error::Result;
use crate::properties::PropertyError;
use crate::security::sasl::failure;
use crate::security::sasl::options::Options;
use crate::security::sasl::renewal::{Lease, system_time};

/// Keys that state no end are read again this often, since a tool may rewrite their file.
const UNSTATED_LIFE: Duration = Duration::from_secs(60);
const MOST_CHAINED_PROFILES: usize = 8;
const EXPORT_HINT: &str = "run `aws configure export-credentials --format env`, and set the variables that it prints";

type Chosen<T> = std::result::Result<T, PropertyError>;

pub(super) enum Source {
    Keys(Credentials, &'static str),
    Profile(String),
    WebIdentity(Role, PathBuf),
    Assumed(Role, Box<Source>),
    Container,
    Instance,
}

/// Also returns the configured region.
pub(super) fn choose(options: &mut Options, environment: &Environment) -> Chosen<(Source, Option<String>)> {
    // We never fall back from a named source, which is what `false` asks for.
    options.take(&["jaas:awsAddDefaultProviders"]);
    let in_jaas = options.value(&["jaas:awsProfileName"]);
    let named = in_jaas.as_deref().or(environment.get(&["AWS_PROFILE"]));
    let profile = profile::load(named.unwrap_or("default"), environment).ok().flatten().unwrap_or_default();
    let region = environment.get(&["AWS_REGION", "AWS_DEFAULT_REGION"]).or(profile.get("region").map(String::as_str));
    let sts_region = options.value(&["jaas:awsStsRegion"]);
    if region.iter().copied().chain(sts_region.as_deref()).any(|region| !is_region(region)) {
        return Err(PropertyError::new("the AWS region is malformed").with_hint("write it as in eu-west-1"));
    }
    let role = options.value(&["jaas:awsRoleArn"]).map(|arn| Role {
        arn,
        session: options.value(&["jaas:awsRoleSessionName"]),
        external_id: options.value(&["jaas:awsRoleExternalId"]),
        region: sts_region,
    });
    let own_keys = role.as_ref().and_then(|_| options.take(&["jaas:awsRoleAccessKeyId"]));
    let base = match (own_keys, &in_jaas) {
        (Some(id), _) => {
            let secret = options.value(&["jaas:awsRoleSecretAccessKey"]);
            let secret = secret.ok_or_else(|| id.error("awsRoleSecretAccessKey is not set"))?;
            Source::Keys(
                keys(&id.value, &secret, options.value(&["jaas:awsRoleSessionToken"]).as_deref()),
                "sasl.jaas.config",
            )
        }
        (None, Some(name)) => of_named_profile(name, environment, 0)?,
        (None, None) => by_default(named, environment)?,
    };
    let source = match role {
        Some(role) => Source::Assumed(role, base.into()),
        None => base,
    };
    Ok((source, region.map(str::to_owned)))
}

/// The order of AWS's Java SDK.
fn by_default(named: Option<&str>, environment: &Environment) -> Chosen<Source> {
    if let Some(source) = of_variables(environment)? {
        return Ok(source);
    }
    if let (Some(file), Some(arn)) =
        (environment.get(&["AWS_WEB_IDENTITY_TOKEN_FILE"]), environment.get(&["AWS_ROLE_ARN"]))
    {
        let session = environment.get(&["AWS_ROLE_SESSION_NAME"]).map(str::to_owned);
        return Ok(Source::WebIdentity(
            Role { arn: arn.into(), session, external_id: None, region: None },
            file.into(),
        ));
    }
    if let Some(name) = named.filter(|name| *name != "default") {
        return of_named_profile(name, environment, 0);
    }
    match of_profile("default", environment, 0)? {
        Some(source) => Ok(source),
        None if environment.get(&metadata::CONTAINER_VARIABLES).is_some() => Ok(Source::Container),
        None => of_instance(environment),
    }
}

fn of_variables(environment: &Environment) -> Chosen<Option<Source>> {
    match (environment.get(&["AWS_ACCESS_KEY_ID"]), environment.get(&["AWS_SECRET_ACCESS_KEY"])) {
        (Some(id), Some(secret)) => {
            Ok(Some(Source::Keys(keys(id, secret, environment.get(&["AWS_SESSION_TOKEN"])), "the environment")))
        }
        (None, None) => Ok(None),
        _ => {
            Err(PropertyError::new("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set")
                .with_hint("set both"))
        }
    }
}

fn of_instance(environment: &Environment) -> Chosen<Source> {
    if environment.get(&["AWS_EC2_METADATA_DISABLED"]).is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        let message = "found no AWS credentials, and AWS_EC2_METADATA_DISABLED rules out the instance's own";
        return Err(PropertyError::new(message).with_hint(metadata::NO_CREDENTIALS_HINT));
    }
    Ok(Source::Instance)
}

fn of_named_profile(name: &str, environment: &Environment, depth: usize) -> Chosen<Source> {
    of_profile(name, environment, depth)?.ok_or_else(|| {
        PropertyError::new(format!("the AWS profile {name} does not exist, or has no credentials"))
            .with_hint("check ~/.aws/credentials and ~/.aws/config")
    })
}

fn of_profile(name: &str, environment: &Environment, depth: usize) -> Chosen<Option<Source>> {
    let profile = profile::load(name, environment).map_err(PropertyError::new)?.unwrap_or_default();
    let fault = |cause: &str| PropertyError::new(format!("the AWS profile {name} {cause}"));
    let unsupported = |what: &str| fault(&format!("uses {what}, which kvouch does not support")).with_hint(EXPORT_HINT);
    let get = |key: &str| profile.get(key).map(String::as_str);
    let own_keys = keys_in(&profile).map(|_| Source::Profile(name.into()));
    // In a chain, a profile's own keys come before its role. That is how a profile can be its own source.
    let Some(arn) = get("role_arn").filter(|_| depth == 0 || own_keys.is_none()) else {
        let others = [
            ("sso_session", "SSO"),
            ("sso_start_url", "SSO"),
            ("login_session", "`aws login`"),
            ("credential_process", "credential_process"),
        ];
        return match others.iter().find(|(key, _)| own_keys.is_none() && get(key).is_some()) {
            Some((_, what)) => Err(unsupported(what)),
            None => Ok(own_keys),
        };
    };
    if get("mfa_serial").is_some() {
        return Err(unsupported("MFA"));
    }
    let (session, external_id) = (profile.get("role_session_name").cloned(), profile.get("external_id").cloned());
    let role = Role { arn: arn.into(), session, external_id, region: None };
    let base = match (get("web_identity_token_file"), get("source_profile"), get("credential_source")) {
        (Some(file), ..) => return Ok(Some(Source::WebIdentity(role, file.into()))),
        (_, Some(_), _) if depth == MOST_CHAINED_PROFILES => return Err(fault("is in a loop of source_profile")),
        (_, Some(source), _) => of_named_profile(source, environment, depth + 1)?,
        (.., Some("Environment")) => of_variables(environment)?.ok_or_else(|| fault("needs AWS_ACCESS_KEY_ID"))?,
        (.., Some("EcsContainer")) => Source::Container,
        (.., Some("Ec2InstanceMetadata")) => of_instance(environment)?,
        _ => return Err(fault("has a role_arn, but no source_profile or known credential_source")),
    };
    Ok(Some(Source::Assumed(role, base.into())))
}

fn keys(id: &str, secret: &str, token: Option<&str>) -> Credentials {
    Credentials::new(id, secret, token.map(str::to_owned), None, "kvouch")
}

fn keys_in(profile: &Profile) -> Option<Credentials> {
    let token = profile.get("aws_session_token").map(String::as_str);
    Some(keys(profile.get("aws_access_key_id")?, profile.get("aws_secret_access_key")?, token))
}

/// Temporary credentials from a server's reply, in which the session token has the name `token`.
pub(super) fn temporary<'a>(field: impl Fn(&str) -> Option<&'a str>, token: &str) -> Option<Credentials> {
    let expiry = field("Expiration").map(str::parse::<jiff::Timestamp>).transpose().ok()?.map(system_time);
    Some(Credentials::new(
        field("AccessKeyId")?,
        field("SecretAccessKey")?,
        field(token).map(str::to_owned),
        expiry,
        "kvouch",
    ))
}

impl Source {
    pub async fn lease(&self, environment: &Environment, region: &str) -> Result<Lease<Credentials>> {
        let credentials = self.fetch(environment, region).await?;
        let left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
        let life = credentials.expiry().map_or(UNSTATED_LIFE, left);
        tracing::debug!("got AWS credentials from {self}");
        Ok(Lease::new(credentials, life))
    }

    async fn fetch(&self, environment: &Environment, region: &str) -> Result<Credentials> {
        match self {
            Self::Keys(keys, _) => Ok(keys.clone()),
            Self::Profile(name) => {
                profile::load(name, environment).ok().flatten().as_ref().and_then(keys_in).ok_or_else(|| {
                    failure(format!("the AWS profile {name} no longer has keys"), "check ~/.aws/credentials")
                })
            }
            Self::WebIdentity(role, file) => role.assume_with_token(file, environment, region).await,
            Self::Assumed(role, base) => {
                let base = Box::pin(base.fetch(environment, region)).await?;
                role.assume(&base, environment, region).await
            }
            Self::Container => metadata::of_container(environment).await,
            Self::Instance => metadata::of_instance(environment).await,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keys(_, place) => f.write_str(place),
            Self::Profile(name) => write!(f, "the profile {name}"),
            Self::WebIdentity(role, _) | Self::Assumed(role, _) => write!(f, "the role {}", role.arn),
            Self::Container => f.write_str("the container's endpoint"),
            Self::Instance => f.write_str("the instance's metadata"),
        }
    }
}
