//! What a certificate says, for checks and for messages.

use std::net::IpAddr;

use jiff::Timestamp;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate, X509Name};

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}

/// Seconds since 1970, as RFC 3339.
pub(super) fn instant(seconds: i64) -> String {
    Timestamp::from_second(seconds).map_or_else(|_| "the end of 9999".into(), |instant| instant.to_string())
}

pub(super) fn last_day(certificate: &X509Certificate) -> String {
    instant(certificate.validity().not_after.timestamp()).split('T').next().unwrap_or_default().into()
}

/// A name comes from the other end, so it must not carry control characters to a terminal.
pub(super) fn shown(name: impl ToString) -> String {
    name.to_string().chars().filter(|c| !c.is_control()).take(200).collect()
}

pub(super) fn is_issued_by(certificate: &X509Certificate, issuer: &X509Name) -> bool {
    // As text, since one name can be encoded in several ways.
    certificate.issuer().to_string() == issuer.to_string()
}

pub(super) fn is_self_issued(certificate: &X509Certificate) -> bool {
    is_issued_by(certificate, certificate.subject())
}

/// The host names and addresses among a certificate's subject alternative names.
pub(super) fn alternative_names(certificate: &X509Certificate) -> Vec<String> {
    let names = certificate.subject_alternative_name().ok().flatten();
    let text = |name: &GeneralName| match name {
        GeneralName::DNSName(name) => Some(shown(name)),
        GeneralName::IPAddress(bytes) => {
            let address = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            address.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from)).ok().map(shown)
        }
        _ => None,
    };
    names.iter().flat_map(|names| &names.value.general_names).filter_map(text).collect()
}

/// The common name, where Java and OpenSSL take it for a host name: when no alternative name is one.
pub(super) fn fallback_name<'a>(certificate: &'a X509Certificate) -> Option<&'a str> {
    let names = certificate.subject_alternative_name().ok()?;
    let is_host = |name: &GeneralName| matches!(name, GeneralName::DNSName(_) | GeneralName::Invalid(..));
    if names.is_some_and(|names| names.value.general_names.iter().any(is_host)) {
        return None;
    }
    certificate.subject().iter_common_name().last()?.as_str().ok()
}

/// A wildcard stands for exactly one label, the first, and not directly under a top-level domain.
pub(super) fn covers(pattern: &str, host: &str) -> bool {
    let host = host.trim_end_matches('.');
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.contains('.') && domain.eq_ignore_ascii_case(rest),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_wildcard_covers_one_label() {
        for (pattern, host, expected) in [
            ("Kafka.example.com", "kafka.example.com.", true),
            ("*.example.com", "a.example.com", true),
            ("*.example.com", "a.b.example.com", false),
            ("*.example.com", "example.com", false),
            ("*.com", "example.com", false),
            ("*", "kafka", false),
        ] {
            assert_eq!(covers(pattern, host), expected, "{pattern} for {host}");
        }
    }
}
