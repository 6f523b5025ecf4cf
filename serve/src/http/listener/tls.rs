//! Reads the certificates that a server shows and accepts.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use sandtable_config::error::Error;
use tokio_rustls::TlsAcceptor;

pub struct Tls(pub(super) TlsAcceptor);

impl Tls {
    /// Reads PEM files. With `client_ca`, each client needs a certificate that one of those signed.
    pub fn read(chain: &Path, key: &Path, client_ca: Option<&Path>) -> Result<Self, Error> {
        // The provider that has post-quantum key exchange takes a large C library to build.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let clients = match client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                for certificate in certificates(path)? {
                    roots.add(certificate).map_err(|cause| unusable(path, cause))?;
                }
                let builder =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                builder.build().map_err(|cause| unusable(path, cause))?
            }
        };
        let (certificates, secret) = (certificates(chain)?, PrivateKeyDer::from_pem_file(key));
        let secret = secret.map_err(|cause| unreadable(key, "unencrypted private key", cause))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|it| {
                it.with_client_cert_verifier(clients).with_single_cert(certificates, secret)
            })
            .map_err(|cause| {
                let (chain, key) = (chain.display(), key.display());
                Error::input(format!(
                    "cannot use the certificate {chain} with the key {key}: {cause}"
                ))
                .help("the file's first certificate must be the one that was made for this key")
            })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self(Arc::new(config).into()))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|cause| unreadable(path, "certificate", cause))
}

fn unreadable(path: &Path, wanted: &str, cause: pem::Error) -> Error {
    match cause {
        pem::Error::Io(cause) => Error::unreadable(path, &cause),
        pem::Error::NoItemsFound => unusable(path, format!("it holds no {wanted} in PEM")),
        _ => unusable(path, "its PEM is damaged"),
    }
}

fn unusable(path: &Path, why: impl Display) -> Error {
    Error::input(format!("cannot use {}: {why}", path.display()))
}
