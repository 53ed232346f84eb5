//! Says why TLS failed, and what to do about it.

use std::{fmt, io};

use kvouch_core::words;
use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError};
use x509_parser::prelude::X509Certificate;

use super::certificate::{self, instant, shown};
use super::identity::Sent;
use crate::error::{Error, ErrorKind};

const REISSUE: &str = "have the broker's certificate reissued";

/// Why we don't believe a broker's certificate.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct Refusal {
    /// Completes "the certificate of the broker …".
    cause: String,
    hint: String,
}

impl Refusal {
    fn new(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { cause: cause.into(), hint: hint.into() }
    }

    pub fn untrusted(leaf: &X509Certificate, source: &str) -> Self {
        let cause = if certificate::is_self_issued(leaf) {
            format!("is not trusted: it is self-signed by \"{}\", and is not in {source}", shown(leaf.issuer()))
        } else {
            format!(
                "is not trusted: its issuer \"{}\" does not lead to a certificate in {source}",
                shown(leaf.issuer())
            )
        };
        Self::new(
            cause,
            "put the issuer's certificate in the file that ssl.truststore.location or ssl.ca.location names",
        )
    }

    pub fn expired(end: i64) -> Self {
        Self::new(format!("expired at {}", instant(end)), "renew it or its issuer's, or check this computer's clock")
    }

    pub fn not_yet_valid(start: i64) -> Self {
        Self::new(format!("is not valid until {}", instant(start)), "check this computer's clock")
    }

    pub fn wrong_name(leaf: &X509Certificate, host: &str) -> Self {
        let names = certificate::alternative_names(leaf);
        let has = if names.is_empty() {
            format!("it has no subject alternative name, only the subject \"{}\"", shown(leaf.subject()))
        } else {
            format!("it is for {}", words::list(&names))
        };
        let hint = "connect by a name that it has, or add this one to its subject alternative names; \
                    ssl.endpoint.identification.algorithm=none turns the check off";
        Self::new(format!("is not for {host}: {has}"), hint)
    }

    pub fn version_1() -> Self {
        let cause = "is X.509 v1, which kvouch takes only directly from a trusted issuer, and without ssl.crl.location";
        Self::new(cause, format!("trust its issuer's certificate, or {REISSUE} with a subject alternative name"))
    }

    pub fn other(error: &dyn fmt::Display) -> Self {
        Self::new(format!("can't be accepted: {error}"), format!("{REISSUE}, or add it to the trust store"))
    }

    pub fn of(error: &CertificateError) -> Self {
        let seconds = |time: &UnixTime| i64::try_from(time.as_secs()).unwrap_or(i64::MAX);
        match error {
            CertificateError::ExpiredContext { not_after, .. } => Self::expired(seconds(not_after)),
            CertificateError::NotValidYetContext { not_before, .. } => Self::not_yet_valid(seconds(not_before)),
            CertificateError::Revoked => Self::new("is revoked in ssl.crl.location", REISSUE),
            CertificateError::UnknownRevocationStatus => {
                Self::new("has an issuer with no list in ssl.crl.location", "add that issuer's revocation list")
            }
            CertificateError::ExpiredRevocationListContext { next_update, .. } => Self::new(
                format!("can't be checked: the list in ssl.crl.location expired at {}", instant(seconds(next_update))),
                "fetch a new revocation list",
            ),
            CertificateError::UnsupportedSignatureAlgorithmContext { .. } => Self::other(&"its signature is too weak"),
            CertificateError::Other(inner) => Self::other(inner),
            _ => Self::other(error),
        }
    }
}

/// `None` if the connection merely broke.
pub(super) fn explain(error: &io::Error, peer: &str, sent: &Sent) -> Option<Error> {
    Some(match error.get_ref()?.downcast_ref::<rustls::Error>()? {
        rustls::Error::InvalidCertificate(error) => {
            let general = Refusal::of(error);
            let own = if let CertificateError::Other(inner) = error { inner.0.downcast_ref() } else { None };
            let refusal = own.unwrap_or(&general);
            Error::security(format!("the certificate of {peer} {refusal}"), &refusal.hint)
        }
        rustls::Error::AlertReceived(alert) => return explain_alert(*alert, peer, sent),
        rustls::Error::InvalidMessage(_) => Error::security(
            format!("{peer} does not speak TLS"),
            "check that this is the port of a broker's SSL or SASL_SSL listener",
        ),
        error => {
            Error::security(format!("TLS with {peer} failed: {error}"), "kvouch needs TLS 1.2 with ECDHE, or TLS 1.3")
        }
    })
}

fn explain_alert(alert: AlertDescription, peer: &str, sent: &Sent) -> Option<Error> {
    use AlertDescription::{CloseNotify, InternalError, ProtocolVersion, UserCanceled};
    let (message, hint) = match (alert, sent) {
        // Java says these as it shuts down.
        (CloseNotify | UserCanceled | InternalError, _) => return None,
        (ProtocolVersion, _) => (
            format!("{peer} shares no version of TLS with us"),
            "check ssl.protocol and ssl.enabled.protocols; kvouch speaks TLS 1.2 and 1.3",
        ),
        (_, Sent::NotAsked) => (
            format!("{peer} refused the TLS handshake ({alert:?})"),
            "compare ssl.cipher.suites and ssl.enabled.protocols with the broker's, and see its log",
        ),
        (_, Sent::Nothing) => (
            format!("{peer} requires a client certificate, and we have none for it"),
            "set ssl.keystore.location to a store with a key, or ssl.certificate.location and ssl.key.location",
        ),
        (_, Sent::Certificate(der)) => (
            format!("{peer} rejected our client certificate{}", certificate::parse(der).map(|one| summary(&one))?),
            "it must be in date, allowed for clients, and from an issuer in the broker's trust store",
        ),
    };
    Some(Error::security(message, hint))
}

fn summary(ours: &X509Certificate) -> String {
    let end = ours.validity().not_after.timestamp();
    let why = if end < jiff::Timestamp::now().as_second() {
        format!("which expired at {}", instant(end))
    } else {
        format!("issued by \"{}\"", shown(ours.issuer()))
    };
    format!(" \"{}\", {why}", shown(ours.subject()))
}

pub(super) fn plain_port(peer: &str) -> Error {
    Error::security(
        format!("{peer} expects plain text, and we spoke TLS"),
        "give the port of a TLS listener, or set security.protocol to PLAINTEXT or SASL_PLAINTEXT",
    )
}

/// A broker that is restarting hangs up during the handshake, so this kind of error allows another try.
pub(super) fn closed(error: &io::Error, peer: &str) -> Error {
    let how = if error.kind() == io::ErrorKind::UnexpectedEof { String::new() } else { format!(": {error}") };
    Error::new(ErrorKind::Unreachable, format!("{peer} closed the connection during the TLS handshake{how}"))
        .with_hint("check that the broker is running, and that this is the port of a TLS listener")
}
