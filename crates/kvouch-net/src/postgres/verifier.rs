//! Decides whether a PostgreSQL server's certificate is to be believed.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_parser::prelude::{ASN1Time, X509Version};

use crate::certificate;

/// The web's rules apply, with the additions that OpenSSL allows and the recipes in PostgreSQL's manual rely on: a
/// certificate that is itself trusted, an X.509 v1 certificate from a trusted issuer, and a host in the common name.
#[derive(Debug)]
pub(super) struct Verifier {
    /// None where the connection is only encrypted.
    trusted: Option<Vec<CertificateDer<'static>>>,
    /// None where no authority is among them.
    web: Option<Arc<WebPkiServerVerifier>>,
    checks_revocation: bool,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(
        trusted: Option<Vec<CertificateDer<'static>>>,
        lists: Vec<CertificateRevocationListDer<'static>>,
        checks_name: bool,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let (roots, checks_revocation) =
            (certificate::roots(trusted.as_deref().unwrap_or_default()), !lists.is_empty());
        let web = (!roots.is_empty()).then(|| {
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).with_crls(lists).build()
        });
        let algorithms = provider.signature_verification_algorithms;
        Ok(Self { trusted, web: web.transpose()?, checks_revocation, checks_name, algorithms })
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
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let leaf = certificate::parse(der).ok_or(CertificateError::BadEncoding)?;
        let is_vouched_for = trusted.contains(der)
            || (leaf.version() == X509Version::V1 && certificate::has_issuer_among(&leaf, trusted, &self.algorithms));
        if is_vouched_for && !self.checks_revocation {
            let now = ASN1Time::from_timestamp(now.as_secs() as i64).map_err(|_| Error::FailedToGetCurrentTime)?;
            leaf.validity().is_valid_at(now).then_some(()).ok_or(CertificateError::Expired)?;
        } else {
            let web = self.web.as_ref().ok_or(CertificateError::UnknownIssuer)?;
            match web.verify_server_cert(der, intermediates, host, &[], now) {
                // The name is checked last, so the chain is good.
                Ok(_) | Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. })) => {}
                Err(error) => return Err(error),
            }
        }
        let has_name =
            || ParsedCertificate::try_from(der).is_ok_and(|parsed| verify_server_name(&parsed, host).is_ok());
        let has_common_name = || certificate::has_host_as_common_name(&leaf, &host.to_str(), intermediates, trusted);
        match !self.checks_name || has_name() || has_common_name() {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::NotValidForName.into()),
        }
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
