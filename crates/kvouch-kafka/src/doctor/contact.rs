//! What a broker that answers has shown of itself.

use super::release::Versions;

#[derive(Debug)]
pub struct Contact {
    /// How the connection is encrypted and authenticated, in words; empty for plain text.
    pub security: Vec<String>,
    /// Inferred from the requests that the broker knows, since a broker does not tell its version.
    pub release: String,
    pub round_trip_seconds: f64,
    pub(super) versions: Versions,
}
