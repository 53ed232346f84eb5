//! Who may ask, and how much.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{Problem, Site};

const LARGEST_BODY: usize = 1 << 20;
const LONGEST_REQUEST: Duration = Duration::from_secs(30);
/// For those that scan a cohort or run its checks.
const LONGEST_RECOVERY_REQUEST: Duration = Duration::from_secs(300);

pub enum Access {
    /// A write token may also read.
    Tokens { read: Vec<String>, write: Vec<String> },
    /// Only this machine can connect.
    Loopback,
    /// The user has opted out of tokens. Anyone may read, and nobody may write.
    Public,
}

pub(super) async fn check_token(State(site): State<Site>, request: Request, next: Next) -> Result<Response, Problem> {
    let writes = !request.method().is_safe();
    let forbidden = |why: &str| Err(Problem::new(StatusCode::FORBIDDEN, why));
    match &site.rules().access {
        Access::Tokens { read, write } => {
            let given =
                request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
            let given =
                given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim());
            let is_among =
                |tokens: &[String]| tokens.iter().any(|token| token.as_bytes().ct_eq(given.as_bytes()).into());
            match (is_among(write), is_among(read)) {
                (false, false) => {
                    return Err(Problem::new(
                        StatusCode::UNAUTHORIZED,
                        "send a valid token as Authorization: Bearer TOKEN",
                    ));
                }
                (false, true) if writes => return forbidden("this needs a write token"),
                _ => {}
            }
        }
        // Any web page can make a browser post to loopback, but not without naming its origin.
        Access::Loopback if writes && request.headers().contains_key(header::ORIGIN) => {
            return forbidden("a web page needs a write token for this");
        }
        Access::Public if writes => return forbidden("this needs a write token, and none is set"),
        Access::Loopback | Access::Public => {}
    }
    Ok(next.run(request).await)
}

pub(super) async fn set_limits(request: Request, next: Next) -> Response {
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
        Ok(next.run(Request::from_parts(parts, Body::from(body))).await)
    };
    let too_slow = |_| {
        Err(Problem::new(StatusCode::REQUEST_TIMEOUT, format!("a request may take at most {} s", longest.as_secs())))
    };
    let mut response = tokio::time::timeout(longest, answer).await.unwrap_or_else(too_slow).into_response();
    // A group's name can hold markup, and no browser must take an answer for a page.
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("default-src 'none'"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
