//! The session's certificate authority. Its key is never written anywhere.

use std::error::Error;
use std::sync::Arc;

use pi_sbx_base::Problem;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

use super::{Certificates, HTTP_1, provider};

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// Its own certificate, for the sandbox to trust.
    pub root: Certificates,
}

impl Authority {
    pub fn generate() -> Result<Self, Problem> {
        let generate = || {
            let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
            params.distinguished_name = named("pi-sbx session authority");
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            let root = Certificates(vec![params.self_signed(&key)?.into()]);
            Ok(Self { issuer: Issuer::new(params, key), root })
        };
        generate().map_err(|error: rcgen::Error| {
            Problem::new(
                format!("The session's certificate authority could not be made: {error}."),
                "Try again.",
            )
        })
    }

    /// Plays the server of this name or address. A new key takes less time than the handshake, so none is kept.
    pub(crate) fn acceptor(&self, name: &str) -> Result<TlsAcceptor, Box<dyn Error>> {
        let (mut params, key) = (CertificateParams::new([name.to_owned()])?, KeyPair::generate()?);
        params.distinguished_name = named("pi-sbx proxy");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python insists on the identifiers of both keys.
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_single_cert(chain, key)?;
        config.alpn_protocols = vec![HTTP_1.into(), b"http/1.0".into()];
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

fn named(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}
