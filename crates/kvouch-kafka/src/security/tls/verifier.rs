//! Decides whether a broker's certificate is to be believed.
//!
//! The web's rules apply, with three additions that Java and OpenSSL allow and Kafka clusters rely on: a certificate
//! that is itself trusted, an X.509 v1 certificate signed directly by a trusted one, and a host name in the common name.

use std::sync::Arc;

use kvouch_net::certificate;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme};
use x509_parser::prelude::{X509Certificate, X509Version};

use super::failure::Refusal;
use super::trust;
use crate::properties::{Properties, Property, PropertyError};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` if the user has turned verification off.
    trust: Option<Trust>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    /// Where they came from, for messages.
    source: String,
    checks_revocation: bool,
    /// `None` where only brokers' own certificates are trusted.
    web: Option<Arc<WebPkiServerVerifier>>,
}

impl Verifier {
    pub fn from_properties(properties: &mut Properties, provider: &Arc<CryptoProvider>) -> Result<Self, PropertyError> {
        let checks_name = match properties.take(&["ssl.endpoint.identification.algorithm"]) {
            None => true,
            Some(property) => match property.value().to_ascii_lowercase().as_str() {
                "https" => true,
                "" | "none" => false,
                _ => return Err(property.error("write https, or none to leave host names unchecked")),
            },
        };
        let verifies =
            properties.take_nonblank(&["enable.ssl.certificate.verification"]).map_or(Ok(true), |one| one.flag())?;
        let source = properties.take_nonblank(&trust::SOURCES).filter(|source| !trust::means_system(source));
        let password = properties.take_nonblank(&["ssl.truststore.password"]);
        let revoked = properties.take_nonblank(&["ssl.crl.location"]);
        if let Some(revoked) = revoked.as_ref().filter(|_| !verifies) {
            return Err(revoked.error("this has no effect while enable.ssl.certificate.verification is false"));
        }
        let trust = verifies.then(|| Trust::read(source, password, revoked, provider)).transpose()?;
        Ok(Self { trust, checks_name, algorithms: provider.signature_verification_algorithms })
    }

    /// What the user has chosen to leave unchecked.
    pub fn caveat(&self) -> Option<&'static str> {
        match (&self.trust, self.checks_name) {
            (None, _) => Some("certificate not verified"),
            (Some(_), false) => Some("host name not verified"),
            (Some(_), true) => None,
        }
    }
}

impl Trust {
    fn read(
        source: Option<Property>,
        password: Option<Property>,
        revoked: Option<Property>,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, PropertyError> {
        let certificates = trust::read(source.as_ref(), password.as_ref().map(Property::value))?;
        let roots = certificate::roots(&certificates);
        let has_roots = !roots.is_empty();
        if certificates.is_empty() {
            let hint =
                "set ssl.truststore.location or ssl.ca.location, check SSL_CERT_FILE, or install ca-certificates";
            return Err(PropertyError::new("the system has no root certificates to trust").with_hint(hint));
        }
        let lists = revoked.as_ref().map(trust::revocations).transpose()?.unwrap_or_default();
        // As in librdkafka, the broker's own certificate must be covered by a current list.
        let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).with_crls(lists);
        let web = has_roots
            .then(|| builder.only_check_end_entity_revocation().enforce_revocation_expiration().build())
            .transpose();
        let web = web.map_err(|error| match &revoked {
            Some(revoked) => revoked.error("this is not a revocation list of version 2, in PEM or DER"),
            None => PropertyError::new(format!("cannot set up TLS: {error}")),
        })?;
        let source = source.map_or_else(|| "the system's roots".into(), |source| source.name);
        Ok(Self { certificates, source, checks_revocation: revoked.is_some(), web })
    }

    /// Everything but the host name.
    fn check_chain(&self, presented: &Presented, algorithms: &WebPkiSupportedAlgorithms) -> Result<(), Refusal> {
        let Presented { leaf, der, intermediates, host, now } = presented;
        let is_self_issued = certificate::is_self_issued(leaf);
        let untrusted = || Refusal::untrusted(leaf, &self.source);
        if self.certificates.contains(der) && (is_self_issued || !self.checks_revocation) {
            return check_dates(leaf, *now);
        }
        if leaf.version() == X509Version::V1 {
            return match certificate::has_issuer_among(leaf, &self.certificates, algorithms) {
                true if !self.checks_revocation => check_dates(leaf, *now),
                false if is_self_issued || intermediates.len() < 2 => Err(untrusted()),
                _ => Err(Refusal::version_1()),
            };
        }
        match self.web.as_ref().ok_or_else(untrusted)?.verify_server_cert(der, intermediates, host, &[], *now) {
            Ok(_) => Ok(()),
            Err(Error::InvalidCertificate(error)) => match error {
                // The name is checked last, so the chain is good.
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => Ok(()),
                CertificateError::UnknownIssuer | CertificateError::BadSignature => Err(untrusted()),
                CertificateError::Other(_) if is_self_issued => Err(untrusted()),
                _ => Err(Refusal::of(&error)),
            },
            Err(error) => Err(Refusal::other(&error)),
        }
    }

    fn check_name(&self, presented: &Presented) -> Result<(), Refusal> {
        let Presented { leaf, der, intermediates, host, .. } = presented;
        if ParsedCertificate::try_from(*der).is_ok_and(|parsed| verify_server_name(&parsed, host).is_ok()) {
            return Ok(());
        }
        if let ServerName::DnsName(host) = host
            && certificate::has_host_as_common_name(leaf, host.as_ref(), intermediates, &self.certificates)
        {
            return Ok(());
        }
        Err(Refusal::wrong_name(leaf, &host.to_str()))
    }
}

/// What a broker has presented, when, and whom we took it for.
struct Presented<'a> {
    leaf: X509Certificate<'a>,
    der: &'a CertificateDer<'a>,
    intermediates: &'a [CertificateDer<'a>],
    host: &'a ServerName<'a>,
    now: UnixTime,
}

fn check_dates(leaf: &X509Certificate, now: UnixTime) -> Result<(), Refusal> {
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    match (leaf.validity().not_before.timestamp(), leaf.validity().not_after.timestamp()) {
        (start, _) if now < start => Err(Refusal::not_yet_valid(start)),
        (_, end) if now > end => Err(Refusal::expired(end)),
        _ => Ok(()),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            let leaf = certificate::parse(der).ok_or(CertificateError::BadEncoding)?;
            let presented = Presented { leaf, der, intermediates, host, now };
            let chain = trust.check_chain(&presented, &self.algorithms);
            let verdict = chain.and_then(|()| if self.checks_name { trust.check_name(&presented) } else { Ok(()) });
            verdict.map_err(|refusal| CertificateError::Other(OtherError(Arc::new(refusal))))?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        certificate::verify_tls12_signature(message, der, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        certificate::verify_tls13_signature(message, der, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use rustls::crypto;

    use super::*;

    #[test]
    fn only_an_authority_can_vouch_for_another_certificate() {
        for (is_ca, accepted) in
            [(IsCa::Ca(BasicConstraints::Unconstrained), true), (IsCa::ExplicitNoCa, false), (IsCa::NoCa, false)]
        {
            let mut trusted = CertificateParams::new(["other.example".into()]).unwrap();
            trusted.distinguished_name.push(DnType::CommonName, "trusted");
            trusted.is_ca = is_ca;
            let trusted = CertifiedIssuer::self_signed(trusted, KeyPair::generate().unwrap()).unwrap();
            let presented = CertificateParams::new(["broker.example".into()]).unwrap();
            let presented = presented.signed_by(&KeyPair::generate().unwrap(), &trusted).unwrap();

            let mut properties = Properties::default();
            properties.add("ssl.ca.pem", &trusted.pem(), "test".into(), None);
            let verifier =
                Verifier::from_properties(&mut properties, &Arc::new(crypto::aws_lc_rs::default_provider())).unwrap();
            let verdict = verifier.verify_server_cert(
                presented.der(),
                &[],
                &"broker.example".try_into().unwrap(),
                &[],
                UnixTime::now(),
            );
            assert_eq!(verdict.is_ok(), accepted, "{verdict:?}");
        }
    }
}
