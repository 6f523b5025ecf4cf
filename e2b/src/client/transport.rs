//! Pooled HTTP connections, with TLS where an address has it.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::{ClientConfig, RootCertStore};

use super::{Addresses, Failure};

pub type Body = UnsyncBoxBody<Bytes, Box<dyn Error + Send + Sync>>;

const CONNECTING: Duration = Duration::from_secs(20);
/// A connection is closed before most servers would close it, so that no request meets that close.
const IDLE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Transport(legacy::Client<HttpsConnector<HttpConnector>, Body>);

impl Transport {
    /// Trusts the system's root certificates, or those in `SSL_CERT_FILE` if that is set.
    pub fn new(Addresses { api, sandboxes }: &Addresses) -> Result<Self, Failure> {
        let unusable = |cause| Failure::Unreachable(format!("TLS cannot be set up: {cause}"));
        #[allow(
            deprecated,
            reason = "`ring` has no post-quantum key exchange, but builds anywhere"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions();
        let tls = tls.expect("`ring` has every default version");
        let tls = match sandboxes.iter().chain([api]).any(|it| it.has_tls()) {
            true => tls.with_native_roots().map_err(unusable)?,
            false => tls.with_root_certificates(RootCertStore::empty()),
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECTING));
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth());
        let connector = connector.https_or_http().enable_http1().wrap_connector(tcp);
        let mut pool = legacy::Client::builder(TokioExecutor::new());
        Ok(Self(pool.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE).build(connector)))
    }

    /// Sends a request as it is, and follows no redirect.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let host = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let failed =
            |cause| Failure::Unreachable(format!("cannot reach {host}: {}", root_cause(&cause)));
        self.0.request(request).await.map_err(failed)
    }
}

pub fn whole_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
