//! TLS and mutual TLS: every kind of store, and every usual mistake.

mod failures;
mod fixture;
mod postgres;
mod stores;

const TRUST: &str = "ssl.ca.location=ca.crt";
