//! The checks of certificates that OpenSSL and Java make and rustls lacks. Kafka and PostgreSQL servers rely on them.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore};
use x509_parser::oid_registry::OID_X509_EXT_NAME_CONSTRAINTS;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate, X509Name, X509Version};

pub fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}

pub fn is_issued_by(certificate: &X509Certificate, issuer: &X509Name) -> bool {
    // As text, since one name can be encoded in several ways.
    certificate.issuer().to_string() == issuer.to_string()
}

pub fn is_self_issued(certificate: &X509Certificate) -> bool {
    is_issued_by(certificate, certificate.subject())
}

/// X.509 v1 has no flag for an authority, so there a certificate that signs itself counts as one.
fn is_authority(one: &X509Certificate) -> bool {
    one.is_ca() || (one.version() == X509Version::V1 && is_self_issued(one))
}

/// The verifier lets any root sign for any host, so a server's own certificate that is trusted must not become one.
pub fn roots(certificates: &[CertificateDer<'static>]) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    let authorities = certificates.iter().filter(|der| parse(der).is_some_and(|one| is_authority(&one)));
    roots.add_parsable_certificates(authorities.cloned());
    roots
}

/// Whether one of these authorities has signed the certificate itself.
pub fn has_issuer_among(
    leaf: &X509Certificate,
    trusted: &[CertificateDer<'_>],
    algorithms: &WebPkiSupportedAlgorithms,
) -> bool {
    let (signed, signature) = (leaf.tbs_certificate.as_ref(), leaf.signature_value.as_ref());
    let mut issuers = trusted.iter().filter_map(|der| parse(der)).filter(|one| is_issued_by(leaf, one.subject()));
    issuers.any(|one| is_authority(&one) && !is_constrained(&one) && is_signed(&one, algorithms.all, signed, signature))
}

pub fn has_host_as_common_name(
    leaf: &X509Certificate,
    host: &str,
    intermediates: &[CertificateDer<'_>],
    trusted: &[CertificateDer<'_>],
) -> bool {
    // Name constraints were checked against alternative names only, so a common name would escape them.
    let chain: Vec<_> = intermediates.iter().map(|der| parse(der)).collect();
    let issued_some =
        |root: &X509Certificate| chain.iter().flatten().chain([leaf]).any(|one| is_issued_by(one, root.subject()));
    fallback_name(leaf).is_some_and(|name| covers(name, host))
        && chain.iter().all(|one| one.as_ref().is_some_and(|one| !is_constrained(one)))
        && !trusted.iter().filter_map(|der| parse(der)).any(|root| is_constrained(&root) && issued_some(&root))
}

/// This and the next take the bare key, since rustls's own would refuse to parse an X.509 v1 certificate.
pub fn verify_tls12_signature(
    message: &[u8],
    der: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Result<HandshakeSignatureValid, Error> {
    let leaf = parse(der).ok_or(CertificateError::BadEncoding)?;
    let algorithms = algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
    match algorithms.is_some_and(|(_, algorithms)| is_signed(&leaf, algorithms, message, signed.signature())) {
        true => Ok(HandshakeSignatureValid::assertion()),
        false => Err(CertificateError::BadSignature.into()),
    }
}

pub fn verify_tls13_signature(
    message: &[u8],
    der: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Result<HandshakeSignatureValid, Error> {
    let leaf = parse(der).ok_or(CertificateError::BadEncoding)?;
    crypto::verify_tls13_signature_with_raw_key(message, &leaf.public_key().raw.into(), signed, algorithms)
}

fn is_constrained(issuer: &X509Certificate) -> bool {
    issuer.extensions().iter().any(|extension| extension.oid == OID_X509_EXT_NAME_CONSTRAINTS)
}

fn is_signed(
    signer: &X509Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
    webpki::RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
        algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}

/// The common name, where Java and OpenSSL take it for a host name: when no alternative name is one.
fn fallback_name<'a>(certificate: &'a X509Certificate) -> Option<&'a str> {
    let names = certificate.subject_alternative_name().ok()?;
    let is_host = |name: &GeneralName| matches!(name, GeneralName::DNSName(_) | GeneralName::Invalid(..));
    if names.is_some_and(|names| names.value.general_names.iter().any(is_host)) {
        return None;
    }
    certificate.subject().iter_common_name().last()?.as_str().ok()
}

/// A wildcard stands for exactly one label, the first, and not directly under a top-level domain.
fn covers(pattern: &str, host: &str) -> bool {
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
