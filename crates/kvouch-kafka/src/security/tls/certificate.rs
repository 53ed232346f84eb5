//! What a certificate says, for messages.

use std::net::IpAddr;

use jiff::Timestamp;
pub(super) use kvouch_net::certificate::{is_issued_by, is_self_issued, parse};
use x509_parser::prelude::{GeneralName, X509Certificate};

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
