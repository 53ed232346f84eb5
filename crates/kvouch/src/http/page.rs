//! The web page's files. They tell nothing of a cluster, so they need no token.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::openapi::Operation;
use super::problem::Problem;
use super::routes::{RouteState, Routes};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// A debug build reads them from the source tree at each request.
#[derive(rust_embed::Embed)]
#[folder = "web"]
#[exclude = "*.d.ts"]
struct Files;

pub fn routes<S: RouteState>() -> Routes<S> {
    Routes::default().get("/", index, Operation::new("The web page").status("200", "The file")).get(
        "/page/{*path}",
        file,
        Operation::new("One of the web page's files").status("200", "The file"),
    )
}

async fn index() -> Result<Response, Problem> {
    respond("index.html")
}

async fn file(Path(path): Path<String>) -> Result<Response, Problem> {
    respond(&path)
}

fn respond(path: &str) -> Result<Response, Problem> {
    // Only a listed name is looked up, so that no request chooses a path on a debug build's disk.
    let file = Files::iter().find(|name| name == path).and_then(|name| Files::get(&name));
    let file = file.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the page has no such file"))?;
    let content_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    Ok((headers, file.data).into_response())
}
