//! Signature Version 4, in the two shapes that MSK takes, which are those of `aws/aws-msk-iam-auth`.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

use crate::error::{Error, Result};

const SERVICE: &str = "kafka-cluster";
const ACTION: &str = "kafka-cluster:Connect";
const VALIDITY: Duration = Duration::from_secs(900);
const USER_AGENT: &str = concat!("kvouch/", env!("CARGO_PKG_VERSION"));

type Pairs = Vec<(&'static str, String)>;

/// The one message of AWS_MSK_IAM.
pub(super) fn payload(credentials: &Credentials, host: &str, region: &str, now: SystemTime) -> Result<Value> {
    let mut fields = connect_query(credentials, host, region, VALIDITY, now)?;
    fields.extend([("version", "2020_10_22".into()), ("host", host.into()), ("user-agent", USER_AGENT.into())]);
    Ok(fields.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect())
}

/// A presigned URL as an OAUTHBEARER token. The session ends with it, so it must not outlast the credentials.
pub(super) fn bearer_token(credentials: &Credentials, region: &str, now: SystemTime) -> Result<String> {
    let left = credentials.expiry().and_then(|end| end.duration_since(now).ok());
    let validity = left.map_or(VALIDITY, |left| left.clamp(Duration::from_secs(1), VALIDITY));
    let host = format!("kafka.{region}.amazonaws.com");
    let fields = connect_query(credentials, &host, region, validity, now)?;
    let mut query = form_urlencoded::Serializer::new(String::new());
    let query = query.extend_pairs(fields).append_pair("User-Agent", USER_AGENT).finish();
    Ok(URL_SAFE_NO_PAD.encode(format!("https://{host}/?{query}")))
}

fn connect_query(
    credentials: &Credentials,
    host: &str,
    region: &str,
    validity: Duration,
    now: SystemTime,
) -> Result<Pairs> {
    let mut fields = vec![("Action", ACTION.to_owned())];
    fields.extend(presign(credentials, &format!("https://{host}/?Action={ACTION}"), (SERVICE, region), validity, now)?);
    Ok(fields)
}

fn presign(
    credentials: &Credentials,
    url: &str,
    (service, region): (&str, &str),
    validity: Duration,
    now: SystemTime,
) -> Result<Pairs> {
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(validity);
    let request = SignableRequest::new("GET", url, std::iter::empty(), SignableBody::empty()).map_err(unsigned)?;
    check_characters(credentials)?;
    let identity = credentials.clone().into();
    let params = SigningParams::builder().identity(&identity).name(service).region(region).time(now).settings(settings);
    let (instructions, _) = sign(request, &params.build().map_err(unsigned)?.into()).map_err(unsigned)?.into_parts();
    Ok(instructions.into_parts().1.into_iter().map(|(name, value)| (name, value.into())).collect())
}

/// The signer panics on a value that can't stand in a header.
pub(super) fn check_characters(credentials: &Credentials) -> Result<()> {
    let sent = [credentials.access_key_id(), credentials.session_token().unwrap_or_default()];
    if sent.concat().chars().all(|c| c.is_ascii_graphic()) { Ok(()) } else { Err(unsigned(())) }
}

/// The cause is dropped, since it may quote a key.
fn unsigned<E>(_: E) -> Error {
    Error::security("cannot sign a request with these AWS credentials", "check them for stray characters")
}

#[cfg(test)]
mod tests;
