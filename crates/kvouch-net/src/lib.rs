//! The set-up that kvouch's clients share: TLS with the system's roots, HTTP, and PostgreSQL.

pub mod certificate;
pub mod http;
pub mod mysql;
pub mod postgres;
pub mod tls;

/// An error with all its causes, since a client's outermost error often says only "db error".
pub fn with_causes(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
