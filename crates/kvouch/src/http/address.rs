//! Where people reach the page of `kvouch serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use reqwest::Url;

use crate::config::FromText;

pub const USUAL_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9380);
/// A prefix that began with one of these would hide a route at the root.
const ROUTES: [&str; 5] = ["api", "page", "metrics", "healthz", "readyz"];

/// A path that is empty, or has a slash at its start and none at its end.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PathPrefix(pub String);

/// The page's address, which ends with a slash.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicUrl(pub String);

impl FromText for PathPrefix {
    fn from_text(text: &str) -> Result<Self, String> {
        let parts: Vec<&str> = text.trim().split('/').filter(|part| !part.is_empty()).collect();
        let is_plain = |part: &&str| {
            !part.starts_with('.') && part.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c))
        };
        if !parts.iter().all(is_plain) {
            return Err(format!("{text:?} is not a path prefix: write letters, digits and hyphens, as in /kvouch"));
        }
        match parts.first().filter(|first| ROUTES.contains(first)) {
            Some(route) => Err(format!("a path prefix can't begin with /{route}, which is one of the server's routes")),
            None => Ok(Self(parts.iter().flat_map(|part| ["/", part]).collect())),
        }
    }
}

impl FromText for PublicUrl {
    /// The text is not quoted back, since it may hold a password.
    fn from_text(text: &str) -> Result<Self, String> {
        let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("a public URL must start with http:// or https://, and name a host")?;
        if !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some() {
            return Err("a public URL can't have a user, a password, a ? or a #".into());
        }
        Ok(Self(format!("{}/", url.as_str().trim_end_matches('/'))))
    }
}

impl PublicUrl {
    /// The address of a server that has no `public_url`.
    pub fn guessed(listen: SocketAddr, is_tls: bool, PathPrefix(prefix): &PathPrefix) -> Self {
        let host = match listen.ip().is_unspecified() {
            true => format!("{}:{}", gethostname::gethostname().to_string_lossy(), listen.port()),
            false => listen.to_string(),
        };
        Self(format!("{}://{host}{prefix}/", if is_tls { "https" } else { "http" }))
    }
}
