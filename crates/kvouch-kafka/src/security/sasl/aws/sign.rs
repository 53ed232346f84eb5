//! Signature Version 4, in the shapes that MSK and STS take. The first two are those of `aws/aws-msk-iam-auth`.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::security::sasl::failure;

pub(super) const FORM: &str = "application/x-www-form-urlencoded";
const SERVICE: &str = "kafka-cluster";
const ACTION: &str = "kafka-cluster:Connect";
const VALIDITY: Duration = Duration::from_secs(900);
const USER_AGENT: &str = concat!("kvouch/", env!("CARGO_PKG_VERSION"));

type Pairs = Vec<(&'static str, String)>;
/// A service and a region.
type Scope<'a> = (&'a str, &'a str);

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

fn presign(credentials: &Credentials, url: &str, scope: Scope, validity: Duration, now: SystemTime) -> Result<Pairs> {
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(validity);
    let request = SignableRequest::new("GET", url, std::iter::empty(), SignableBody::empty()).map_err(unsigned)?;
    let (_, query) = instructions(credentials, request, settings, scope, now)?.into_parts();
    Ok(query.into_iter().map(|(name, value)| (name, value.into())).collect())
}

/// The headers that sign a posted form.
pub(super) fn post_headers(
    credentials: &Credentials,
    url: &str,
    body: &str,
    scope: Scope,
    now: SystemTime,
) -> Result<Pairs> {
    let (headers, body) = ([("content-type", FORM)].into_iter(), SignableBody::Bytes(body.as_bytes()));
    let request = SignableRequest::new("POST", url, headers, body).map_err(unsigned)?;
    let (headers, _) = instructions(credentials, request, SigningSettings::default(), scope, now)?.into_parts();
    Ok(headers.iter().map(|header| (header.name(), header.value().into())).collect())
}

fn instructions(
    credentials: &Credentials,
    request: SignableRequest,
    settings: SigningSettings,
    (service, region): Scope,
    now: SystemTime,
) -> Result<SigningInstructions> {
    // The signer panics on a value that can't stand in a header.
    let sent = [credentials.access_key_id(), credentials.session_token().unwrap_or_default()];
    if !sent.concat().chars().all(|c| c.is_ascii_graphic()) {
        return Err(unsigned(()));
    }
    let identity = credentials.clone().into();
    let params = SigningParams::builder().identity(&identity).name(service).region(region).time(now).settings(settings);
    Ok(sign(request, &params.build().map_err(unsigned)?.into()).map_err(unsigned)?.into_parts().0)
}

/// The cause is dropped, since it may quote a key.
fn unsigned<E>(_: E) -> Error {
    failure("cannot sign a request with these AWS credentials", "check them for stray characters")
}

#[cfg(test)]
mod tests;
