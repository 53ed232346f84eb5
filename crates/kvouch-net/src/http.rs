//! The client for others' HTTP services.

use reqwest::{Client, ClientBuilder, Url, redirect};
use rustls::ClientConfig;

pub fn client_for(url: &Url) -> ClientBuilder {
    client_with(crate::tls::client_config(url.scheme() == "https"))
}

pub fn client_with(tls: ClientConfig) -> ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("kvouch/", env!("CARGO_PKG_VERSION")))
        // A redirect could take credentials elsewhere, or let a login page pass for the answer to a POST.
        .redirect(redirect::Policy::none())
}
