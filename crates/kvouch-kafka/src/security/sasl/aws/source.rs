//! Fetches AWS credentials from one source, through the AWS SDK's provider for it.

use std::time::{Duration, SystemTime};
use std::{fmt, io};

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::web_identity_token::{StaticConfiguration, WebIdentityTokenCredentialsProvider};
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;

use super::profile::Profile;
use super::{http, sign};
use crate::error::{Error, Result};
use crate::security::sasl::renewal::Lease;

pub(super) const NO_CREDENTIALS_HINT: &str =
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the machine a role";
/// Keys that state no end are read again this often, since a tool may rewrite their file.
const UNSTATED_LIFE: Duration = Duration::from_secs(60);
/// The SDK would wait for ever for a `credential_process`, and no later renewal could start.
const LONGEST_FETCH: Duration = Duration::from_secs(60);

pub(super) enum Source {
    Keys(Credentials, &'static str),
    Profile(Profile),
    WebIdentity(StaticConfiguration),
    Assumed(Role, Box<Source>),
    Container,
    Instance,
}

pub(super) struct Role {
    pub arn: String,
    pub session: String,
    pub external_id: Option<String>,
    /// Whose STS to ask, if not that of the cluster's region.
    pub region: Option<String>,
}

impl Source {
    pub async fn lease(&self, region: &str) -> Result<Lease<Credentials>> {
        let late = |_| Error::security(format!("{self} gave no AWS credentials within a minute"), self.hint());
        let credentials = tokio::time::timeout(LONGEST_FETCH, self.fetch(region)).await.map_err(late)??;
        let left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
        let life = credentials.expiry().map_or(UNSTATED_LIFE, left);
        tracing::debug!("got AWS credentials from {self}");
        Ok(Lease::new(credentials, life))
    }

    /// Each fetch has a new provider, so that files are read again. None retries, since the next login does.
    async fn fetch(&self, region: &str) -> Result<Credentials> {
        let client = http::client(self.hint());
        let config = ProviderConfig::without_region()
            .with_region(Some(Region::new(region.to_owned())))
            .with_http_client(client.clone())
            .with_retry_config(RetryConfig::disabled());
        let provider: Box<dyn ProvideCredentials> = match self {
            Self::Keys(keys, _) => return Ok(keys.clone()),
            Self::Profile(Profile { name, .. }) => {
                Box::new(ProfileFileCredentialsProvider::builder().configure(&config).profile_name(name).build())
            }
            Self::WebIdentity(identity) => {
                let builder = WebIdentityTokenCredentialsProvider::builder().configure(&config);
                Box::new(builder.static_configuration(identity.clone()).build())
            }
            Self::Container => Box::new(EcsCredentialsProvider::builder().configure(&config).build()),
            Self::Instance => Box::new(ImdsCredentialsProvider::builder().configure(&config).build()),
            Self::Assumed(role, base) => {
                let base = Box::pin(base.fetch(region)).await?;
                sign::check_characters(&base)?;
                let sts = aws_config::defaults(BehaviorVersion::latest())
                    .region(Region::new(role.region.as_deref().unwrap_or(region).to_owned()))
                    .http_client(client)
                    .retry_config(RetryConfig::disabled())
                    .credentials_provider(base);
                let builder = AssumeRoleProvider::builder(&role.arn).configure(&sts.load().await);
                let builder = role.external_id.iter().fold(builder, |builder, id| builder.external_id(id));
                Box::new(builder.session_name(&role.session).build().await)
            }
        };
        provider.provide_credentials().await.map_err(|error| self.explain(&error))
    }

    /// The SDK's words may quote a reply, a URL or a process's output, so only causes that are known to be safe are shown.
    fn explain(&self, error: &CredentialsError) -> Error {
        use CredentialsError::{CredentialsNotLoaded, InvalidConfiguration};
        let causes = || std::iter::successors(std::error::Error::source(error), |cause| cause.source());
        let request = causes().find_map(|cause| cause.downcast_ref::<Error>());
        let cause = match (self, error, request) {
            (.., Some(request)) => Some(request.to_string()),
            // These two are about the profile's settings, and quote only names.
            (Self::Profile(_), InvalidConfiguration(_) | CredentialsNotLoaded(_), _) => {
                causes().next().map(ToString::to_string)
            }
            _ => causes()
                .find_map(|cause| cause.downcast_ref::<io::Error>())
                .map(|error| format!("file error: {}", error.kind())),
        };
        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        if let Self::Instance = self {
            return Error::security(format!("found no AWS credentials{cause}"), self.hint());
        }
        let hint = request.and_then(Error::hint).map_or_else(|| self.hint(), str::to_owned);
        Error::security(format!("cannot get AWS credentials from {self}{cause}"), hint)
    }

    fn role_arn(&self) -> Option<&str> {
        match self {
            Self::Profile(profile) => profile.role_arn.as_deref(),
            Self::WebIdentity(identity) => Some(&identity.role_arn),
            Self::Assumed(role, _) => Some(&role.arn),
            Self::Keys(..) | Self::Container | Self::Instance => None,
        }
    }

    fn hint(&self) -> String {
        let hint = match self {
            Self::Profile(profile) => profile.hint,
            Self::WebIdentity(_) => "check that AWS_WEB_IDENTITY_TOKEN_FILE names a current token",
            Self::Keys(..) | Self::Assumed(..) => "check that the credentials are current",
            Self::Container => {
                "check the AWS_CONTAINER_* variables: the URL must be https, loopback or AWS's own agent"
            }
            Self::Instance => NO_CREDENTIALS_HINT,
        };
        self.role_arn().map_or(hint.into(), |arn| format!("{hint}, and see that {arn} trusts that identity"))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.role_arn()) {
            (_, Some(arn)) => write!(f, "the role {arn}"),
            (Self::Keys(_, place), _) => f.write_str(place),
            (Self::Profile(profile), _) => write!(f, "the profile {}", profile.name),
            (Self::Container, _) => f.write_str("the container's endpoint"),
            _ => f.write_str("the instance's metadata"),
        }
    }
}
