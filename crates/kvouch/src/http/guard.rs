//! Who may ask, and how much.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use subtle::ConstantTimeEq;

use super::connections::{Phase, Slot};
use super::problem::Problem;

const LARGEST_BODY: usize = 1 << 20;
const LONGEST_REQUEST: Duration = Duration::from_secs(30);
/// For requests that scan a cohort or run its checks.
const LONGEST_RECOVERY_REQUEST: Duration = Duration::from_secs(300);

pub enum Access {
    /// A write token may also read.
    Tokens { read: Vec<String>, write: Vec<String> },
    /// Only this machine can connect.
    Loopback,
    /// The user has opted out of tokens. Anyone may read, and nobody may write.
    Public,
}

/// What a request may do.
#[derive(Serialize, JsonSchema)]
pub struct Session {
    r#type: &'static str,
    /// Whether the server has tokens.
    needs_token: bool,
    /// Whether this request may read: it has a valid token, or needs none.
    signed_in: bool,
    /// Whether a write with the same headers would be let through.
    may_write: bool,
}

impl Access {
    fn session(&self, headers: &HeaderMap) -> Session {
        let (signed_in, may_write) = match self {
            Self::Tokens { read, write } => {
                let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
                let given = given
                    .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
                    .map_or("", |(_, token)| token.trim());
                let is_among =
                    |tokens: &[String]| tokens.iter().any(|token| token.as_bytes().ct_eq(given.as_bytes()).into());
                let (reads, writes) = (is_among(read), is_among(write));
                (reads || writes, writes)
            }
            // Any web page can make a browser post to loopback, but not without naming its origin.
            Self::Loopback => (true, !headers.contains_key(header::ORIGIN)),
            Self::Public => (true, false),
        };
        Session { r#type: "session", needs_token: matches!(self, Self::Tokens { .. }), signed_in, may_write }
    }
}

pub async fn session(State(access): State<Arc<Access>>, headers: HeaderMap) -> Json<Session> {
    let mut session = access.session(&headers);
    // A browser names no origin when a page reads from its own server, though it would for a write.
    session.may_write &= session.needs_token || !headers.contains_key("sec-fetch-site");
    Json(session)
}

pub async fn check_token(State(access): State<Arc<Access>>, request: Request, next: Next) -> Result<Response, Problem> {
    let Session { signed_in, may_write, .. } = access.session(request.headers());
    if !signed_in {
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "send a valid token as Authorization: Bearer TOKEN"));
    }
    if !may_write && !request.method().is_safe() {
        let why = match *access {
            Access::Tokens { .. } => "this needs a write token",
            Access::Loopback => "a web page needs a write token for this",
            Access::Public => "this needs a write token, and none is set",
        };
        return Err(Problem::new(StatusCode::FORBIDDEN, why));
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
