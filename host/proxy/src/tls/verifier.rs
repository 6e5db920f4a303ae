//! Verifies the real server, by the authorities that the host trusts.

use std::sync::Arc;

use pi_sbx_policy::domain::HOST_ALIAS;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use super::{Certificates, HTTP_1, provider};

pub fn connector(trusted: &Certificates) -> TlsConnector {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.0.iter().cloned());
    let algorithms = provider().signature_verification_algorithms;
    let verifier = Arc::new(Verifier { roots, listed: trusted.0.clone(), algorithms });
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let mut config = builder
        .expect("ring has both versions")
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    config.alpn_protocols = vec![HTTP_1.into()];
    Arc::new(config).into()
}

/// The usual checks, with two additions that are marked below.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    listed: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(own)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // A self-signed certificate that the user trusts calls itself an authority. OpenSSL takes that, and
            // webpki refuses it with this error, once it has checked the dates.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if self.listed.contains(own) => {}
            chain => chain?,
        }
        verify_server_name(&parsed, name).or_else(|error| match ServerName::try_from(HOST_ALIAS) {
            // The host's loopback has a second name.
            Ok(alias) if name.to_str() == "localhost" => {
                verify_server_name(&parsed, &alias).map_err(|_| error)
            }
            _ => Err(error),
        })?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
