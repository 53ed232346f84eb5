//! Routes that describe themselves: one declaration gives both the router and the OpenAPI document.

use std::future::ready;
use std::sync::Arc;

use axum::extract::FromRef;
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::routing::{self, MethodRouter};
use axum::{Json, Router, middleware};
use tower_http::compression::{CompressionLayer, CompressionLevel};

use super::guard::{Access, check_host, check_token, set_limits};
use super::openapi::{Declared, Operation, document};
use super::problem::Problem;

pub trait RouteState: Clone + Send + Sync + 'static {}

impl<S: Clone + Send + Sync + 'static> RouteState for S {}

pub struct Routes<S> {
    router: Router<S>,
    declared: Vec<Declared>,
}

impl<S: RouteState> Default for Routes<S> {
    fn default() -> Self {
        Self { router: Router::new(), declared: Vec::new() }
    }
}

impl<S: RouteState> Routes<S> {
    pub fn get<T: 'static>(self, path: &'static str, handler: impl Handler<T, S>, operation: Operation) -> Self {
        self.add(routing::get(handler), Declared { path, method: "get", operation, needs_token: true })
    }

    pub fn post<T: 'static>(self, path: &'static str, handler: impl Handler<T, S>, operation: Operation) -> Self {
        self.add(routing::post(handler), Declared { path, method: "post", operation, needs_token: true })
    }

    fn add(mut self, handler: MethodRouter<S>, declared: Declared) -> Self {
        self.router = self.router.route(declared.path, handler);
        self.declared.push(declared);
        self
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.declared.extend(other.declared);
        Self { router: self.router.merge(other.router), ..self }
    }

    /// These routes behind the check of tokens, the `open` ones before it, and the document that describes both.
    pub fn into_router(self, open: Self, state: S) -> Router
    where
        Arc<Access>: FromRef<S>,
    {
        let mut declared = self.declared;
        declared.extend(open.declared.into_iter().map(|one| Declared { needs_token: false, ..one }));
        let declared = Arc::new(declared);
        self.router
            .route("/api/v1/openapi.json", routing::get(move || ready(Json(document(&declared)))))
            .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route: see /api/v1/openapi.json"))
            .layer(middleware::from_fn_with_state(state.clone(), check_token))
            .merge(open.router)
            .layer(middleware::from_fn_with_state(state.clone(), check_host))
            .layer(middleware::from_fn(set_limits))
            // Even the fastest level shrinks a scrape many times over.
            .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
            .with_state(state)
    }
}
