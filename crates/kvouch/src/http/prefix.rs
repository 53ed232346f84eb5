//! Serves every route under a prefix too, for a reverse proxy that passes paths on as they are.

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};

use super::address::PathPrefix;

pub fn also_under(prefix: &PathPrefix, routes: Router) -> Router {
    if prefix.0.is_empty() {
        return routes;
    }
    // A router's own layers run once it has chosen the route, which is too late to change the path.
    Router::new().fallback_service(routes).layer(middleware::from_fn_with_state(prefix.clone(), strip))
}

async fn strip(State(PathPrefix(prefix)): State<PathPrefix>, mut request: Request, next: Next) -> Response {
    match request.uri().path_and_query().and_then(|whole| whole.as_str().strip_prefix(&prefix)) {
        // The page's addresses are relative, and need the slash.
        Some(rest) if rest.is_empty() || rest.starts_with('?') => {
            return Redirect::permanent(&format!("{prefix}/{rest}")).into_response();
        }
        Some(rest) if rest.starts_with('/') => {
            if let Ok(uri) = rest.parse() {
                *request.uri_mut() = uri;
            }
        }
        _ => {}
    }
    next.run(request).await
}
