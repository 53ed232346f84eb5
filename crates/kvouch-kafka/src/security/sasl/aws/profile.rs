//! Checks an AWS profile at the start, so that one which can never work is an error in the settings.

use aws_config::profile::ProfileSet;
use aws_types::os_shim_internal::{Env, Fs};
use futures_util::FutureExt;

use crate::properties::PropertyError;

const MOST_CHAINED_PROFILES: usize = 8;
const FILES_HINT: &str = "check ~/.aws/credentials and ~/.aws/config";
const EXPORT_HINT: &str = "run `aws configure export-credentials --format env`, and set the variables that it prints";

pub(super) struct Profile {
    pub name: String,
    pub role_arn: Option<String>,
    /// What to do when the profile at the end of the chain gives no credentials.
    pub hint: &'static str,
}

pub(super) fn load_all() -> Result<ProfileSet, PropertyError> {
    // The SDK reads these files with blocking calls, so its future is ready at once.
    let loaded = aws_config::profile::load(&Fs::real(), &Env::real(), &Default::default(), None).now_or_never();
    let unreadable = |cause| PropertyError::new(format!("cannot read the AWS profiles: {cause}")).with_hint(FILES_HINT);
    loaded
        .ok_or_else(|| unreadable("they are not ready".into()))?
        .map_err(|error| unreadable(kvouch_net::with_causes(&error)))
}

impl Profile {
    pub fn require(profiles: &ProfileSet, name: &str) -> Result<Self, PropertyError> {
        Self::find(profiles, name)?.ok_or_else(|| missing(name))
    }

    /// `None` if there is no such profile, or if it names no source of credentials.
    pub fn find(profiles: &ProfileSet, name: &str) -> Result<Option<Self>, PropertyError> {
        let get = |name: &str, key: &str| profiles.get_profile(name)?.get(key);
        let mut current = name;
        for depth in 0..=MOST_CHAINED_PROFILES {
            let has = |key| get(current, key).is_some();
            let fault = |cause: &str| PropertyError::new(format!("the AWS profile {current} {cause}"));
            let unsupported =
                |what| fault(&format!("uses {what}, which kvouch does not support")).with_hint(EXPORT_HINT);
            // In a chain, a profile's own keys come before its role. That is how a profile can be its own source.
            let assumes_role = has("role_arn") && (depth == 0 || !has("aws_access_key_id"));
            let hint = match get(current, "source_profile") {
                _ if assumes_role && has("mfa_serial") => return Err(unsupported("MFA")),
                _ if assumes_role && (has("web_identity_token_file") || has("credential_source")) => FILES_HINT,
                Some(source) if assumes_role => {
                    current = source;
                    continue;
                }
                None if assumes_role => {
                    return Err(fault("has a role_arn, but no source_profile or credential_source"));
                }
                _ if has("sso_session") || has("sso_start_url") => "run `aws sso login` for the profile",
                _ if has("credential_process") => "run the profile's credential_process yourself to see what it says",
                _ if has("aws_access_key_id") => FILES_HINT,
                _ if has("login_session") => return Err(unsupported("`aws login`")),
                _ if depth == 0 => return Ok(None),
                _ => return Err(missing(current)),
            };
            return Ok(Some(Self { name: name.into(), role_arn: get(name, "role_arn").map(str::to_owned), hint }));
        }
        Err(PropertyError::new(format!("the AWS profile {name} is in a loop of source_profile")))
    }
}

fn missing(name: &str) -> PropertyError {
    PropertyError::new(format!("the AWS profile {name} does not exist, or has no credentials")).with_hint(FILES_HINT)
}
