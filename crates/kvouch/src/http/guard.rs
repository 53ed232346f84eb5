//! Who may ask, and how much.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use kvouch_core::recovery::Actor;
use schemars::JsonSchema;
use serde::Serialize;
use subtle::ConstantTimeEq;

use super::connections::{Phase, Slot};
use super::problem::Problem;

const LARGEST_BODY: usize = 1 << 20;
const LONGEST_REQUEST: Duration = Duration::from_secs(30);
/// For requests that scan a cohort or run its checks.
const LONGEST_RECOVERY_REQUEST: Duration = Duration::from_secs(300);

pub struct Access {
    pub read: Vec<String>,
    /// Each with its name. A write token may also read.
    pub write: Vec<(String, String)>,
    /// The file of the write token, if the server has made its own.
    pub token_file: Option<PathBuf>,
    pub without_token: Anonymous,
    pub has_public_metrics: bool,
}

/// What a request without a token may read. It may never write.
pub enum Anonymous {
    Nothing,
    /// Everything, since only this machine can connect. The host is that of the public URL, for a proxy.
    OnLoopback {
        public_host: Option<String>,
    },
    /// Everything, since the user has opted out of tokens.
    Everything,
}

pub fn is_loopback(host: &str) -> bool {
    let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// What a request may do.
#[derive(Serialize, JsonSchema)]
pub struct Session {
    r#type: &'static str,
    /// Whether reading needs a token.
    needs_token: bool,
    /// Whether this request may read: it has a valid token, or needs none.
    signed_in: bool,
    /// Whether a write with the same headers would be let through.
    may_write: bool,
}

impl Access {
    /// Whether the request may read, and the name of its write token.
    fn rights(&self, headers: &HeaderMap) -> (bool, Option<&str>) {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given =
            given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim());
        let is_given = |token: &String| bool::from(token.as_bytes().ct_eq(given.as_bytes()));
        let writer = self.write.iter().find(|(_, token)| is_given(token)).map(|(name, _)| name.as_str());
        (writer.is_some() || self.read.iter().any(is_given) || !self.needs_token(), writer)
    }

    fn needs_token(&self) -> bool {
        matches!(self.without_token, Anonymous::Nothing)
    }
}

pub async fn session(State(access): State<Arc<Access>>, headers: HeaderMap) -> Json<Session> {
    let (signed_in, writer) = access.rights(&headers);
    Json(Session { r#type: "session", needs_token: access.needs_token(), signed_in, may_write: writer.is_some() })
}

/// A web page can point a name of its own at loopback, and then read from this server as if it were its own.
pub async fn check_host(State(access): State<Arc<Access>>, request: Request, next: Next) -> Result<Response, Problem> {
    if let (Anonymous::OnLoopback { public_host }, Some(host)) =
        (&access.without_token, request.headers().get(header::HOST))
    {
        let is_ours =
            |host: &str| is_loopback(host) || public_host.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(host));
        if !Authority::try_from(host.as_bytes()).is_ok_and(|authority| is_ours(authority.host())) {
            let why = "without tokens this server answers only to localhost: set a token, or --public-url for a proxy";
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
    }
    Ok(next.run(request).await)
}

/// A write goes on with the name of its token, as an [`Actor`].
pub async fn check_token(
    State(access): State<Arc<Access>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (may_read, writer) = access.rights(request.headers());
    let is_public = access.has_public_metrics && request.uri().path() == "/metrics";
    match writer {
        Some(name) => _ = request.extensions_mut().insert(Actor { name: name.into(), is_authenticated: true }),
        None if !may_read && !is_public => {
            return Err(Problem::new(StatusCode::UNAUTHORIZED, "send a valid token as Authorization: Bearer TOKEN"));
        }
        None if !request.method().is_safe() => {
            return Err(Problem::new(StatusCode::FORBIDDEN, "this needs a write token"));
        }
        None => {}
    }
    Ok(next.run(request).await)
}

pub async fn set_limits(request: Request, next: Next) -> Response {
    let is_slow = ["/api/v1/recoveries", "/api/v1/dry-runs"].iter().any(|path| request.uri().path().starts_with(path));
    let longest = if is_slow { LONGEST_RECOVERY_REQUEST } else { LONGEST_REQUEST };
    let too_large = || {
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a request's body may have at most {LARGEST_BODY} bytes"))
    };
    let answer = async {
        let (parts, body) = request.into_parts();
        if axum::body::HttpBody::size_hint(&body).lower() > LARGEST_BODY as u64 {
            return Err(too_large());
        }
        let body = to_bytes(body, LARGEST_BODY).await.map_err(|_| too_large())?;
        if let Some(slot) = parts.extensions.get::<Arc<Slot>>() {
            slot.enter(Phase::Working);
        }
        Ok(next.run(Request::from_parts(parts, Body::from(body))).await)
    };
    let too_slow = |_| {
        Err(Problem::new(StatusCode::REQUEST_TIMEOUT, format!("a request may take at most {} s", longest.as_secs())))
    };
    let mut response = tokio::time::timeout(longest, answer).await.unwrap_or_else(too_slow).into_response();
    // A group's name can hold markup, and no browser must take an answer for a page. The page has its own policy.
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CONTENT_SECURITY_POLICY).or_insert(HeaderValue::from_static("default-src 'none'"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
