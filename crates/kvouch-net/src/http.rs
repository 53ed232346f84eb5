//! The client for others' HTTP services.

use reqwest::{Client, ClientBuilder, Url, redirect};

pub fn client_for(url: &Url) -> ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(crate::tls::client_config(url.scheme() == "https"))
        .user_agent(concat!("kvouch/", env!("CARGO_PKG_VERSION")))
        // A redirect would turn a POST into a GET, and a login page would then pass for an answer.
        .redirect(redirect::Policy::none())
}
